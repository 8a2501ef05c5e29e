"""A model that does not stop by itself."""

import itertools
import json

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.loop.gate import times_repeated
from tests.support.bot import FIRST, GEMINI, OPUS, bash, tools_ended

GAVE_UP = Step("I could not do it.")


def while_it_can(steps):
    return lambda request: GAVE_UP if tools_ended(request) else next(steps)


def counting():
    return (bash(f"echo {number}") for number in itertools.count())


@pytest.mark.parametrize(
    ("calls", "times"),
    [("", 0), ("a", 1), ("baaa", 3), ("xababab", 3), ("abcd" * 6, 6), ("abcde" * 6, 1), ("aab", 1)],
)
def test_cycles_of_up_to_four_are_counted(calls, times):
    assert times_repeated(list(calls)) == times


@pytest.mark.parametrize(
    ("model", "cycle"),
    [
        (OPUS, [bash("cat missing-10$RANDOM")]),
        (FIRST, [Step(tools=[("search", {})]), Step(tools=[("read", {"file": 1})])]),
        (GEMINI, [Step(tools=[("bash", {"command": "echo a"}), ("read", {"path": "b"})])]),
    ],
    ids=["failing", "never-run", "side-by-side"],
)
def test_repeats_get_a_note_the_third_time_and_end_the_tools_the_sixth(bot, model, cycle):
    ran = bot.run(script=while_it_can(itertools.cycle(cycle)), MODEL_CHAIN=[model])
    calls = sum(len(step.tools) for step in cycle)
    noted = ["same calls keep giving" in result for result in ran.tool_results]
    assert (ran.reply, len(ran.requests)) == (GAVE_UP.text, 6 * len(cycle) + 1)
    assert (any(noted[: 2 * calls]), any(noted[2 * calls : 3 * calls])) == (False, True)
    assert "tools have ended" in ran.tool_results[-1]
    assert "Tools ended" in ran.notices
    assert ran.requests[-1].body["tools"] == ran.requests[0].body["tools"]


def test_the_same_error_is_caught_whatever_the_arguments(bot):
    names = ("".join(letters) for letters in itertools.product("abcdefgh", repeat=3))
    ran = bot.run(script=while_it_can(bash(f"echo 'Bad key {name}'; false") for name in names))
    assert (ran.reply, len(ran.requests)) == (GAVE_UP.text, 7)


def test_a_dozen_missing_files_are_a_search_and_an_endless_search_is_a_loop(bot):
    reads = [Step(tools=[("read", {"path": f"notes/{name}.md"})]) for name in "abcdefghijkl"]
    days = (bash(f"cat log/2026-01-{day:02}.md") for day in itertools.count(1))
    ran = bot.run(script=while_it_can(itertools.chain(reads, days)))
    noted = [n for n, result in enumerate(ran.tool_results, 1) if "Try something" in result]
    assert (ran.reply, len(ran.tool_results), noted) == (GAVE_UP.text, 25, [20])


def test_searches_that_find_nothing_and_errors_that_differ_are_no_loop(bot):
    searches = [bash(f"grep {word} /dev/null") for word in "abcdefgh"]
    errors = [bash(command) for command in ("cat x", "cat .", "cd x", "x", "ls -7", "(", "rmdir /")]
    progress = [bash("echo >> n; echo $((9 - $(wc -l < n))) failed; false")] * 7
    ran = bot.run(*searches, *errors, *progress, Step("Fine."))
    assert "same calls" not in "".join(ran.tool_results)


def test_the_turn_limit_counts_subagents_too(bot):
    bot.write_global("agents/worker.md", "---\nname: worker\ndescription: d\n---\n")
    call = Step(tools=[("subagent", {"agent": "worker", "task": "Count"})])
    ran = bot.run(script=while_it_can(itertools.chain([call], counting())), MAX_RUN_TURNS=3)
    assert list(map(tools_ended, ran.requests)) == [False] * 3 + [True] * 2
    assert ran.requests[3].tool_results[0] == "0\n"
    assert ran.reply == GAVE_UP.text


def test_the_cost_limit_ends_the_tools(bot):
    dollar = (Step(tools=step.tools, input_tokens=200_000) for step in counting())
    ran = bot.run(script=while_it_can(dollar), MAX_RUN_COST_USD=1.5)
    assert (ran.reply, len(ran.requests)) == (GAVE_UP.text, 3)
    assert "cost limit" in ran.tool_results[-1]


def test_a_model_that_calls_on_regardless_fails_with_its_usage(bot):
    writes = (
        Step(tools=[("write", {"path": "ledger", "content": text})]) for text in ("paid\n", "again")
    )
    ran = bot.run(*writes, MAX_RUN_TURNS=1)
    sent = sum(request.input_tokens for request in ran.requests)
    assert "kept calling tools" in ran.error
    assert (bot.workspace / "ledger").read_text() == "paid\n"
    assert (len(ran.requests), ran.result["usage"]["inputTokens"]) == (3, sent)
    assert f'"inputTokens": {sent}' in ran.log.splitlines()[-1]


def test_a_command_that_prints_without_end_is_stopped(bot):
    size = bash("cat ${TMPDIR:-/tmp}/pi-bash-* | wc -c")
    ran = bot.run(bash("tr '\\0' y < /dev/zero | fold -w 9999"), size, Step("Fine."))
    assert "stopped, as it had printed 100 MB" in ran.tool_results[0]
    assert 99_000_000 < int(ran.tool_results[1]) < 101_000_000


def test_a_model_without_tools_cannot_call_them_for_ever(bot):
    ran = bot.run(bash("true"), MODEL_CHAIN_CAPABILITIES=[{"tools": False}])
    assert ("kept calling tools" in ran.error, len(ran.requests)) == (True, 8)


def test_the_same_call_twice_a_turn_and_without_ids_is_run(bot):
    function = {"name": "bash", "arguments": '{"command": "echo >> ledger"}'}
    calls = [{"index": index, "type": "function", "function": function} for index in (0, 1)]
    chunk = {"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}]}
    twice = Step(body=f"data: {json.dumps(chunk)}\n\n")
    ran = bot.run(twice, twice, Step("Fine."), MODEL_CHAIN=[FIRST])
    assert (ran.reply, (bot.workspace / "ledger").read_text()) == ("Fine.", "\n" * 4)
    assert "same calls keep giving" not in "".join(ran.tool_results)
