import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_entry.cli.documents import MOST_MB
from agent_entry.cli.trials.cases import append_case, read_cases
from agent_entry.runtime.errors import UsageError
from tests.support.bot import write

FILE = """\
# The fee.
tests:
- description: Quotes this year’s fee
  vars: {message: "What is the fee?", space: main, caller: "example:ben"}
  assert:
  - {type: icontains, value: 055}
  - {type: not-contains, value: no}
"""
NEW = {"vars": {"message": "Hi"}, "assert": [{"type": "equals", "value": "Hello"}]}
THRESHOLD = "  assert:", "  threshold: {}\n  assert:"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "behaviour.yaml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_stay_as_they_were_typed_however_the_file_was_saved(file, encoding):
    (case,) = read_cases(write(file, FILE.replace("\n", "\r\n").encode(encoding)))
    assert (case.title, case.line, case.in_isolation.history) == ("Quotes this year’s fee", 3, [])
    assert [assertion.value for assertion in case.assertions] == ["055", "no"]


@pytest.mark.parametrize(
    ("right", "wrong", "line", "message"),
    [
        ("  assert:", "  asserts:", 5, "'asserts' is an unknown key. You may have meant 'assert'"),
        ("space:", "room:", 4, "'room' is an unknown key. The valid keys are message, task"),
        ("tests:", "prompts: x\ntests:", 2, "'prompts' is an unknown key"),
        ("not-contains", "lacks", 7, "'lacks' is not one of equals, contains"),
        (", value: no", "", 7, "value: it is missing"),
        ("value: no", "value: ''", 7, "its value is empty"),
        ("value: no", "value: [a, b]", 7, "it should be text"),
        ("not-contains, value: no", "not-regex, value: '('", 7, "not a regular expression"),
        ("space: main", "task: 1", 4, "a task has its own message"),
        ("space: main", "now: 2026", 4, "a time such as"),
        ("space: main", "history: [{role: bot, content: x}]", 4, "'user', 'assistant' or"),
        ("space: main", "history: [{role: user, text: x}]", 4, "'text' is an unknown key"),
        ("space: main", "commands: {ls: {output: a, exit: 1}}", 4, "keys are output, failed"),
        ('message: "What is the fee?", ', "", 4, "it needs a message"),
        (THRESHOLD[0], THRESHOLD[1].format(1.5), 5, "such as 0.8, 80% or 2/3"),
        (THRESHOLD[0], THRESHOLD[1].format("1/0"), 5, "such as 0.8"),
        ("  assert:", "\tassert:", 5, "not valid YAML"),
        ("  assert:", "  vars: {}\n  assert:", 5, "given twice"),
        ("tests:", "version: 2\ntests:", 2, "Upgrade agent-entry"),
        ("tests:", "providers: [a]\ntests:", 2, "from a promptfoo file. Here the project gives"),
        ("value: no", r'value: "\bno\b"', 7, "is a backspace"),
        ("value: no", r'value: "\d"', 7, "backslash in single quotes"),
        ("value: no", "value: !no 'way'", 7, "YAML leaves out !no"),
        ("not-contains", "not-file-contains", 7, "needs the `path` of one file"),
        ("not-contains, value: no", "contains-all, value: []", 7, "its value is empty"),
        ("space: main", "files: {../a: b}", 4, "path inside the workspace"),
        ("  assert:", "  turns: [{message: Hi}]\n  assert:", 4, "move the message into `turns`"),
        (FILE, "tests:\n- turns:\n  - caller: a", 3, "it needs a message"),
        (FILE, "tests:\n- turns:\n  - message: a", 2, "assert: it is missing"),
        (
            FILE,
            "tests:\n- turns:\n  - message: a\n  - {message: b, space: c}",
            4,
            "only the first turn",
        ),
        (FILE, "", 1, "tests: it is missing"),
        (FILE, "- a", 1, "should hold `key: value` pairs"),
    ],
)
def test_a_fault_is_named_with_its_line(file, right, wrong, line, message):
    with pytest.raises(UsageError) as error:
        read_cases(write(file, FILE.replace(right, wrong)))
    assert str(error.value).startswith(f"{file}, line {line}: ")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FILE.encode("cp1252"), "line 3: it is not UTF-8"),
        (b"#" * 2**20 * MOST_MB + b"#", "over 10"),
    ],
    ids=["Windows-1252", "huge"],
)
def test_a_file_that_cannot_be_read_whole_is_refused(file, data, message):
    with pytest.raises(UsageError, match=message):
        read_cases(write(file, data))


@pytest.mark.parametrize(
    ("threshold", "samples", "needed"),
    [("2", 3, 2), ("1", 999, 999), ("0.67", 3, 2), ("2/3", 3, 2), ("50%", 3, 2), ("0.8", 5, 4)],
)
def test_a_threshold_is_a_share_or_a_number_of_samples(file, threshold, samples, needed):
    (case,) = read_cases(write(file, FILE.replace(THRESHOLD[0], THRESHOLD[1].format(threshold))))
    assert case.needed(samples) == needed


