"""What the agent remembers: `MEMORY.md`, and the episodes that are relevant to this message."""

import math
import re
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import frontmatter, kinds, markup
from agent_entry.runtime.prompt.files import MEGABYTE, FileContent, Mount, Unreadable, misnamed
from agent_entry.runtime.prompt.keywords import WordIndex, words
from agent_entry.runtime.prompt.layers import Layer, estimate_tokens
from agent_entry.runtime.prompt.markup import wrap
from agent_entry.runtime.text import counted, lazy_regex, repair

PATH = "MEMORY.md"
MAX_CHARS = 200_000
ADVISED_TOKENS = 1_500

_LOOKALIKE = lazy_regex(r"(?i)memory(\.md|\.markdown|\.txt)+")
_MISNAMED = Notice(f"Its name is not exactly {PATH}.", "Rename it, or merge the two.", fault=True)
_SHORTEN = "Shorten it, and move the detail to files under knowledge/."

EPISODES_FOLDER = "knowledge/episodes"
EPISODE_TOKENS = 800
WEIGHTS = {"active": 1.0, "cooling": 0.5}

_READ_BYTES = MEGABYTE // 2
_ATTRIBUTE_CHARS = 200
# An episode cut to fewer tokens than this is of no use.
_SMALLEST_TOKENS = 60
# For the enclosing tags and the line about episodes that were left out.
_RESERVED_TOKENS = 25
# The model writes these by hand, and only we read them.
_PROSE = ("summary", "keywords")
_CLOSED = ("resolved", "closed", "done", "archived", "faded", "dormant", "inactive")

# Fenced code is matched only to skip it, so that a shell comment is not taken for a heading.
_HEADING = lazy_regex(
    r"^(```|~~~)(?s:.*?)(?:^\1|\Z)|^ {0,3}(?P<level>##?)[ \t]++(?P<text>.+)", re.MULTILINE
)
_NO_ROOM = "Shorten the summary and Current State of the matching episodes, or close some."


def memory_layers(workspace: Mount) -> list[Layer]:
    strays = [
        Layer(f"memory.{name}", kinds.MEMORY, workspace.source(name)).excluded(_MISNAMED)
        for name in misnamed(workspace, _LOOKALIKE, [PATH])
    ]
    return [_memory(workspace), *strays] if workspace.exists(PATH) else strays


def _memory(workspace: Mount) -> Layer:
    layer = Layer("memory", kinds.MEMORY, workspace.source(PATH))
    try:
        file = workspace.read(PATH, 4 * MAX_CHARS + 8)
    except Unreadable as error:
        return layer.excluded(error.why)
    text = markup.as_written(file.text.strip())
    if not text:
        return layer.excluded(Notice("It is empty.", "The agent fills it as it learns things."))
    kept = markup.clip_middle(text if file.whole else text + markup.CUT, MAX_CHARS)
    layer = replace(layer, text=f"<episodic_memory>\n{kept}\n</episodic_memory>", flaws=file.flaws)
    if (tokens := estimate_tokens(kept)) > ADVISED_TOKENS:
        cause = f"It holds about {tokens:,} tokens; {ADVISED_TOKENS:,} is the advised size."
        why = Notice(cause, _SHORTEN, code="memory_large", fault=True)
        layer = replace(layer, why=why, notices=(why.about(layer.source),))
    if kept != text:
        return layer.clipped(Notice(f"It is over {MAX_CHARS:,} characters.", _SHORTEN, fault=True))
    return layer


class _Match(NamedTuple):
    layer: Layer
    stem: str
    document: frontmatter.Frontmatter
    score: float


def episode_layers(workspace: Mount, text: str) -> list[Layer]:
    try:
        names = [name for name in workspace.names(EPISODES_FOLDER) if not name.startswith(".")]
    except Unreadable as error:
        return [
            Layer("episodes", kinds.EPISODE, workspace.source(EPISODES_FOLDER)).excluded(error.why)
        ]
    message = WordIndex(text if names else "", endings=True)
    matches: list[_Match] = []
    others: list[Layer] = []
    for name in names:
        path = f"{EPISODES_FOLDER}/{name}"
        stem = repair(name.rpartition(".")[0] or name)
        summary, score = "", 0.0
        flaws: tuple[Notice, ...] = ()
        try:
            file = _read_episode(workspace, path)
            flaws, document = file.flaws, frontmatter.parse(file.text, _PROSE)
            summary = document.text("summary")[:_ATTRIBUTE_CHARS]
            score, why = _weigh(document, message)
        except Unreadable as error:
            why = error.why
        source = workspace.source(path)
        layer = Layer(f"episode.{stem}", kinds.EPISODE, source, summary, "excluded", why, flaws)
        if score:
            matches.append(_Match(layer, stem, document, score))
        else:
            others.append(layer)
    matches.sort(
        key=lambda match: (match.score, match.document.text("last_mentioned")), reverse=True
    )
    return _within_budget(matches) + others


