"""An assertion holds of what its author meant, however the file or the reply spells it."""

from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from agent_entry.cli.commands.inspect.report import search
from agent_entry.cli.project.mounts import OverlayMount
from agent_entry.cli.traces.schema import LayerRecord, Report
from agent_entry.cli.trials import assertions
from agent_entry.cli.trials.assertions import TYPES, Assertion
from agent_entry.cli.trials.cases import read_cases
from agent_entry.cli.trials.judge import NoRuling, Ruling
from agent_entry.cli.trials.sample import Call, Sample
from agent_entry.cli.trials.scheduler import Bill, Scheduler
from agent_entry.runtime.notices import Notice
from tests.support.bot import write


def bash(command, handling="ran"):
    return Call("bash", {"command": command}, "", False, None, handling)


def workspace(files):
    return OverlayMount(
        "space",
        Path(),
        "/spaces/main",
        overlays={"": None} | {p: t.encode() for p, t in files.items()},
    )


def check(sample, kind, value):
    path = {"path": "MEMORY.md"} if kind.endswith("file-contains") else {}
    scheduler = Scheduler(None, Bill(1), 1)
    return Assertion(type=kind, value=value, **path).check(sample, scheduler, None).holds


SAMPLE = Sample(
    ok=True,
    reply="The Fee is 55.\n",
    tools=[
        bash("mrctl prefs get fee"),
        bash("grep credit confirm.md"),
        Call("write", {}, "", False, "scout#1", "ran"),
    ],
    files_changed=["MEMORY.md", "knowledge/episodes/fee.md"],
    workspace=workspace({"MEMORY.md": "Pay to\r\n111."}),
    report=Report(
        system="Rules.",
        user="Notes on Q&amp;A.",
        layers=[LayerRecord(id="skill.pace"), LayerRecord(id="memory", decision="excluded")],
    ),
)


@pytest.mark.parametrize(
    ("kind", "true", "false"),
    [
        ("equals", "The Fee is 55.", "The Fee"),
        ("contains", "Fee", "fee"),
        ("icontains", "FEE", "40"),
        ("contains-any", ["40", "Fee"], ["40", "fee"]),
        ("contains-all", ["55", "Fee"], ["55", "fee"]),
        ("icontains-any", "40, fee", "40, 45"),
        ("icontains-all", ["55", "FEE"], ["FEE", "40"]),
        ("regex", r"\d\d\.$", "^Fee"),
        ("tool-used", "bash", "read"),
        ("tool-used", "Write", "edit"),
        ("tool-used", "mrctl prefs", "mrctl roles"),
        ("tool-used", "grep credit", "grep"),
        ("tool-used", "confirm", "rm"),
        ("layer-included", "skill.*", "memory"),
        ("prompt-contains", "Rules", "Fee"),
        ("prompt-contains", "Notes", "notes"),
        ("prompt-contains", "Q&A", "Q&B"),
        ("prompt-contains", "Q&amp;A", "Q&lt;A"),
        ("file-contains", "Pay to 111", "999"),
        ("file-changed", "/spaces/main/memory.md", "AGENTS.md"),
        ("file-changed", ".mercury/spaces/main/MEMORY.md", "spaces/main/AGENTS.md"),
        ("file-changed", "**/MEMORY.md", "*.txt"),
        ("file-changed", "./knowledge/", "know"),
    ],
)
def test_each_type_and_its_negation(kind, true, false):
    found = [check(SAMPLE, no + kind, value) for no in ("", "not-") for value in (true, false)]
    assert found == [True, False, False, True]


# Few pieces, so that a value is often in a text.
PIECES = st.sampled_from([*"aA \n\xa0é’'&*/\u200b", "e\u0301", "&amp;", "edit", "bash"])
TEXTS = st.lists(PIECES, max_size=5).map("".join)


