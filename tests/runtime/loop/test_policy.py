"""Retries, fallbacks and deadlines, in process and in simulated time."""

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.bot import FIRST, OPUS, SPARE, bash, by_model
from tests.support.host import host_message
from tests.support.simulation import simulate

OUTAGE, LIMITED = Step("Internal error", status=500), Step("Slow down", status=429)
SILENT = Step(delay=9999)


def with_a_spare(bot, *steps, **env):
    script = by_model(spare=[Step("From the spare.")], others=steps)
    return simulate(bot, script=script, **{"MODEL_CHAIN": [FIRST, SPARE]} | env)


@pytest.mark.parametrize(
    "fault",
    [
        OUTAGE,
        Step("Retry after 401 ms", status=503),
        Step("", status=408),
        Step("Overloaded", status=529),
        Step("Half", ending="cut"),
    ],
    ids=["500", "503-saying-401", "408", "529", "cut-stream"],
)
def test_a_passing_fault_is_tried_three_times(bot, fault):
    ran = with_a_spare(bot, fault)
    assert (ran.reply, ran.models) == ("From the spare.", ["first"] * 3 + ["spare"])
    assert ran.waits == [0.3, 0.6, 0]
    assert with_a_spare(bot, fault, Step("Second try.")).reply == "Second try."


@pytest.mark.parametrize(
    "fault",
    [
        Step("Slow down", status=429, headers={"retry-after": "0"}),
        Step("No such model", status=404),
        Step("prompt is too long: 250000 tokens > 200000 maximum", status=400),
        Step("You ran out", status=400, error_type="insufficient_quota"),
        Step("Key limit exceeded", status=403),
        Step("Your credit balance is too low", status=500),
    ],
    ids=["429", "404", "overflow", "quota", "403-key-limit", "500-billing"],
)
def test_a_lasting_fault_moves_on_at_once(bot, fault):
    ran = with_a_spare(bot, fault)
    assert (ran.reply, ran.models, ran.seconds) == ("From the spare.", ["first", "spare"], 0)


@pytest.mark.parametrize("status", [401, 403])
def test_a_refused_key_skips_its_provider_and_no_other(bot, status):
    refused = Step("Invalid API key", status=status)
    ran = with_a_spare(bot, bash("true"), refused)
    assert str(status) in ran.error
    assert (host_message(ran.error), ran.models) == ("authentication", ["first"] * 2)

    script = by_model(first=[refused], others=[Step("Fine.")])
    ran = simulate(bot, script=script, MODEL_CHAIN=[FIRST, SPARE, OPUS])
    assert (ran.reply, ran.models) == ("Fine.", ["first", "claude-opus-4-8"])
    assert [notice.code for notice in ran.notices] == ["key_refused"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Step("Retry after 401 ms", status=503), "outage"),
        (Step("Overloaded", status=529), "outage"),
        (Step("Key limit exceeded", status=403), "billing"),
        (LIMITED, "rate limit"),
        (Step("Bad timeout field, see line 429\n" * 99, status=400), "generic"),
    ],
)
def test_the_error_leads_the_host_to_the_right_message(bot, fault, message):
    error = simulate(bot, fault).error
    assert str(fault.status) in error
    assert host_message(error) == message


def test_the_last_model_waits_as_it_is_told_or_else_longer_each_time(bot):
    told = Step("Slow down", status=429, headers={"retry-after": "20"})
    ran = simulate(bot, LIMITED, OUTAGE, told, OUTAGE, Step("Fine."))
    assert (ran.reply, ran.waits) == ("Fine.", [1, 2, 20, 8])
    assert simulate(bot, OUTAGE).waits == [1, 2, 4, 8, 16, 16]


def test_a_wait_that_does_not_fit_is_not_begun(bot):
    ran = simulate(bot, Step("Slow down", status=429, headers={"retry-after": "600"}))
    assert (host_message(ran.error), ran.seconds) == ("rate limit", 0)


def test_a_spent_budget_still_gives_each_model_one_attempt(bot):
    env = {"MODEL_CHAIN": [OPUS, FIRST, SPARE], "MODEL_STALL_MS": 60_000}
    ran = with_a_spare(bot, OUTAGE, MODEL_CHAIN_BUDGET_MS=1, **env)
    assert (ran.reply, ran.models) == ("From the spare.", ["claude-opus-4-8", "first", "spare"])


def test_a_broken_fallback_does_not_make_a_rate_limit_fatal(bot):
    steps = LIMITED, Step("Bad key", status=401), Step("Fine.")
    ran = simulate(bot, *steps, MODEL_CHAIN=[OPUS, SPARE])
    assert (ran.reply, ran.models) == ("Fine.", ["claude-opus-4-8", "spare", "claude-opus-4-8"])


@pytest.mark.parametrize(
    ("steps", "reply"),
    [
        ([Step("Late.", delay=9)], "Late."),
        ([Step("Late.", delay=11)], "From the spare."),
        ([Step("Thought.", reasoning="Hm", pause=39)], "Thought."),
        ([Step("Thought.", reasoning="Hm", pause=41)], "From the spare."),
        ([bash("sleep 50"), Step("Slept.")], "Slept."),
        ([Step("A slow but steady answer.", pace=9)], "A slow but steady answer."),
    ],
)
def test_only_silence_past_the_limit_gives_way_to_the_next_model(bot, steps, reply):
    assert with_a_spare(bot, *steps, MODEL_STALL_MS=10_000).reply == reply


