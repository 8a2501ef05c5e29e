import json
import stat

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.cli.trials.cases import read_cases
from agent_entry.cli.trials.sample import Sample
from agent_entry.runtime.prompt import wording
from tests.support.people import TRACE_V1, as_trace, fixture_lines, widest, words
from tests.support.project import MAIN
from tests.support.trials import KEY, repeats_the_time

COMMAND = "mrctl tasks list || echo 'No <tasks> & none due.'"


def looks_first(request):
    if request.tool_results:
        return repeats_the_time(request)
    return Step(tools=[("bash", {"command": COMMAND})])


@pytest.fixture
def live(author, club, bot):
    """A traced run of the real entrypoint, after which the chat has moved on."""
    launch = club.lend_to(bot)
    asked = bot.payload["messages"][0]["createdAt"]
    extension = "An extension's text.\n\n" + launch.environ["MERCURY_EXT_SYSTEM_PROMPT"]
    bot.env |= launch.environ | {
        "ANTHROPIC_API_KEY": KEY,
        "TRACE_DIR": club.root / ".mercury/traces",
        "HISTORY_SPEAKERS": [{"at": asked - 5, "id": "example:cleo", "name": "Cleo"}],
        "MERCURY_EXT_SYSTEM_PROMPT": extension,
    }
    bot.payload |= {
        "prompt": "When do we start?\n  - no: <b>\u2028really</b> #1 ",
        "anchorMessages": [{"role": "assistant", "content": "A & B", "createdAt": asked}],
        "attachments": [{"path": "inbox/map.png", "type": "image", "mimeType": "image/png"}],
    }
    author.model.script = looks_first
    ran = bot.run_against(author.model)
    assert ran.reply == "We start at 18:30."
    club.sql("INSERT INTO messages VALUES (9, 'main', 'user', 'Said later.', 1772712019000)")
    return list(ran.requests)


def test_from_a_bad_reply_to_a_green_test(author, club, live):
    found = author.json("replay", script=looks_first)
    assert found["changed"] == []
    assert (author.requests[0].system, author.requests[0].user) == (live[0].system, live[0].user)
    assert author.requests[1].tool_results == live[1].tool_results
    assert [call["handling"] for call in found["samples"][0]["tools"]] == ["recorded"]

    flags = ["--save-test", "fixed.yaml", "--expect", "19:00", "--reject", "18:30"]
    assert "holds chat text" in author.run("replay", *flags, "--without", "history").stderr
    assert author.requests == []
    assert stat.S_IMODE((club.root / "fixed.yaml").stat().st_mode) == 0o600
    failed = author.run("test", "fixed.yaml", "--repeat", 1, script=looks_first, code=1).stdout
    assert 'expected icontains "19:00"' in failed

    club.write(f"{MAIN}/MEMORY.md", "- The group meets at 19:00.")
    shown = author.run("replay", COLUMNS=70).stdout
    assert "1 layer changed" in shown
    assert "+ - The group meets at 19:00." in shown
    assert "We start at 18:30. │ We start at 18:30." in words(shown)  # From the history.
    assert widest(shown) <= 70

    found = author.json("replay", "--as-recorded", "--model", "scripted/first")
    (request,) = author.requests
    assert (request.model, request.system, request.user) == ("first", live[0].system, live[0].user)
    assert found["changed"] == []

    for trace in (club.root / ".mercury/traces").iterdir():
        trace.unlink()
    author.run("test", "fixed.yaml", "--repeat", 1, script=looks_first)
    assert author.requests[1].tool_results == live[1].tool_results
    assert (
        author.requests[0].user.split("<reply_anchor>")[1]
        == (live[0].user.split("<reply_anchor>")[1])
    )
    assert "An extension's text." in author.requests[0].system