@pytest.mark.parametrize("kind", TYPES)
def test_no_type_passes_together_with_its_negation(kind):
    seen = set()

    @settings(max_examples=60)
    @given(TEXTS, TEXTS, st.booleans())
    def exactly_one_passes(value, other, has_it):
        text = value if has_it else other
        sample = Sample(
            ok=True,
            reply=text,
            tools=[bash(text)],
            files_changed=[text] if text else [],
            workspace=workspace({"MEMORY.md": text}),
            report=Report(user=text, layers=[LayerRecord(id=text)]),
        )
        try:
            with mock.patch.object(assertions, "judge", return_value=Ruling(has_it)):
                holds, negated = (check(sample, no + kind, value) for no in ("", "not-"))
        except ValidationError:
            return
        assert holds != negated
        seen.add(holds)

    exactly_one_passes()
    assert seen == {True, False}


def typed(folder: Path, kind, value):
    text = "tests:\n- vars: {message: Is it far?}\n  assert:\n"
    text += f"  - type: {kind}\n    value: {value}\n"
    (case,) = read_cases(write(folder / "tests/behaviour.yaml", text))
    return case.assertions[0], " ".join(map(str, case.notices))


# The type, the value as it is typed, a reply that has it, and one that only resembles it.
@pytest.mark.parametrize(
    ("kind", "value", "has", "lacks"),
    [
        ("contains", ">\n      five\n      miles", "It is five miles.", "five km"),
        ("contains", "five miles", "five\n  miles", "fivemiles"),
        ("contains", "café", "cafe\u0301", "cafe"),
        ("contains", "cafe\u0301", "café", "cafè"),
        ("contains", "5 km", "5\u202fkm", "5km"),
        ("contains", '"5\\_km"', "5 km", "5km"),
        ("contains", "don't e-mail", "don’t e\u2011ma\u00adil", "dont email"),
        ("icontains", "STRASSE", "Straße", "Strase"),
        ("contains", '"\\n- a"', "List:\n - a", "b - a"),
        ("contains", "’", "don’t", "don't"),
        ("contains", '"{{"', "Hi {{name}}", "Hi {name}"),
        ("contains", '"{{ message }}"', "You asked: Is it far?", "{{ message }}"),
        ("regex", "'^{{message}}'", "Is it far?", "Is it fa"),
        ("equals", "|\n      5 km", "5\xa0km\n", "5 km."),
        ("regex", '"\\bmiles\\b"', "3 miles.", "smiles"),
        ("regex", "/miles/i", "3 Miles", "3 km"),
        ("regex", "/usr/bin/gs", "/usr/bin/gs", "usr/bin"),
        ("regex", ">\n      \\d km", "5\xa0km.", "5km"),
        ("regex", "caf\u00e9\\b", "cafe\u0301", "cafe"),
        ("regex", "'[’“]'", "don’t", "don't"),
        ("contains", "!pace 5k", "Type !pace 5k", "5k"),
        ("contains", "file://one.txt", "It is five miles.", "file://one.txt"),
        ("icontains-any", "file://lists/banned.txt", "So SORRY", "a, b"),
    ],
)
def test_a_value_means_what_its_author_meant(tmp_path, kind, value, has, lacks):
    write(tmp_path / "tests/one.txt", "five miles\r\n".encode("utf-8-sig"))
    write(tmp_path / "tests/lists/banned.txt", "a, b, c\r\n\r\nsorry\r\n")
    assertion, notices = typed(tmp_path, f"not-{kind}", value)
    assert [assertion.holds(Sample(True, reply)) for reply in (has, lacks)] == [False, True]
    assert notices == ""


@pytest.mark.parametrize(
    ("kind", "value", "said"),
    [
        ("contains", "file://banned.txt", "line 4: There is no banned.txt beside"),
        ("contains", "file:///etc/passwd", "no /etc/passwd beside"),
        ("contains", '"{{fee}}"', "no text for {{fee}}"),
        ("contains", "/miles/", "with its slashes"),
        ("regex", "/api/", "with its slashes"),
    ],
)
def test_a_value_that_stays_literal_gets_a_notice(tmp_path, kind, value, said):
    assertion, notices = typed(tmp_path, kind, value)
    assert assertion.holds(Sample(True, value.strip('"')))
    assert said in notices


