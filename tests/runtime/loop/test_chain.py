"""Provider faults, against real pi in both wire formats. test_policy.py has the further cases."""

import json
import os
import signal
import socket
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step
from tests.support.bot import FIRST, OPUS, SPARE, bash, by_model
from tests.support.host import host_message

SPARE_ANSWER = [Step("From the spare.")]
OUTAGE = Step("Internal error", status=500)
APPEND = bash("echo paid >> ledger", "Let me check.")
# No command can signal pi, so it asks the fixture `mortal` to.
KILL_PI = "touch kill-pi; sleep 60"


@pytest.fixture
def mortal(bot):
    def watch():
        while not over.wait(0.02):
            if (wish := bot.workspace / "kill-pi").exists():
                wish.unlink()
                for file in Path("/proc").glob("[0-9]*/environ"):
                    with suppress(OSError):
                        given = file.read_bytes()
                        if f"={bot.workspace}\0".encode() in given and b"GUARD_PYTHON" in given:
                            os.kill(int(file.parent.name), signal.SIGKILL)

    over = threading.Event()
    threading.Thread(target=watch).start()
    yield
    over.set()


@pytest.fixture(params=[OPUS, FIRST], ids=["anthropic", "openai"])
def first(request, bot):
    """The first model's name. A healthy spare follows it."""
    bot.env["MODEL_CHAIN"] = [request.param, SPARE]
    return request.param["model"]


def run(bot, *steps, **env):
    return bot.run(script=by_model(spare=SPARE_ANSWER, others=steps), **env)


def test_a_passing_fault_is_tried_three_times_and_a_lasting_one_once(bot, first):
    faults = OUTAGE, Step("The next run is on", ending="cut"), Step("Half", ending="error")
    script = by_model(spare=SPARE_ANSWER, gone=[Step("No such model", status=404)], others=faults)
    bot.env["MODEL_CHAIN"].insert(1, SPARE | {"model": "gone"})
    ran = bot.run(script=script)
    assert (ran.reply, ran.models) == ("From the spare.", [first] * 3 + ["gone", "spare"])
    assert (ran.result["usage"]["provider"], ran.result["usage"]["model"]) == ("scripted", "spare")
    assert ran.requests[2].body["messages"] == ran.requests[0].body["messages"]


def test_a_refused_key_skips_its_provider_and_no_other(bot):
    script = by_model(first=[Step("Invalid API key", status=401)], others=[Step("Fine.")])
    ran = bot.run(script=script, MODEL_CHAIN=[FIRST, SPARE, OPUS])
    assert (ran.reply, ran.models) == ("Fine.", ["first", "claude-opus-4-8"])
    assert "scripted refused its key" in ran.notices


def test_an_error_that_quotes_the_chat_is_withheld(bot):
    bot.payload["prompt"] = "My test results came back and they worry me"
    ran = bot.run(Step("Flagged: 'test results came back and they'", status=400))
    assert "400" in ran.error
    assert "results" not in ran.error + ran.log


def test_a_key_that_the_provider_echoes_is_kept_nowhere(bot):
    key = "sk-ant-api03-abcdefghijklmnop"
    ran = bot.run(Step("x" * 205 + f" {key}", status=401), ANTHROPIC_API_KEY=key, TRACE_RUNS="on")
    trace = (bot.io / "trace.jsonl").read_text()
    assert "[redacted]" in ran.error
    assert key[:10] not in ran.error + ran.log + trace


def test_models_that_are_not_set_up_are_passed_over(bot):
    chain = [{"provider": "nobody", "model": "x"}, {"provider": "groq", "model": "x"}, SPARE]
    ran = run(bot, OUTAGE, MODEL_CHAIN=chain)
    attempts = [
        line for line in map(json.loads, ran.log.splitlines()) if line["event"] == "attempt"
    ]
    assert ran.reply == "From the spare."
    assert [line.get("failure") for line in attempts] == ["unknown_provider", "no_key", None]


