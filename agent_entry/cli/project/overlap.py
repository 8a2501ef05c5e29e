"""Find a rule that stands in two layers. Copies drift apart, and a model then follows either."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

from agent_entry.cli.project.findings import Finding
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.run_spec import build_spec
from agent_entry.cli.project.run_vars import Variables
from agent_entry.cli.project.secret_text import Secrets
from agent_entry.cli.project.tasks import stored_tasks
from agent_entry.runtime.prompt import kinds, markup
from agent_entry.runtime.prompt.keywords import words
from agent_entry.runtime.prompt.snapshot import take_snapshot
from agent_entry.runtime.text import counted

_STANDING = (kinds.HOST_TEXT.name, kinds.SPACE_INSTRUCTIONS.name, kinds.MEMORY.name)
# The share of their letters that two sentences must have in common words. Counting letters gives
# little weight to words such as "the", and to the numbers in which copies of a rule differ.
_ALIKE = 0.7
_FEWEST_WORDS = 3
# A shorter sentence is too easily alike by chance.
_SHORT_WORDS = 4
# A word that more sentences share does not lead to a copy, and would make the search quadratic.
_MOST_PER_WORD = 50
_MOST_SHOWN = 20
_SHOWN_CHARS = 200

# Fenced code, headings, the head of a table, and our tags around a file.
_NOT_PROSE = re.compile(
    r"^(```|~~~)(?s:.*?)(?:^\1|\Z)|^#+ .*|^\|.*\n\| ?:?-[-:| ]*$|^<.*>$", re.MULTILINE
)
# A line break that only wraps a sentence.
_WRAP = re.compile(r"(?<=[^\n])\n(?=[a-z]|\d++[^.)])")
_BULLET = re.compile(r"^[ >]*+(?:[-*+•]|\d++[.)]) ", re.MULTILINE)
_END = re.compile(r"\n|(?<=[.!?؟।])\s|(?<=[。！？])")


class _Sentence(NamedTuple):
    text: str
    words: tuple[str, ...]
    distinct: frozenset[str]
    letters: int


class _Rule(NamedTuple):
    layer: str
    # Where to change it.
    source: str
    sentence: _Sentence


def overlaps(project: Project, spaces: list[str]) -> list[Finding]:
    found: dict[tuple[_Rule, _Rule], list[str]] = defaultdict(list)
    masked = cache(Secrets(project).masked)
    for space in spaces:
        for pair in _pairs(list(dict.fromkeys(_rules(project, space, masked)))):
            found[pair].append(space)
    # Sentences that differ come first, as they may disagree already.
    pairs = sorted(found, key=lambda pair: pair[0].sentence.words == pair[1].sentence.words)
    advice = [_advice(*pair, found[pair]) for pair in pairs[:_MOST_SHOWN]]
    if rest := pairs[_MOST_SHOWN:]:
        cause = f"Not shown: {counted(len(rest), 'more overlap')}, the first in this file."
        advice.append(Finding.at("overlap", rest[0][0].source, cause, "Resolve those above first."))
    return advice


def _advice(first: _Rule, second: _Rule, spaces: list[str]) -> Finding:
    one, other = (markup.clip(rule.sentence.text, _SHOWN_CHARS) for rule in (first, second))
    cause = f'It says "{one}", and {second.source} says "{other}"'
    fix = "If they are one rule, keep it in one of the two places."
    return Finding.at("overlap", first.source, cause, fix, spaces=spaces)


def _rules(project: Project, space: str, masked: Callable[[str], str]) -> Iterator[_Rule]:
    spec = build_spec(project, Variables(space=space, history=[]))
    snapshot = take_snapshot(spec.inputs, datetime.now(UTC), seconds_left=0)
    sources = spec.overrides.layer_sources
    texts = [
        (layer.id, sources.get(layer.id, layer.source), layer.text)
        for layer in snapshot.rules + snapshot.user
        if layer.sent and layer.kind.name in _STANDING
    ]
    for row in project.space(space).preferences():
        where = sources.get("preferences", "mrctl prefs set")
        texts.append(("preferences", f"the preference {row['key']} ({where})", row["value"]))
    # A run has only one task, so tasks count as one layer.
    for row, name, _ in stored_tasks(project, space):
        if row["active"]:
            where = sources.get("tasks", "mrctl tasks")
            texts.append(("tasks", f"the task {name} ({where})", row["prompt"]))
    for layer_id, source, text in texts:
        yield from (_Rule(layer_id, source, one) for one in _sentences(masked(str(text or ""))))


@lru_cache(maxsize=16)  # The global texts are met in every space.
def _sentences(text: str) -> list[_Sentence]:
    lines = "\n".join(" ".join(line.split()) for line in text.splitlines())
    prose = _BULLET.sub("", _WRAP.sub(" ", _NOT_PROSE.sub("", lines)))
    return [
        _Sentence(piece.strip(), found, distinct, sum(map(len, distinct)))
        for piece in _END.split(prose)
        if len(distinct := frozenset(found := words(piece))) >= _FEWEST_WORDS
    ]


def _pairs(rules: list[_Rule]) -> Iterator[tuple[_Rule, _Rule]]:
    """Pair each rule with the one most like it in an earlier layer, if any is alike enough."""
    counts = Counter(word for rule in rules for word in rule.sentence.distinct)
    index: dict[str, dict[str, list[_Rule]]] = defaultdict(lambda: defaultdict(list))
    for rule in rules:
        keys = _rarest(rule.sentence, counts)
        others = {
            id(other): other
            for word in keys
            for layer, listed in index[word].items()
            if layer != rule.layer
            for other in listed[:_MOST_PER_WORD]
        }
        scored = ((_likeness(other.sentence, rule.sentence), other) for other in others.values())
        score, best = max(scored, key=lambda pair: pair[0], default=(0, rule))
        if score >= _ALIKE:
            yield best, rule
        for word in keys:
            index[word][rule.layer].append(rule)


def _rarest(sentence: _Sentence, counts: Counter[str]) -> list[str]:
    """Return the rarest words, up to half of the letters. Alike sentences share one of these."""
    ranked = sorted(sentence.distinct, key=lambda word: (counts[word], word))
    before = accumulate(map(len, ranked), initial=0)
    rare = sum(letters <= sentence.letters / 2 for letters in before)
    return ranked[: max(2, rare)]


def _likeness(one: _Sentence, other: _Sentence) -> float:
    common = 2 * sum(map(len, one.distinct & other.distinct)) / (one.letters + other.letters)
    if common == 1 or (common >= _ALIKE and min(len(one.words), len(other.words)) >= _SHORT_WORDS):
        return common
    return _ALIKE if _differ_in_a_value(one, other) else 0


def _differ_in_a_value(one: _Sentence, other: _Sentence) -> bool:
    """Whether all that differs is one name or number, as in "Answer in French"."""
    if len(one.words) != len(other.words) or len(one.distinct - other.distinct) != 1:
        return False
    return all(
        (ours.distinct - theirs.distinct) <= _values(ours.text)
        for ours, theirs in ((one, other), (other, one))
    )


def _values(text: str) -> set[str]:
    pieces = (piece for piece in text.split()[1:] if piece != piece.lower() or piece[0].isdigit())
    return set(words(" ".join(pieces)))
