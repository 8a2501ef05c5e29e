"""Take one change out of a text that has changed again since, or say why that is uncertain.

In memory a line's heading says whom it is about. So a line is known by its text and its headings,
and none may end up under another heading.
"""

import re
from bisect import bisect_left
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

# `## Ann`, or a label on a line of its own: `Ann:` or `**Ann**`.
_HEADING = re.compile(r"(?P<marks>#{1,6})\s.*|[^-*+\s].*:|\*\*.*\*\*:?")
_LABEL, _PLAIN = 7, 8
_MOST_DEPTH = 30

Headings = tuple[str, ...]


class Conflict(Exception):
    pass


def edits(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[range, range]]:
    """Yield each difference as two ranges: the lines removed from `old`, and added in `new`."""
    pairs = [(-1, -1), *sorted(_aligned(old, new).items()), (len(old), len(new))]
    for (a, b), (c, d) in pairwise(pairs):
        if c - a > 1 or d - b > 1:
            yield range(a + 1, c), range(b + 1, d)


def is_heading(line: str) -> bool:
    return _level(line) < _PLAIN


def headings(lines: Sequence[str], *, with_title: bool = False) -> list[Headings]:
    """Return what each line stands under: headings, labels, and lines that are indented less."""
    above: list[tuple[int, str]] = []
    found = []
    for index, line in enumerate(lines):
        level = _level(line) if line.strip() else _PLAIN
        # A new paragraph ends a label's reach.
        is_paragraph = level == _PLAIN and line[:1].isalpha() and not lines[index - 1].strip()
        bound = _LABEL if is_paragraph else level
        parents = [parent for parent in above if parent[0] < bound][:_MOST_DEPTH]
        found.append(tuple(text for _, text in parents))
        if line.strip() and (with_title or index or level > 1):
            above = [*parents, (level, line.strip())]
    return found


def reverted(before: bytes, after: bytes, current: bytes) -> bytes:
    """Return `current` without the change from `before` to `after`, or raise `Conflict`."""
    if b"\0" in before + after + current:
        raise Conflict("it is not UTF-8")
    merge = _Merge(*map(_Text, (before, after, current)))
    ending = b"\r\n" if b"\r\n" in current else b"\n"
    rows = [merge.now.rows[i] if text is merge.now else text.bare[i] for text, i in merge.result()]
    start = BOM_UTF8 if current.startswith(BOM_UTF8) else b""
    return start + b"".join(row if row.endswith((b"\n", b"\r")) else row + ending for row in rows)


class _Text:
    def __init__(self, data: bytes) -> None:
        self.rows = data.removeprefix(BOM_UTF8).splitlines(keepends=True)
        self.bare = [row.rstrip(b"\r\n") for row in self.rows]
        self.lines = [row.decode(errors="surrogateescape") for row in self.bare]
        self.headings = headings(self.lines)
        self.keys = list(zip(self.headings, self.lines, strict=True))
        self.counts = Counter(self.lines)
        # The number of lines in the title, which is no line's heading.
        self.title = sum(_level(line) == 1 for line in self.lines[:1])


