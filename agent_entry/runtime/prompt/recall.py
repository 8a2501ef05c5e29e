"""The recall layer: older messages that match the new one, as the companion found them."""

from dataclasses import replace
from datetime import tzinfo

from pydantic import TypeAdapter

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Payload, Recalled
from agent_entry.runtime.prompt import kinds, markup, wording
from agent_entry.runtime.prompt.layers import Layer, estimate_tokens
from agent_entry.runtime.settings import Settings
from agent_entry.runtime.text import lazy_regex, parse_json

_TAG = "recalled_messages"
_SOURCE = "the chat's older messages (agent-entry memory forget keeps one out)"
_NAME_CHARS = 60
# A shorter text, such as "Yes" or "50", may be inside another by chance, or mean something new.
_DISTINCT_CHARS = 30
# How the search marks that it cut a long message down to the part that matches.
_CUTS = lazy_regex(r"\A(?:[^:]*: )?…|…\Z")

_MATCHED = Notice("These older messages match the new one best.")
_ISOLATED = Notice("The host isolates this reply from the chat's earlier messages.")
_NOTHING_NEW = Notice("Each message that matches is already in the prompt, or is too long.")
_UNREADABLE = Notice(
    "RECALLED_MESSAGES is malformed, so no older messages are sent.",
    "Run `agent-entry install`, and restart the host.",
    code="recall_failed",
)


def recall_layers(
    settings: Settings, payload: Payload, others: list[Layer], zone: tzinfo
) -> list[Layer]:
    """Fill RECALL_TOKENS with the best matches that the `others` layers do not already have."""
    if not (settings.recalled_messages and settings.recall_tokens):
        return []
    # Excluded, it has no text: nothing that was withheld may reach a trace or a report.
    empty = Layer("recall", kinds.RECALL, _SOURCE)
    if settings.reply_isolated:  # The host tells the container, but not the companion.
        return [empty.excluded(_ISOLATED)]
    try:
        found = TypeAdapter(list[Recalled]).validate_python(parse_json(settings.recalled_messages))
    except ValueError:
        return [replace(empty.excluded(_UNREADABLE), notices=(_UNREADABLE,))]

    chosen: list[Recalled] = []
    text = _text(())
    for row in _new(found, payload, others):
        if estimate_tokens(longer := f"{text}\n{_line(row, zone)}") <= settings.recall_tokens:
            chosen.append(row)
            text = longer
    if not chosen:
        return [empty.excluded(_NOTHING_NEW)]
    lines = tuple(_line(row, zone) for row in sorted(chosen, key=_in_time))
    return [replace(empty, text=_text(lines), why=_MATCHED, entries=lines)]


def _new(found: list[Recalled], payload: Payload, others: list[Layer]) -> list[Recalled]:
    """Leave out what the prompt has. Of a text that was said several times, keep the last."""
    prompt = _one_line(" ".join(layer.text for layer in others if layer.sent))
    rows = [row for row in (*payload.messages, *payload.anchor_messages) if row]
    given = {(row.created_at, row.content) for row in rows}
    last = {row.content: row for row in sorted(found, key=_in_time)}

    def is_new(row: Recalled) -> bool:
        text = _one_line(_CUTS.sub("", row.content))
        is_shown = markup.escape(text) in prompt
        if len(text) < _DISTINCT_CHARS:
            return not (is_shown and (row.created_at, row.content) in given)
        return row is last[row.content] and not is_shown and text not in prompt

    return list(filter(is_new, found))


def _text(lines: tuple[str, ...]) -> str:
    return "\n".join([f"<{_TAG}>", wording.say("recall"), *lines, f"</{_TAG}>"])


def _line(row: Recalled, zone: tzinfo) -> str:
    """Write a message as one line, so that it cannot forge another.

    An element for each message, as in the history, would take a quarter of the layer.
    """
    said = row.content  # The host stores an overheard message as `Name: text`.
    if row.role == "user":
        said = f"{markup.clip(row.name or 'Someone', _NAME_CHARS)}: {said}"
    said = _one_line(said)
    quoted = markup.element("assistant", said) if row.role == "assistant" else markup.escape(said)
    return f"{row.created_at.astimezone(zone):%Y-%m-%d} {quoted}"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _in_time(row: Recalled) -> tuple[float, int]:
    return row.created_at.timestamp(), row.id