def test_a_hung_only_model_is_asked_once_more_and_then_awaited_until_the_deadline(bot):
    assert simulate(bot, SILENT, Step("Fine."), MODEL_STALL_MS=10_000).waits == [10]
    ran = simulate(bot, SILENT, MODEL_STALL_MS=10_000)
    assert "agent.container_timeout_ms" in ran.error
    assert (host_message(ran.error), len(ran.requests), round(ran.seconds)) == ("outage", 2, 117)


@pytest.mark.parametrize(
    ("host", "waits"),
    [
        *((host, True) for host in ("172.17.0.1:8080", "[::1]", "ollama", "host.docker.internal")),
        *((host, False) for host in ("8.8.8.8", "local.example.com", "10.example.com", "[")),
    ],
)
def test_a_server_on_a_private_address_may_be_silent_until_the_deadline(bot, host, waits):
    url = {"baseUrl": f"http://{host}/v1"}
    bot.env["CONTAINER_TIMEOUT_MS"] = 300_000
    for delay, declared in [(79, url), (245, {"models": [{"id": "first"} | url]})]:
        slow, env = Step("Slow.", delay=delay), {"MODEL_PROVIDERS": {"scripted": declared}}
        assert with_a_spare(bot, slow, **env).reply == ("Slow." if waits else "From the spare.")
    assert with_a_spare(bot, slow, MODEL_STALL_MS=60_000, **env).reply == "From the spare."


@pytest.mark.parametrize(("limit", "requests"), [(100, 1), (120, 1), (300, 2)])
def test_a_slow_only_model_gets_its_answer_through(bot, limit, requests):
    ran = simulate(bot, Step("Slow.", delay=79), CONTAINER_TIMEOUT_MS=limit * 1000)
    assert (ran.reply, len(ran.requests)) == ("Slow.", requests)


def test_the_only_model_is_asked_once_more_after_an_unusable_reply(bot):
    written = Step('bash{"command":"ls"}')
    assert simulate(bot, written, Step("Fine.")).reply == "Fine."
    assert len(simulate(bot, written).requests) == 2
    assert len(simulate(bot, written, MODEL_RETRY_MAX_PER_LEG=0).requests) == 1
    assert len(simulate(bot, Step("")).requests) == 2


def test_done_is_said_only_when_no_other_model_has_an_answer(bot):
    steps = bash("cat notes.md"), Step("")
    assert with_a_spare(bot, *steps).reply == "From the spare."
    ran = simulate(bot, script=by_model(spare=[OUTAGE], others=steps), MODEL_CHAIN=[FIRST, SPARE])
    assert (ran.reply, ran.outcome.model.model, ran.codes) == ("Done.", "first", ["standby_reply"])
    half_done = by_model(spare=[bash("pay"), OUTAGE], others=steps)
    assert simulate(bot, script=half_done, MODEL_CHAIN=[FIRST, SPARE]).error


def test_a_model_that_never_stops_is_stopped(bot):
    ran = simulate(bot, Step("And another thing. " * 999, pace=1))
    assert ("agent.container_timeout_ms" in ran.error, round(ran.seconds)) == (True, 117)


def test_a_command_is_cut_short_and_the_model_gets_a_last_turn(bot):
    ran = simulate(bot, bash("sleep 97"), bash("sleep 600"), bash("true"), Step("So far."))
    warned, cut, refused = ran.tool_results
    assert (ran.reply, round(ran.requests[2].received)) == ("So far.", 99)
    assert ("Wrap up now" in warned, "timed out" in cut, "no time left" in refused) == (True,) * 3
    assert [bool(request.closing) for request in ran.requests] == [False, False, True, True]


def test_a_tool_that_cannot_be_cut_short_still_leaves_a_last_turn(bot):
    ran = simulate(bot, Step(tools=[("read", {"path": "pipe"})]), Step("I could not read it."))
    assert (ran.reply, round(ran.seconds)) == ("I could not read it.", 101)


def test_a_silent_subagent_leaves_the_parent_time_to_answer(bot):
    bot.write_global("agents/worker.md", "---\nname: worker\ndescription: d\n---\n")
    call = Step(tools=[("subagent", {"agent": "worker", "task": "Wait"})])

    def script(request):
        if "Task: Wait" in request.user:
            return SILENT
        return Step(request.tool_results[0]) if request.tool_results else call

    ran = simulate(bot, script=script)
    assert ("deadline" in ran.reply, round(ran.seconds)) == (True, 96)


@pytest.mark.parametrize("poll", ["sleep 2", "sleep 0.1", "false; sleep 1"])
def test_polling_that_sleeps_is_no_loop(bot, poll):
    ran = simulate(bot, *[bash(poll)] * 30, Step("Fine."))
    assert (ran.reply, ran.notices) == ("Fine.", [])
    assert "same calls" not in "".join(ran.tool_results)


def test_a_dozen_equal_successes_are_allowed_and_turns_are_what_counts(bot):
    eight_at_once = Step(tools=bash("roll").tools * 8)
    for step in (bash("roll"), eight_at_once):
        ran = simulate(bot, *[step] * 12, Step("Fine."))
        assert (ran.notices, set(ran.tool_results)) == ([], {"roll"})
    ran = simulate(bot, script=lambda request: Step("Fine.") if request.closing else bash("roll"))
    assert (len(ran.requests), ran.codes) == (16, ["tools_ended"])


def test_the_same_error_between_changes_that_succeed_is_a_loop_too(bot):
    def script(request):
        turn = len(request.tool_results)
        return Step("Fine.") if request.closing else bash("false" if turn % 2 else f"edit {turn}")

    ran = simulate(bot, script=script)
    assert (len(ran.requests), ran.codes) == (25, ["tools_ended"])