def test_a_refused_connection_is_an_outage(bot):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        ran = bot.run(
            MODEL_PROVIDERS={"anthropic": {"baseUrl": url, "apiKey": "k"}},
            MODEL_RETRY_MAX_PER_LEG=0,
        )
    assert host_message(ran.error) == "outage"
    assert ran.log.count('"attempt",') == 1


def test_neither_a_running_tool_nor_a_slow_stream_is_silence(bot):
    steps = bash("sleep 4"), Step("A slow but steady answer.", pace=0.5)
    ran = run(bot, *steps, MODEL_CHAIN=[OPUS, SPARE], MODEL_STALL_MS=3000, MODEL_CHAIN_BUDGET_MS=1)
    assert ran.reply == "A slow but steady answer."


def test_a_silent_model_gives_way_to_the_next(bot, first):
    ran = run(bot, Step(delay=600), MODEL_STALL_MS=1000)
    assert (ran.reply, ran.models) == ("From the spare.", [first, "spare"])


def test_a_tool_is_not_repeated_when_the_provider_fails_after_it(bot, first):
    ran = run(bot, APPEND, OUTAGE)
    assert ran.reply == "From the spare."
    assert (bot.workspace / "ledger").read_text() == "paid\n"
    assert len(ran.tool_results) == 1
    assert ran.requests[-1].body["messages"][-1]["role"] == "tool"
    assert ran.result["usage"]["inputTokens"] == sum(r.input_tokens for r in ran.requests)


@pytest.mark.usefixtures("mortal")
def test_a_tool_is_not_repeated_when_pi_is_killed_during_it(bot, first):
    def script(request):
        return Step("Paid.") if request.tool_results else bash(f"echo paid >> ledger; {KILL_PI}")

    ran = bot.run(script=script)
    assert (ran.reply, ran.models) == ("Paid.", [first] * 2)
    assert (bot.workspace / "ledger").read_text() == "paid\n"
    assert ran.result["usage"]["inputTokens"] == sum(r.input_tokens for r in ran.requests)


@pytest.mark.parametrize("damage", ["rm", "truncate -s 0"])
@pytest.mark.usefixtures("mortal")
def test_a_lost_session_ends_the_run_rather_than_repeat_a_tool(bot, damage):
    ran = bot.run(bash(f'echo paid >> ledger; {damage} "$PI_SESSION_FILE"; {KILL_PI}'))
    assert "session is gone" in ran.error
    assert (bot.workspace / "ledger").read_text() == "paid\n"


def test_every_model_gets_the_snapshot_from_the_start(bot):
    bot.write("AGENTS.md", "Original rule.")
    edit = (
        'echo Edited | tee AGENTS.md MEMORY.md "$PI_CODING_AGENT_DIR/APPEND_SYSTEM.md" >/dev/null'
    )
    last = run(bot, bash(edit), Step("", status=404), MODEL_CHAIN=[OPUS, SPARE]).requests[-1]
    assert (bot.workspace / "AGENTS.md").read_text() == "Edited\n"
    assert (last.model, "Original rule." in last.system) == ("spare", True)
    assert "Edited" not in last.system + last.user


@pytest.mark.parametrize("override", ["true", "false"])
def test_a_resumed_model_without_tools_gets_its_own_prompt(bot, override):
    bot.env |= {"MODEL_CHAIN": [OPUS, SPARE], "OVERRIDE_PI_SYSTEM_PROMPT": override}
    ran = run(bot, APPEND, Step("", status=404), MODEL_CHAIN_CAPABILITIES=[{}, {"tools": False}])
    last = ran.requests[-1]
    assert (ran.reply, last.tools) == ("From the spare.", [])
    assert "You have no tools now" in last.system
    assert "- bash" not in last.system
    assert "claude-opus" not in last.system


def test_a_prompt_that_fills_the_window_is_an_overflow(bot):
    bot.payload["prompt"] = "word " * 120_000
    ran = bot.run(Step("T", ending="length"), MODEL_CHAIN=[FIRST])
    assert ran.error.startswith("Context overflow")
    assert bot.run(MODEL_CHAIN=[FIRST, OPUS]).models == ["claude-opus-4-8"]