class _Merge:
    def __init__(self, old: _Text, new: _Text, now: _Text) -> None:
        self.old, self.new, self.now = old, new, now
        # Where each line of `new` now stands, if that is certain.
        self._place = {
            index: at
            for index, at in _aligned(new.lines, now.lines).items()
            if not (line := new.lines[index]).strip()
            or (new.keys[index], new.counts[line]) == (now.keys[at], now.counts[line])
        }
        self._place |= _unique(new.keys, now.keys) | _unique(new.lines, now.lines)
        self._known, self._indexes = sorted(self._place), sorted(self._place.values())

    def result(self) -> list[tuple[_Text, int]]:
        """Return the lines of the result, each as a text and an index in it."""
        old, new, now = self.old, self.new, self.now
        hunks = list(edits(old.lines, new.lines))
        dropped = {self._located(index) for _, added in hunks for index in added}
        kept = [index for index in range(len(now.lines)) if index not in dropped]
        lacking = self._lacking(hunks, kept)
        restored: dict[int, list[int]] = {}
        for removed, added in hunks:
            wanted = []
            for index in removed:
                lacking[old.keys[index]] -= 1
                wanted += [index] if lacking[old.keys[index]] >= 0 else []
            # Lines added here since continue the section above, so restored headings follow them.
            slots = self._slots(added, old.lines[wanted[0]]) if wanted else []
            for index in wanted:
                slots = slots[-1:] if is_heading(old.lines[index]) and index >= old.title else slots
                restored.setdefault(slots[0], []).append(index)
        result: list[tuple[_Text, int]] = []
        for index in range(len(now.lines) + 1):
            result += [(old, one) for one in restored.get(index, ())]
            result += [(now, index)] if index < len(now.lines) and index not in dropped else []
        if [text.lines[index] for text, index in result] == now.lines:
            raise Conflict("the lines that this change removed are back")
        self._check_headings(result)
        return result

    def _lacking(
        self, hunks: list[tuple[range, range]], kept: list[int]
    ) -> Counter[tuple[Headings, str]]:
        """Count the removed lines, less those that someone has put back since."""
        removed = Counter(self.old.keys[index] for gone, _ in hunks for index in gone)
        later = set(kept) - set(self._indexes)
        added_since = Counter(self.now.keys[index] for index in later if self.now.lines[index])
        return removed - (added_since & (Counter(self.now.keys) - Counter(self.new.keys)))

    def _located(self, index: int) -> int | None:
        line = self.new.lines[index]
        if index in self._place or not line.strip():
            return self._place.get(index)
        if self.now.counts[line] < self.new.counts[line]:
            raise Conflict(f"the line {_quoted(line)} was edited or removed")
        raise Conflict(f"the line {_quoted(line)} stands in it more than once")

    def _slots(self, added: range, first: str) -> list[int]:
        """Return the current lines before which those that `added` replaced may be restored."""
        place, known, lines = self._place, self._known, self.now.lines
        for index in added:
            if self.new.lines[index].strip():
                return [place[index]]
        left, right = bisect_left(known, added.start), bisect_left(known, added.stop)
        above = known[left - 1] if left else -1
        below = known[right] if right < len(known) else len(self.new.lines)
        start, stop = place.get(above, -1) + 1, place.get(below, len(lines))
        between = self._indexes[
            bisect_left(self._indexes, start) : bisect_left(self._indexes, stop)
        ]
        if start > stop or any(lines[index].strip() for index in between):
            raise Conflict(f"the lines around {_quoted(first)} have moved, so its place is unknown")
        if not start and first != self.old.lines[0]:
            start = min(self.now.title, stop)
        slots = {start: above == added.start - 1, stop: below == added.stop}
        certain = [slot for slot, is_beside in slots.items() if is_beside]
        if not certain and "".join(lines[start:stop]).strip():
            raise Conflict(
                f"the lines around {_quoted(first)} were edited, so its place is unknown"
            )
        return certain or [start]

    def _check_headings(self, result: list[tuple[_Text, int]]) -> None:
        # The change itself may have put a line that is still there under another heading.
        was = {
            self._place[b]: self.old.headings[a]
            for a, b in _aligned(self.old.lines, self.new.lines).items()
            if b in self._place and self.new.keys[b] == self.now.keys[self._place[b]]
        }
        found = headings([text.lines[index] for text, index in result])
        for (text, index), above in zip(result, found, strict=True):
            is_as_before = text is self.now and was.get(index) == above
            if text.lines[index].strip() and above != text.headings[index] and not is_as_before:
                raise Conflict(
                    f"the line {_quoted(text.lines[index])} would stand under "
                    f"{_named(above)}, not {_named(text.headings[index])}"
                )


def _level(line: str) -> int:
    if found := _HEADING.fullmatch(line.rstrip()):
        return len(found["marks"] or "") or _LABEL
    return _PLAIN + len(line) - len(line.lstrip())


def _quoted(line: str) -> str:
    return f"“{line.strip()[:80].encode(errors='replace').decode()}”"


def _named(above: Headings) -> str:
    return " > ".join(map(_quoted, above)) or "no heading"


def _unique(old: Sequence[Hashable], new: Sequence[Hashable]) -> dict[int, int]:
    """Pair the indexes of the items that stand exactly once in each sequence."""
    in_old, in_new, at = Counter(old), Counter(new), {item: i for i, item in enumerate(new)}
    return {i: at[item] for i, item in enumerate(old) if in_old[item] == in_new[item] == 1}


def _aligned(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """Pair equal lines in order, by patience diff. difflib is quadratic, and pairs by chance."""
    pairs: dict[int, int] = {}
    pending = [(0, len(old), 0, len(new), 0)]
    while pending:
        a, c, b, d, depth = pending.pop()
        if depth < _MOST_DEPTH and (anchors := _rising(_unique(old[a:c], new[b:d]))):
            points = [(a - 1, b - 1), *((a + i, b + j) for i, j in anchors), (c, d)]
            pairs |= dict(points[1:-1])
            pending += [(i + 1, k, j + 1, m, depth + 1) for (i, j), (k, m) in pairwise(points)]
            continue
        size = c - a
        while a < c and b < d and old[a] == new[b]:
            pairs[a], a, b = b, a + 1, b + 1
        while a < c and b < d and old[c - 1] == new[d - 1]:
            pairs[c - 1], c, d = d - 1, c - 1, d - 1
        pending += [(a, c, b, d, depth + 1)] if c - a < size else []
    return pairs


def _rising(pairs: dict[int, int]) -> list[tuple[int, int]]:
    """Return the longest series of the pairs in which the values rise as the keys do."""
    tops: list[int] = []
    previous: dict[int, int | None] = {}
    for value in pairs.values():
        pile = bisect_left(tops, value)
        previous[value] = tops[pile - 1] if pile else None
        tops[pile : pile + 1] = [value]
    chosen, last = set(), tops[-1] if tops else None
    while last is not None:
        chosen.add(last)
        last = previous[last]
    return [pair for pair in pairs.items() if pair[1] in chosen]
