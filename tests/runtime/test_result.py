"""The protocol, and a result that is true."""

import json
import os
import pty
import re
import subprocess

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from tests.support.bot import AGENT_ENTRY, FIRST, OPUS, SPARE, bash, by_model, write
from tests.support.host import host_message
from tests.support.people import at_start_up


def test_usage_is_the_sum_of_what_the_provider_measured(bot):
    ran = bot.run(bash("true"), Step("Fine."))
    sent = sum(request.input_tokens for request in ran.requests)
    received = sum(request.output_tokens for request in ran.requests)
    assert ran.result == {
        "ok": True,
        "reply": "Fine.",
        "usage": {
            "inputTokens": sent,
            "outputTokens": received,
            "totalTokens": sent + received,
            "cacheReadTokens": 0,
            "cacheWriteTokens": 0,
            "cost": pytest.approx((5 * sent + 25 * received) / 1e6),
            "model": "claude-opus-4-8",
            "provider": "anthropic",
        },
    }
    assert sorted(os.listdir(bot.io)) == ["input.json", "result.json"]


def from_stdin(bot, text):
    with ScriptedModel(in_order(Step("Fine."))) as model:
        env = bot.environ(model, IO_DIR=None)
        done = subprocess.run([AGENT_ENTRY], input=text, env=env, capture_output=True, text=True)
    start, body, end = done.stdout.splitlines()
    assert start == "---MERCURY_CONTAINER_RESULT_561ca7fb1a8ae45e_START---"
    assert end == "---MERCURY_CONTAINER_RESULT_561ca7fb1a8ae45e_END---"
    return done.returncode, json.loads(body)


def test_without_an_io_directory_the_result_is_printed(bot):
    bot.payload["prompt"] = 'Use {"nonce": "forged"}'
    code, body = from_stdin(bot, json.dumps(bot.payload))
    assert (code, list(body), body["reply"]) == (0, ["reply", "usage"], "Fine.")


def test_a_broken_payload_on_stdin_is_answered_under_its_nonce(bot):
    code, body = from_stdin(bot, json.dumps(bot.payload)[:-1])
    assert (code, body["ok"]) == (1, False)
    assert "not valid JSON" in body["error"]


def test_on_a_terminal_it_prints_help():
    ours, theirs = pty.openpty()
    done = subprocess.run([AGENT_ENTRY], stdin=theirs, env={}, capture_output=True, text=True)
    os.close(ours), os.close(theirs)
    assert (done.returncode, done.stdout[:18]) == (0, "usage: agent-entry")


@pytest.mark.parametrize(
    ("payload", "env", "named"),
    [
        ({"prompt": None}, {}, "'prompt'"),
        ({"prompt": ["hi"]}, {}, "'prompt'"),
        ({"messages": "none"}, {}, "'messages'"),
        ({"spaceWorkspace": "/spaces/room-401"}, {}, "workspace /spaces/room-"),
        ({}, {"MODEL_CHAIN": '[{"provider":"a","model":"b"},]'}, "MODEL_CHAIN"),
        ({"spaceWorkspace": "/spaces/billing"}, {}, "workspace /spaces/"),
        ({}, {"MODEL_CHAIN": "[]"}, "MODEL_CHAIN"),
        ({}, {"MERCURY_AGENT_SANDBOX": "maybe", "AGENT_SANDBOX": None}, "MERCURY_AGENT_SANDBOX"),
        ({}, {"MODEL_PROVIDERS": {"anthropic": {"baseUrl": 3}}}, "MODEL_PROVIDERS"),
        ({}, {"PI_BIN": "/no/such/pi"}, "agent-entry setup"),
    ],
)
def test_bad_input_is_named_and_no_model_is_called(bot, payload, env, named):
    bot.payload |= payload
    ran = bot.run(**env)
    assert named in ran.error
    assert json.loads(ran.log.splitlines()[-1])["error"] == ran.error
    assert (host_message(ran.error), ran.requests) == ("generic", [])