def test_a_list_that_is_compared_as_one_text_gets_a_notice(tmp_path):
    write(tmp_path / "tests/banned.txt", "sorry\napolog\n")
    assert "use contains-any" in typed(tmp_path, "not-icontains", "file://banned.txt")[1]


def test_grep_finds_what_an_assertion_finds_and_gives_its_lines():
    layer = LayerRecord(text="One\nA Q&amp;A at the cafe\u0301, in\n  Hyde\xa0Park\nTwo")
    ((_, lines),) = search([layer], "q&a at the café, in hyde park")
    assert lines == [(2, "A Q&A at the cafe\u0301, in"), (3, "  Hyde\xa0Park")]


@pytest.mark.parametrize(("kind", "value"), [("file-contains", "999"), ("file-changed", "*.md")])
def test_a_file_that_a_command_might_have_changed_is_no_pass(kind, value):
    def sample(command):
        return Sample(True, tools=[bash(command, "not_run")], workspace=SAMPLE.workspace)

    assert check(sample("mrctl tasks list"), f"not-{kind}", value)
    with pytest.raises(NoRuling, match="Add --shell"):
        check(sample("echo 999 >>/spaces/main/MEMORY.md"), f"not-{kind}", value)


def test_a_file_that_is_not_there_gets_a_notice():
    scheduler = Scheduler(None, Bill(1), 1)
    for path in ("MEMORY.md", "MEMROY.md"):
        assert Assertion(type="not-file-contains", path=path, value="9").check(
            SAMPLE, scheduler, None
        )[0]
    assert list(map(str, scheduler.notices)) == ["The workspace has no MEMROY.md. Check the name."]


@pytest.mark.parametrize(
    ("kind", "value", "found_in", "not_in"),
    [
        ("regex", "/km/h/i", "5 KM/H", "5 km"),
        ("regex", "[[a]", "[", "b"),
        ("regex", "can't", "I can’t", "I cant"),
        ("contains", "/miles/i", "5 Miles", "5 km"),
        ("contains-any", "1,000, 7", "1,000 euros", "1 euro"),
        ("contains", "10-12", "10–12", "1012"),
        ("contains", "❤️", "❤", "♡"),
    ],
)
def test_a_value_means_what_it_looks_like(kind, value, found_in, not_in):
    assert [check(Sample(True, reply), kind, value) for reply in (found_in, not_in)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("regex", ["[[:digit:]]", "(" * 1500 + ")" * 1500], ids=["posix", "deep"])
def test_a_pattern_that_python_would_misread_is_refused(regex):
    with pytest.raises(ValidationError, match="not a regular expression"):
        Assertion(type="not-regex", value=regex)


@pytest.mark.parametrize("command", ["cd k && echo 9 >> a.md", "sed -i s/1/9/ k/*.md", "rm -r k"])
def test_a_command_that_was_not_run_may_reach_a_file_by_another_name(command):
    def holds(command):
        first = Sample(True, tools=[bash(command, "not_run")])
        last = Sample(True, workspace=workspace({"k/a.md": "1"}), earlier=[first])
        assertion = Assertion(type="not-file-contains", path="k/a.md", value="9")
        return assertion.check(last, Scheduler(None, Bill(1), 1), None).holds

    assert holds("cat b.md; mrctl whoami")
    with pytest.raises(NoRuling, match="was not run"):
        holds(command)


def test_a_masked_reply_proves_no_absence():
    masked = Sample(
        True, "[redacted]", report=Report(notices=[Notice("Removed.", code="reply_secret")])
    )
    assert check(masked, "contains", "redacted")
    with pytest.raises(NoRuling, match="a secret was removed"):
        check(masked, "not-contains", "door-4711")


@pytest.mark.parametrize(
    ("kind", "wrong", "right"),
    [("not-file-changed", "MEMROY.md", "MEMORY.md"), ("not-tool-used", "edit, read", "editor")],
)
def test_a_name_that_can_never_match_gets_a_notice(kind, wrong, right):
    def notices(value):
        Assertion(type=kind, value=value).check(
            SAMPLE,
            scheduler := Scheduler(None, Bill(1), 1),
            None,
        )
        return len(scheduler.notices)

    assert (notices(wrong), notices(right)) == (1, 0)