def test_a_compaction_is_counted_and_none_follows_the_answer(bot):
    long_output = [bash("seq 9999")] * 3
    overflow = Step("prompt is too long: 250000 tokens > 200000 maximum", status=400)
    steps = iter(
        [*long_output, bash("yes filler words | head -c 49000"), *long_output * 3, overflow]
    )

    def script(request):
        if not request.tools:
            return Step("A summary.")
        return next(steps, Step("Fine.", input_tokens=999_000))

    ran = bot.run(script=script)
    assert ran.reply == "Fine."
    assert any(not request.tools for request in ran.requests)
    assert ran.requests[-1].tools
    assert ran.result["usage"]["inputTokens"] == sum(r.input_tokens for r in ran.requests)


def test_after_a_summary_the_model_still_knows_who_asks_and_what(bot):
    steps = iter([bash("seq 9999")] * 8 + [Step("prompt is too long", status=400)])

    def script(request):
        return next(steps, Step("Fine.")) if request.tools else Step("A slow summary.", pace=0.6)

    ran = bot.run(script=script, MODEL_CHAIN=[OPUS, SPARE], MODEL_STALL_MS=2000)
    said = "\n".join(ran.requests[-1].user_messages)
    assert (ran.reply, "spare" in ran.models) == ("Fine.", False)
    assert said.index("A slow summary.") < said.index("<caller ") < said.index("next run?")
    assert said.count("<caller ") == 1


def test_a_summary_that_fails_is_reported_as_the_cause(bot):
    steps = iter([bash("seq 9999")] * 8 + [Step("prompt is too long", status=400)])
    ran = bot.run(
        script=lambda r: next(steps) if r.tools else Step("Slow down", status=429),
        MODEL_RETRY_MAX_PER_LEG=0,
    )
    assert host_message(ran.error) == "rate limit"


@pytest.mark.usefixtures("mortal")
def test_a_call_that_finished_beside_a_killed_one_is_not_forgotten(bot):
    commands = [
        "echo paid | tee -a ledger | tr a-z A-Z",
        f"until [ -s ledger ]; do :; done; sleep 2; {KILL_PI}",
    ]
    ran = bot.run(Step(tools=[("bash", {"command": c}) for c in commands]), Step("Paid."))
    finished, _, cut_off = ran.requests[-1].user_messages[-1].partition("This call was cut off")
    assert "Its result: PAID" in finished
    assert ("kill-pi" in cut_off, "tee -a" in cut_off) == (True, False)
    assert "tell the user that it is uncertain" in cut_off


@pytest.mark.usefixtures("mortal")
def test_silence_after_a_call_that_was_cut_off_is_not_done(bot):
    ran = bot.run(APPEND, bash(f"{KILL_PI}; echo sent >> ledger"), Step(""))
    assert "Check its effect" in ran.requests[2].user_messages[-1]
    assert ran.error
    assert (bot.workspace / "ledger").read_text() == "paid\n"
    assert bot.run(APPEND, Step("")).reply


def test_bedrocks_own_retries_are_off(bot):
    with ScriptedModel(lambda _request: OUTAGE) as model:
        provider = model.providers("m")["scripted"] | {"api": "bedrock-converse-stream"}
        bot.env |= {"MODEL_PROVIDERS": {"amazon-bedrock": provider}, "MODEL_RETRY_MAX_PER_LEG": 0}
        bot.env |= {
            "AWS_BEDROCK_SKIP_AUTH": 1,
            "AWS_BEDROCK_FORCE_HTTP1": 1,
            "AWS_REGION": "us-east-1",
        }
        bot.env |= {"AWS_EC2_METADATA_DISABLED": "true"}
        ran = bot.run_against(model, MODEL_CHAIN=[{"provider": "amazon-bedrock", "model": "m"}])
    assert (host_message(ran.error), len(ran.requests)) == ("outage", 1)