@pytest.mark.program
def test_a_trace_of_the_first_release_replays(author):
    _, context, sent, *_ = fixture_lines()
    then = {layer["id"]: layer["text"] for layer in context["blocks"]}
    author.configure(TZ="UTC")
    found = author.json("replay", TRACE_V1)
    for name in ("caller", "run_budget", "history", "message"):
        assert then[name] in author.requests[0].user
        assert name not in found["changed"]
    assert {"memory", "skill.weather", "instructions.global"} <= {*found["changed"]}

    assert author.json("replay", TRACE_V1, "--as-recorded")["changed"] == []
    assert (author.requests[0].system, author.requests[0].user) == (sent["system"], sent["user"])


def test_all_that_the_first_release_told_of_a_message_is_read_back(club):
    texts = {
        "ambient": '<ambient_messages>\n<message timestamp="2026-03-02T19:00:00+01:00">'
        "Cleo: a &lt; b\nand c</message>\n</ambient_messages>",
        "reply_anchor": '<reply_anchor>\n<message role="assistant">Yes.</message>\n</reply_anchor>',
        "attachments": '<attachments>\n<attachment type="image" path="/spaces/main/inbox/a.png" '
        'mime="image/png" size="12" filename="&quot;a&quot;.png" />\n</attachments>',
    }
    lines = fixture_lines()
    lines[1]["blocks"] += [{"id": k, "prompt": "user", "text": v} for k, v in texts.items()]
    trace = club.write("old.jsonl", as_trace(lines))
    club.command("replay", trace, "--save-test", "behaviour.yaml", "--expect", "no", code=0)
    case = read_cases(club.root / "behaviour.yaml")[-1]
    told = json.loads(case.situation.model_dump_json(exclude_defaults=True))
    assert told["now"] == "2026-12-25T10:14:00Z"
    assert told["history"][-1] == {
        "role": "ambient",
        "content": "Cleo: a < b\nand c",
        "at": "2026-03-02T19:00:00+01:00",
    }
    assert told["reply_to"] == [{"role": "assistant", "content": "Yes."}]
    assert (told["attachments"][0]["filename"], told["attachments"][0]["size"]) == ('"a".png', 12)
    assert case.assertions[0].value == "no"


def test_a_run_that_never_had_a_prompt_cannot_be_replayed(club):
    trace = club.write("early.jsonl", as_trace([fixture_lines()[0], fixture_lines()[-1]]))
    assert "does not hold a whole prompt" in club.command("replay", trace, code=1).stderr


def saved(club, *flags, results=()):
    """The case that `--save-test` makes of the fixture's run, had its commands given these."""
    lines = fixture_lines()
    start, end, *_ = (line | {"name": "bash"} for line in lines if line["event"] == "tool")
    calls = [
        line | {"id": str(n), "arguments": {"command": f"c{n}"}} | (more if line is end else {})
        for n, more in enumerate(results)
        for line in (start, end)
    ]
    trace = club.write("old.jsonl", as_trace([*lines[:3], *calls, lines[-1]]))
    done = club.command("replay", trace, "--save-test", "new.yaml", *flags, code=0)
    return read_cases(club.root / "new.yaml")[-1], done.stderr


def test_our_own_notes_are_not_saved_as_a_commands_output(club):
    results = [
        {"result": f"12 km\n{wording.say('notes/repeating')}"},
        {"result": "Any wording.", "code": "tools_ended"},
        {"result": wording.say("notes/denied", program="gws")},
        {"result": "cat: x: Permission denied\n[Mercury is a planet]"},
    ]
    case, _ = saved(club, "--expect", "x", results=results)
    outputs = {name: one.output for name, one in case.situation.commands.items()}
    assert outputs == {"c0": "12 km", "c3": results[3]["result"]}


def test_a_rejected_text_in_the_saved_history_gets_a_warning_and_stays_literal(club):
    case, _ = saved(club, "--reject", "{{message}}", "--reject", "file://mercury.yaml")
    replies = [Sample(True, "FILE://mercury.yaml {{Message}}"), Sample(True, case.title)]
    assert [one.holds(s) for s in replies for one in case.assertions] == [False, False, True, True]
    earlier = case.situation.history[-1].content.upper()
    assert "history holds" in saved(club, "--reject", earlier)[1]
    assert "history holds" not in saved(club, "--reject", earlier, "--without", "history")[1]
