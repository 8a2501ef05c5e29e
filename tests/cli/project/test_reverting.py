"""Undoing a change in a text that has changed since."""

import random
import re
from collections import Counter

import pytest

from agent_entry.cli.project.reverting import Conflict, reverted

LONG = [f"- Fact {number}." for number in range(2100)]


def undone(*texts):
    """Each text has its lines separated by |."""
    try:
        data = reverted(*(f"{text}\n".replace("|", "\n").encode() for text in texts))
    except Conflict as conflict:
        return str(conflict)
    return data.decode().removesuffix("\n").replace("\n", "|")


@pytest.mark.parametrize(
    ("before", "after", "now", "result"),
    [
        # A section came later, before or after the place.
        (
            "## Ann|- nuts|## Cy",
            "## Ann|## Cy",
            "## Ann|## Ben|- tea|## Cy",
            "## Ann|- nuts|## Ben|- tea|## Cy",
        ),
        (
            "## Ann|- tea|- nuts",
            "## Ann|- tea",
            "## Ben|- tea|## Ann|- tea",
            "## Ben|- tea|## Ann|- tea|- nuts",
        ),
        (
            "## Ann|- tea|- nuts",
            "## Ann|- tea",
            "## Ann|- tea|## Ben|- tea",
            "## Ann|- tea|- nuts|## Ben|- tea",
        ),
        (
            "## Ann|- tea|- nuts",
            "## Ann|- tea",
            "## Ann|- TEA|## Ben|- tea",
            "“- nuts” would stand under “## Ben”, not “## Ann”",
        ),
        (
            "Ann:|- tea|- nuts",
            "Ann:|- tea",
            "Ann:|Ben:|- tea",
            "would stand under “Ben:”, not “Ann:”",
        ),
        ("- Ann|  - tea|  - nuts", "- Ann|  - tea", "- Ben|  - tea", "would stand under “- Ben”"),
        ("## Ann|- nuts", "## Ann", "## Ann|## Ben|- nuts", "## Ann|- nuts|## Ben|- nuts"),
        ("## Ann|- nuts", "## Ann", "## Ann|- nuts|- tea", "are back"),
        # A section comes back, or goes.
        ("## Ann|## Ben|- nuts", "## Ann", "## Ann|- tea", "## Ann|- tea|## Ben|- nuts"),
        ("## Ann", "## Ann|## Ben", "## Ann|## Ben|- nuts", "“- nuts” would stand under “## Ann”"),
        ("", "# Memory|- bad", "# Memory|- bad|- good", "|- good"),
        # After a sort.
        ("c|a", "c|a|bad", "a|bad|c", "a|c"),
        ("c|pay 1|a", "c|pay 9|a", "a|c|pay 9", "a|c|pay 1"),
        ("c|b|a", "c|a", "a|c", "the lines around “b” have moved"),
        ("c|a|b", "a|b|c", "a|b|c|d", "c|a|b|d"),
        # Which one?
        ("a|b", "a|x|b", "x|b|x|a", "“x” stands in it more than once"),
        ("a|b|c", "a|c", "A|x|C", "the lines around “b” were edited"),
        ("\ufeffa", "\ufeffbad|a", "\ufeffbad|a|c", "\ufeffa|c"),
    ],
)
def test_a_line_returns_to_its_place_or_the_reason_is_given(before, after, now, result):
    found = undone(before, after, now)
    assert found == result if "|" in result else result in found


def test_a_long_file_may_have_been_edited_at_both_ends():
    def edited(lines):
        return "|".join(["First.", *lines[1:-1], "Last."])

    after = [*LONG[:700], "- Bad.", *LONG[700:1400], *LONG[1401:]]
    assert undone("|".join(LONG), "|".join(after), edited(after)) == edited(LONG)


def owned(lines):
    """Each fact with the person under whose heading it stands."""
    found, owner = Counter(), None
    for line in filter(None, lines):
        owner = line if line.startswith("#") else owner
        found[owner, line] += 1
    return found


def changed(lines, pick, fresh, may_repeat):
    lines = list(lines)
    for _ in range(pick.randint(1, 3)):
        at, kind = pick.randint(1, len(lines)), pick.random()
        is_fact = at < len(lines) and lines[at].startswith("-")
        fact = pick.choice(["- nuts", "- tea"]) if may_repeat and kind < 0.2 else f"- {next(fresh)}"
        if kind < 0.4:
            lines.insert(at, fact)
        elif kind < 0.7 and is_fact:
            del lines[at]
        elif kind < 0.8 and is_fact:
            lines[at] = fact
        elif at == len(lines) or lines[at].startswith("#"):
            lines[at:at] = [f"## {next(fresh)}", fact, ""]
    return lines


@pytest.mark.parametrize("may_repeat", [False, True])
def test_any_undo_is_right_or_refused_for_a_true_reason(may_repeat):
    """Right means that each person has today's facts, less those added, plus those removed."""
    pick, fresh, outcomes = random.Random(31), iter(range(10**6)), Counter()
    for _ in range(1500):
        before = ["## Ann", "- a", "- nuts", "", "## Ben", "- b", "- tea", "", "## Cy", "- c"]
        before = changed(before, pick, fresh, may_repeat)
        after = changed(before, pick, fresh, may_repeat)
        now = changed(after, pick, fresh, may_repeat)
        if pick.random() < 0.2:  # The sections are reordered.
            sections = re.split(r"\|(?=#)", "|".join(now))
            now = "|".join(pick.sample(sections, len(sections))).split("|")
        added, removed = owned(after) - owned(before), owned(before) - owned(after)
        if not (added or removed):
            continue
        said = undone(*map("|".join, (before, after, now)))
        outcomes[is_done := said.startswith("#")] += 1
        line, case = "".join(re.findall("“(.*?)”", said)[:1]), (before, after, now, said)
        if is_done:
            result = said.split("|")
            back = (owned(now) - owned(after)) & removed
            right = [owned(now) - added + removed - back]
            # A fact that left one person and reached another has moved, and is undone there.
            moved = {text for _, text in added} & {text for _, text in owned(after) - owned(now)}
            assert moved or owned(result) in right, case
            once = [one for one in now if one and result.count(one) == now.count(one) == 1]
            assert may_repeat or [one for one in result if one in once] == once, case
        elif "edited or removed" in said:
            assert now.count(line) < after.count(line), case
        elif "more than once" in said:
            assert now.count(line) > 1, case
        elif "are back" in said:
            assert not removed - owned(now), case
        elif "would stand under" in said:
            assert [one for one in before if "#" in one] != [
                one for one in now if "#" in one
            ] or may_repeat, case
        else:
            assert line in before, case
            assert [one for one in now if one in after] != after or may_repeat, case
    assert outcomes[True] > 3 * outcomes[False] > 0
