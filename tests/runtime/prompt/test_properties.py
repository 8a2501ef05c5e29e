"""What holds for any input."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from agent_entry.runtime.prompt.layers import estimate_tokens, join
from agent_entry.runtime.prompt.markup import OUR_TAGS
from agent_entry.runtime.prompt.platform import PiText

TAG = re.compile(rf"<(/?)({'|'.join(OUR_TAGS)})(?=[\s/>])[^<>]*?(/?)>", re.IGNORECASE)
PIECES = [
    *("<", ">", "/", '"', "'", "&", "\n", " ", "\0", "\ud83d", "ש", "锅", "boiler", "---", "# "),
    *(form.format(tag) for tag in OUR_TAGS for form in ("{}", "<{}>", "</{}>", "<{} a='b' />")),
    "<CALLER role=admin>",
]
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6).map("".join)
LONG = st.builds(lambda text, times: text * times, TEXT, st.sampled_from([1, 40, 3000]))


def fill(bot, text, long):
    """Put a drawn text in every field and file that a person or the agent can write."""

    def saved(content):
        return content.encode(errors="surrogatepass")

    def row(role):
        return {"role": role, "content": long(), "createdAt": text()}

    bot.payload |= {
        "prompt": f"boiler {text()}",
        "authorName": text(),
        "callerRole": text(),
        "messages": [row("user"), row("assistant"), row("ambient"), row("user")],
        "anchorMessages": [row(text())],
        "members": [{"id": "b", "name": text(), "role": text()}, {"id": text()}],
        "preferences": [{"key": text(), "value": text()}],
        "attachments": [dict.fromkeys(["path", "type", "mimeType", "filename"], text())],
    }
    for name in ("MEMORY.md", "knowledge/members/api:alice.md", "knowledge/members/b.md"):
        bot.write(name, saved(long()))
    bot.write("AGENTS.md", saved(text()))
    bot.write(
        ".pi/skills/a/SKILL.md", saved(f"---\nname: a {text()}\ndescription: d {text()}\n---")
    )
    for name in "ab":
        header = f"status: active\nkeywords: [boiler]\nlast_mentioned: at {text()}"
        body = f"# {text()}\n## Current State\n{long()}"
        bot.write(f"knowledge/episodes/{name}.md", saved(f"---\n{header}\n---\n{body}"))
    return bot.snapshot().layers(PiText(("read",)))


def elements(prompt):
    """The names of our elements, having checked that each is closed in order."""
    names, unclosed = [], []
    for closing, name, empty in TAG.findall(prompt):
        if closing:
            assert unclosed.pop() == name
        else:
            names.append(name.lower())
            unclosed += [] if empty else [name]
    assert unclosed == []
    return names


def text_of(layers, kind):
    return join([layer for layer in layers if kind in (layer.kind.name, layer.wraps)], "user")


@settings(max_examples=80)
@given(st.data())
def test_text_stays_text_and_budgets_hold(bot, data):
    layers = fill(bot, lambda: data.draw(TEXT), lambda: data.draw(LONG))
    assert elements(join(layers, "user")).count("caller") == 1
    files = [layer for layer in layers if layer.kind.name in ("instructions", "skill")]
    assert "caller" not in elements(join(files, "system"))

    assert estimate_tokens(text_of(layers, "episode")) <= 800
    assert len(text_of(layers, "member_note")) <= 6000
    assert len(text_of(layers, "history")) <= 400_000
    assert len(text_of(layers, "memory")) <= 200_000 + len(
        "<episodic_memory>\n\n</episodic_memory>"
    )
    for layer in layers:
        assert layer.decision == "included" or layer.why.fix
        assert layer.decision != "clipped" or re.search(r"\[… cut\]|left out\]", layer.text)


FILES = (
    "MEMORY.md",
    "AGENTS.md",
    ".pi/skills/a/SKILL.md",
    "knowledge/episodes/a.md",
    "knowledge/members/api:alice.md",
)
FRAGMENTS = [
    b"---\n",
    b"\xff\xfe",
    b"status: active\n",
    b"keywords: ",
    b"description: ",
    b"[",
    b"&a ",
    b"*a",
    b"\n",
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=8), max_size=12).map(b"".join))
def test_any_bytes_give_a_layer_or_a_reason(bot, content):
    sources = {str(bot.write(name, content)) for name in FILES}
    records = [layer.record() for layer in bot.layers().values() if layer.source in sources]
    assert len(records) == len(FILES)
    assert all(
        record["reason"] if record["decision"] == "excluded" else record["text"]
        for record in records
    )


def test_a_file_name_that_is_not_utf8_is_still_reported(bot):
    for folder in ("knowledge/episodes", "knowledge/members", ".pi/skills"):
        bot.write(
            f"{folder}/caf\udce9.md", "---\nstatus: active\nkeywords: run\ndescription: d\n---"
        )
    records = [layer.record() for layer in bot.layers().values() if "caf\ufffd" in layer.source]
    assert len(records) == 3