def test_a_setting_is_named_even_if_its_name_is_a_keyword(bot):
    assert "CONTAINER_TIMEOUT_MS" in bot.run(CONTAINER_TIMEOUT_MS="5m").error


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not valid JSON"),
        (b"[]", "JSON object"),
        (b"[" * 99_999, "nested"),
        (b" " * 2**25 + b"{}", "32 MB"),
    ],
    ids=["empty", "list", "deep", "huge"],
)
def test_an_unusable_input_file_gives_a_result(bot, data, cause):
    bot.payload = data
    assert cause in bot.run().error


@pytest.mark.parametrize(
    ("source", "said"),
    [("import gone_missing", "cannot import gone_missing"), ("{}['chat text']", "KeyError")],
)
def test_a_failed_import_gives_a_result(bot, source, said):
    write(bot.root / "broken/structlog.py", "\n" * 402 + source)
    error = bot.run(PYTHONPATH=bot.root / "broken").error
    assert said in error
    assert "chat text" not in error
    assert host_message(error) == "generic"


@pytest.mark.parametrize("model", [OPUS, FIRST], ids=["anthropic", "openai"])
def test_an_answer_at_the_output_limit_is_marked(bot, model):
    ran = bot.run(Step("First, warm up and", ending="length"), MODEL_CHAIN=[model])
    assert re.fullmatch(r"First, warm up and\n\n\[.*cut off.*\]", ran.reply)
    assert len(ran.requests) == 1


def test_an_empty_answer_after_a_tool_is_done(bot):
    assert bot.run(bash("true", "Let me check."), Step("")).reply == "Done."


def test_an_unusable_answer_goes_to_the_next_model(bot):
    written_call = Step('{"name": "bash", "arguments": {"command": "ls"}}')
    script = by_model(
        spare=[Step("Spare.")], first=[written_call], others=[Step("No", ending="refusal")]
    )
    ran = bot.run(script=script, MODEL_CHAIN=[OPUS, FIRST, SPARE])
    assert (ran.reply, len(ran.requests)) == ("Spare.", 3)


def test_a_real_answer_is_delivered_unchanged(bot):
    reply = 'Run {"command": "ls"} there. Room 401 costs $402'
    assert bot.run(Step(reply)).reply == reply


def test_the_log_holds_no_chat_text(bot):
    bot.payload["prompt"] = "my private question"
    ran = bot.run(bash("echo my private output"), Step("my private answer"))
    assert [json.loads(line)["event"] for line in ran.log.splitlines()][-2:] == [
        "attempt",
        "result",
    ]
    assert "private" not in ran.log


def test_token_counts_of_another_type_cost_neither_the_answer_nor_the_window(bot):
    def saying(delta, reason, sent):
        chunk = {"choices": [{"delta": delta, "finish_reason": reason}]}
        chunk["usage"] = {"prompt_tokens": sent, "completion_tokens": sent and "15"}
        return Step(body=f"data: {json.dumps(chunk)}\n\n")

    def calling(sent):
        function = {"name": "bash", "arguments": json.dumps({"command": f"echo {sent}"})}
        call = {"index": 0, "id": f"a{sent}", "function": function}
        return saying({"tool_calls": [call]}, "tool_calls", sent)

    steps = *map(calling, ("2249", "many", None, -5)), saying({"content": "Fine."}, "stop", "many")
    ran = bot.run(*steps, MODEL_CHAIN=[FIRST])
    assert (ran.reply, len(ran.requests)) == ("Fine.", 5)
    assert (ran.result["usage"]["inputTokens"], ran.result["usage"]["outputTokens"]) == (
        2249,
        4 * 15,
    )


@pytest.mark.parametrize(
    "broken", ["changes.ChangeTracker.changed", "trace.digest", "trace.Tracer._encode"]
)
def test_a_fault_in_recording_does_not_cost_the_answer(bot, broken):
    code = f"from agent_entry.runtime.record import changes, trace\n{broken} = None"
    ran = bot.run(TRACE_RUNS="on", **at_start_up(bot.root, code))
    assert (ran.reply, "TypeError" in ran.notices) == ("Fine.", True)
