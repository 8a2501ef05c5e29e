"""Draw the layers to scale: first all in one strip, and then row by row."""

from agent_entry.cli.commands.common import outline
from agent_entry.cli.traces.schema import LayerRecord
from agent_entry.cli.views.page.elements import Html, bar, column_heads, join, prompt_text, tag
from agent_entry.runtime.text import counted

# The owners in each row share a colour.
_OWNERS = (
    ("pi", "agent image"),
    ("operator", "operator or agent", "profile author", "extension author"),
    ("bot owner", "space admin"),
    ("agent",),
    ("host",),
    ("chat members",),
)
_HUES = {owner: f"hue{n}" for n, owners in enumerate(_OWNERS) for owner in owners}


def overview(layers: list[LayerRecord]) -> Html:
    total = tag(
        "p",
        "total",
        tag("strong", "", f"~{outline.tokens_sent(layers):,} tokens"),
        f" estimated, in {outline.tally(layers)}",
    )
    strip = tag("div", "strip", *map(_strip_part, outline.sections(layers)))
    present = {layer.owner for layer in layers if layer.sent}
    groups = ([owner for owner in owners if owner in present] for owners in _OWNERS)
    legend = (tag("li", _HUES[owners[0]], ", ".join(owners)) for owners in groups if owners)
    return tag("section", "card", total, strip, tag("ul", "legend", *legend))


def _strip_part(section: outline.Section) -> Html:
    pieces = (
        tag(
            "a",
            _HUES.get(row[0].owner, ""),
            href=f"#{_anchor(row[0])}",
            title=f"{outline.label(row)}: ~{tokens:,} tokens",
            style=f"flex-grow:{tokens}",
        )
        for row in outline.rows(section.layers)
        if (tokens := outline.tokens_sent(row))
    )
    grow = f"flex-grow:{outline.tokens_sent(section.layers)}"
    return tag("div", "", tag("div", "pieces", *pieces), tag("p", "", section.title), style=grow)


def tables(layers: list[LayerRecord]) -> Html:
    sections = [(one, outline.rows(one.layers)) for one in outline.sections(layers)]
    largest = max((outline.tokens_sent(row) for _, rows in sections for row in rows), default=0)
    total = outline.tokens_sent(layers) or 1
    heads = column_heads(
        "layer", name="layer", owner="owner", bar="size", number="~tokens", state="decision"
    )
    parts = []
    for section, rows in sections:
        tokens = outline.tokens_sent(section.layers)
        size = tag("small", "", f"~{tokens:,} tokens · {tokens / total:.0%}")
        body = tag("div", "card rows", heads, *(_row(row, largest or 1) for row in rows))
        parts.append(tag("section", "", tag("h2", "", section.title, size), body))
    return join(*parts)


def _row(row: list[LayerRecord], largest: int) -> Html:
    first, tokens, state = row[0], outline.tokens_sent(row), outline.state(row[0])
    reason = first.reason if len(row) == 1 else "More like those above."
    summary = tag(
        "summary",
        "",
        tag("span", "name", outline.label(row)),
        tag("span", "owner", first.owner),
        bar(0, tokens / largest) if tokens else tag("span", "bar"),
        tag("span", "number", f"{tokens:,}" if first.sent else "–"),
        tag("span", "state", state),
        tag("span", "reason", reason) if state != "included" else "",
    )
    inside = [_inside(first)] if len(row) == 1 else [_row([layer], largest) for layer in row]
    classes = f"layer {state} {_HUES.get(first.owner, '')} {'fault' if first.fault else ''}"
    return tag("details", classes, summary, *inside)


def _inside(layer: LayerRecord) -> Html:
    about = {
        "source": layer.source,
        "owner": layer.owner,
        "takes effect": layer.takes_effect,
        "why": layer.reason if layer.decision == "included" else "",
        "approval": layer.approval or "",
        "size": counted(layer.chars, "character"),
        "sha256": layer.sha256,
    }
    text = prompt_text(layer.text) if layer.text else ""
    # A link to something inside a closed <details> opens it.
    return tag("div", "inside", text, definitions(about), id=_anchor(layer))


def definitions(pairs: dict[str, str], *, lines: bool = False) -> Html:
    """List names and values. A newline in a value is spelt out, unless `lines` is set."""
    items = (
        join(
            tag("dt", "", name), tag("dd", "", *(tag("p", "", tag("bdi", "", one)) for one in each))
        )
        for name, value in pairs.items()
        if value and (each := value.split("\n") if lines else [value])
    )
    return tag("dl", "", *items)


def _anchor(layer: LayerRecord) -> str:
    return f"layer-{layer.id}"