@pytest.mark.parametrize(
    ("text", "before"),
    [
        (FILE, 1),
        (FILE.rstrip(), 1),
        (FILE.replace("\n", "\n    ").replace("    tests:", "tests:"), 1),
        (FILE + "description: Fees\n", 1),
        ("# None yet.\n", 0),
        ("tests:\n", 0),
        ("tests: []\n", 0),
    ],
)
def test_a_case_is_added_to_what_is_there(file, text, before):
    line = append_case(write(file, text), NEW)
    cases = read_cases(file)
    assert (len(cases), cases[-1].title, cases[-1].line) == (before + 1, "Hi", line)
    assert {*text.replace(" []", "").splitlines()} <= {*file.read_text().splitlines()}


@pytest.mark.parametrize("text", ["server: {port: 1}\n", f"tests: [{NEW}]\n", "Notes.\n"])
def test_a_file_that_cannot_take_a_case_is_left_alone(file, text):
    with pytest.raises(UsageError):
        append_case(write(file, text), NEW)
    assert file.read_text() == text


@given(st.text(st.sampled_from("a-:#'\"|{ \t\n\r\0\x1b\x85\u2028\ufeff\ufffdש😀")))
def test_any_chat_text_survives_being_saved(tmp_path_factory, text):
    file = tmp_path_factory.mktemp("saved") / "behaviour.yaml"
    case = NEW | {"vars": {"message": "Hi", "commands": {text: text}, "extensions": text}}
    append_case(file, case)
    append_case(file, case)
    for saved in read_cases(file):
        assert (saved.situation.extensions, saved.situation.commands[text].output) == (text, text)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write a file for another owner")
def test_a_file_keeps_its_owner_and_mode_when_a_case_is_added(tmp_path):
    (file := tmp_path / "cases.yaml").touch(0o640)
    os.chown(file, 1000, 1000)
    append_case(file, {"vars": {"message": "Hi"}, "assert": [{"type": "contains", "value": "a"}]})
    assert (file.stat().st_uid, file.stat().st_mode & 0o777) == (1000, 0o640)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_keeps_its_encoding_and_line_ends_when_a_case_is_added(file, encoding):
    before = FILE.replace("\n", "\r\n").encode(encoding)
    append_case(write(file, before), NEW | {"vars": {"message": "One\ntwo"}})
    assert file.read_bytes().startswith(before)
    assert "\n" not in file.read_bytes().decode(encoding).replace("\r\n", "")
    assert read_cases(file)[-1].title == "One\ntwo"


def test_cases_that_are_added_at_once_are_all_kept(file):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: append_case(file, NEW | {"description": str(n)}), range(16)))
    assert sorted(int(case.title) for case in read_cases(file)) == list(range(16))


@pytest.mark.parametrize("before", [{}, {"behaviour.yaml": FILE}])
def test_a_full_disk_leaves_things_as_they_were(file, monkeypatch, before):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    for text in before.values():
        write(file, text)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        append_case(file, NEW)
    assert {path.name: path.read_text() for path in file.parent.iterdir()} == before


def test_defaults_go_to_every_turn_and_a_new_caller_has_their_own_role(file):
    text = """
    defaultTest:
      vars: {caller: ada, role: admin, files: {a: "1"}}
      threshold: 2/3
      assert: [{type: not-contains, value: always}]
    tests:
    - vars: {files: {b: "2"}}
      turns: [{message: One}, {message: Two, caller: ben}, {task: weekly-plan}]
      assert: [{type: contains, value: last}]
    - {vars: {message: Three}, threshold: 1}
    """
    talk, plain = read_cases(write(file, text))
    assert [
        (one.caller, one.role, one.files, [assertion.value for assertion in assertions])
        for one, assertions in talk.turns
    ] == [
        ("ada", "admin", {"a": "1", "b": "2"}, ["always"]),
        ("ben", None, {}, ["always"]),
        (None, None, {}, ["always", "last"]),
    ]
    assert (talk.needed(3), plain.needed(3), len(plain.assertions)) == (2, 3, 1)


@pytest.mark.parametrize(
    ("typed", "read", "said"),
    [
        ("!pace 5k", "!pace 5k", None),
        ("!help", "!help", None),
        ("!!str 5k", "5k", None),
        ("Is Zoë #1?", "Is Zoë", "leaves out what follows the #"),
        ("Hi # a comment", "Hi", None),
        ("'Is it' #1", "Is it", None),
        ("&co are late", "are late", "leaves out &co"),
        ("&said Hi\n    name: *said", "Hi", None),
        ("Hi {{name}} file://mercury.yaml", "Hi {{name}} file://mercury.yaml", None),
    ],
)
def test_a_message_is_read_as_typed_or_the_loss_is_named(file, typed, read, said):
    text = f"tests:\n- vars:\n    message: {typed}\n  assert: [{{type: contains, value: é}}]"
    (case,) = read_cases(write(file, text))
    assert case.situation.message == read
    notices = map(str, case.notices)
    assert [said in notice and "line 3" in notice for notice in notices] == [True] * bool(said)