def _read_episode(workspace: Mount, path: str) -> FileContent:
    if not path.lower().endswith(".md"):
        raise Unreadable(
            f"Only .md files directly in {EPISODES_FOLDER} are read.", "Rename or move it."
        )
    return workspace.read(path, _READ_BYTES)


def _weigh(document: frontmatter.Frontmatter, message: WordIndex) -> tuple[float, Notice]:
    """Return the episode's score, which is 0 if it does not match, and the reason."""
    status = document.text("status").lower()
    if status not in WEIGHTS:
        cause = f"Its status is '{markup.clip(status, 40)}'." if status else "It has no status."
        fix = "To have it sent, set status to active or cooling."
        return 0, Notice(cause, fix, fault=status not in _CLOSED)
    keywords = {phrase: item for item in document.items("keywords") if (phrase := words(item))}
    if not keywords:
        raise Unreadable("It has no keywords, so it can never match.", "Add `keywords: [a, b]`.")
    mentions = _mentions(document)
    found = sum(map(message.mentions, keywords))
    if not found:
        listed = markup.clip(", ".join(keywords.values()), 120)
        return 0, Notice(
            f"The message has none of its keywords ({listed}).", "Add words people use."
        )
    score = found / len(keywords) * WEIGHTS[status] * math.log1p(mentions)
    return score, Notice(
        f"The message has {found} of {counted(len(keywords), 'keyword')}; score {score:.2f}."
    )


def _mentions(document: frontmatter.Frontmatter) -> float:
    written = document.text("mentions")
    try:
        mentions = float(written.replace(",", "") or 1)
    except ValueError:
        mentions = 0
    if not 0 < mentions < math.inf:
        raise Unreadable(
            "Its mentions field is not a number above 0, so it can never match.",
            "Set it to 1 or more, or remove it.",
        )
    return mentions


def _within_budget(matches: list[_Match]) -> list[Layer]:
    room = EPISODE_TOKENS - _RESERVED_TOKENS
    no_room = Notice(f"Better matches used up the {EPISODE_TOKENS} tokens.", _NO_ROOM)
    layers = []
    for match in matches:
        if room >= _SMALLEST_TOKENS and (layer := _rendered(match, room)):
            room -= estimate_tokens(layer.text) + 1
            layers.append(layer)
        else:
            layers.append(match.layer.excluded(no_room))
    return wrap(layers, dropped=sum(not layer.sent for layer in layers))


def _rendered(match: _Match, room: int) -> Layer | None:
    document = match.document
    title, state = _title_and_state(document.body)
    attributes = {
        "title": title or match.stem,
        "status": document.text("status").lower(),
        "last_mentioned": document.text("last_mentioned"),
    }
    short = {name: markup.clip(value, _ATTRIBUTE_CHARS) for name, value in attributes.items()}
    body = "\n".join(filter(None, (document.text("summary"), state)))

    def render(text: str) -> str:
        return markup.element("episode", f"\n{text}\n", **short)

    kept = markup.fit(body, 4 * room, lambda text: estimate_tokens(render(text)) <= room)
    if kept is None:
        return None
    layer = replace(match.layer, text=render(kept), decision="included")
    if kept != body or short != attributes:
        cause = f"It was cut to fit the {EPISODE_TOKENS} tokens for episodes."
        return layer.clipped(Notice(cause, _NO_ROOM))
    empty = Notice("It has no summary or `## Current State`.", "Add one.", code="episode_empty")
    return layer if body else replace(layer, flaws=(*layer.flaws, empty))


def _title_and_state(body: str) -> tuple[str, str]:
    headings = [found for found in _HEADING.finditer(body) if found["level"]]
    title = next((found["text"].strip() for found in headings if found["level"] == "#"), "")
    for found, following in zip_longest(headings, headings[1:]):
        if words(found["text"])[:2] == ("current", "state"):
            return title, body[found.end() : following.start() if following else None].strip()
    return title, ""
