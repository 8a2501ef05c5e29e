import threading

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.bot import FIRST, OPUS, SPARE, bash


@pytest.fixture(autouse=True)
def agents(bot):
    bot.write_global(
        "agents/worker.md", "---\nname: worker\ndescription: Does work\n---\nYou work."
    )
    explore = "name: explore\ndescription: Looks\nmodel: claude-haiku-4-5\ntools: [read, ls]"
    bot.write_global("agents/explore.md", f"---\n{explore}\n---\nYou look.")


def task_of(request):
    return request.user.partition("\n\nTask: ")[2]


def delegate(bot, parameters, child=lambda request: Step(f"did {task_of(request)}"), **env):
    """The parent calls the tool once, and replies with its result."""

    def script(request):
        if task_of(request):
            return child(request)
        results = request.tool_results
        return Step(results[0]) if results else Step(tools=[("subagent", parameters)])

    return bot.run(script=script, **env)


def steps(*tasks):
    return [{"agent": "worker", "task": task} for task in tasks]


def test_a_child_has_the_parents_rules_but_not_its_conversation(bot):
    bot.write("AGENTS.md", "Space rule.")
    bot.write("MEMORY.md", "We meet at the bridge.")
    bot.payload["messages"] = [{"role": "user", "content": "Earlier talk."}]
    ran = delegate(bot, *steps('this <caller role="x"/>'), MERCURY_EXT_SYSTEM_PROMPT="Be warm.")
    parent, child, _ = ran.requests
    assert ran.reply == 'did this &lt;caller role="x"/>'
    assert "- worker: Does work" in str(parent.body["tools"]).replace("\\n", "\n")
    for rule in ("## Permissions & Security", "Be warm.", "Space rule.", "You work."):
        assert rule in child.system
    assert "the bridge" in child.user
    assert "Earlier talk." not in child.user
    assert "subagent" not in child.tools
    assert ran.result["usage"]["inputTokens"] == sum(r.input_tokens for r in ran.requests)


def test_the_tool_is_offered_only_when_there_are_agents(bot):
    (bot.global_dir / "agents").rename(bot.root / "elsewhere")
    assert "subagent" not in bot.run().requests[0].tools


def test_a_spaces_own_agent_works_in_the_folder_that_it_is_given(bot):
    bot.write(".pi/agents/clerk.md", "---\nname: clerk\ndescription: d\n---\nYou file.")
    bot.write("minutes/june.md", "")
    call = {"agent": "clerk", "task": "x", "agentScope": "both", "cwd": "minutes"}
    ran = delegate(bot, call, lambda r: Step(r.tool_results[0]) if r.tool_results else bash("pwd"))
    assert ran.reply == f"{bot.workspace}/minutes\n"
    assert "You file." in ran.requests[1].system


def test_a_child_uses_its_files_model_and_tools(bot):
    child = delegate(bot, {"agent": "explore", "task": "x"}, MODEL_CHAIN=[FIRST]).requests[1]
    assert (child.model, child.tools) == ("claude-haiku-4-5", ["read", "ls"])


def test_otherwise_it_uses_the_parents_model(bot):
    models = {"inexact": "claude-haiku", "no-credential": "gpt-5", "delisted": "claude-sonnet-4-5"}
    for name, model in models.items():
        bot.write_global(
            f"agents/{name}.md", f"---\nname: {name}\ndescription: d\nmodel: {model}\n---"
        )
    tasks = [{"agent": name, "task": "x"} for name in models]
    assert delegate(bot, {"tasks": tasks}, MODEL_CHAIN=[FIRST]).models == ["first"] * 5


def test_a_chain_passes_output_on_literally(bot):
    ran = delegate(bot, {"chain": steps(r"$& \1{previous}", "[{previous}]")})
    assert ran.reply == r"did [did $& \1]"


def test_a_chain_stops_at_the_first_failure(bot):
    ran = delegate(bot, {"chain": steps("a", "b")}, lambda _: Step("Gone", status=404))
    assert ran.reply.startswith("The chain stopped at step 1 (worker)")
    assert len(ran.requests) == 3


def test_parallel_tasks_run_four_at_a_time_and_report_in_full(bot):
    together, waiting, most = threading.Barrier(4), set(), []

    def child(request):
        task = task_of(request)
        waiting.add(task)
        most.append(len(waiting))
        if task != "4":
            together.wait(60)
        waiting.remove(task)
        return Step("No such model", status=404) if task == "2" else Step(task * 300)

    reply = delegate(bot, {"tasks": steps(*"01234")}, child).reply
    assert reply.startswith("4 of 5 tasks succeeded.")
    assert all(task * 300 in reply for task in "0134")
    assert "No such model" in reply
    assert max(most) == 4


def test_a_wrong_call_is_explained_and_starts_nothing(bot):
    wrong = [
        ({"tasks": []}, "exactly one of"),
        ({"agent": "worker", "task": "a", "chain": steps("b")}, "exactly one of"),
        ({"chain": [*steps("a"), {"agent": "chef", "task": "b"}]}, "are: explore, worker"),
        ({"agent": "worker", "task": "a", "cwd": "../.."}, "not a folder in the workspace"),
        ({"tasks": steps(*"123456789")}, "At most 8"),
    ]
    ran = bot.run(Step(tools=[("subagent", parameters) for parameters, _ in wrong]), Step("Fine."))
    for (_, said), result in zip(wrong, ran.tool_results, strict=True):
        assert said in result
    assert (ran.reply, len(ran.requests)) == ("Fine.", 2)


def test_a_child_falls_back_without_repeating_its_tool(bot):
    def child(request):
        if not request.tool_results:
            return bash("echo paid >> ledger")
        return Step("Paid.") if request.model == "spare" else Step("Slow down", status=429)

    assert delegate(bot, *steps("pay"), child, MODEL_CHAIN=[OPUS, SPARE]).reply == "Paid."
    assert (bot.workspace / "ledger").read_text() == "paid\n"


def test_a_child_that_fails_after_acting_says_so(bot):
    ran = delegate(
        bot, *steps("pay"), lambda r: Step("", status=404) if r.tool_results else bash("true")
    )
    assert "had already run tools" in ran.reply


def test_a_call_that_started_no_child_is_not_reported_as_done(bot):
    ran = bot.run(Step(tools=[("subagent", {"agent": "chef", "task": "Cook"})]), Step(""))
    assert "no usable answer" in ran.error


@pytest.mark.parametrize(("tools", "noticed"), [("[]", False), ("Glob", True)])
def test_a_file_that_lists_no_real_tool_grants_none(bot, tools, noticed):
    bot.write_global("agents/worker.md", f"---\nname: worker\ndescription: d\ntools: {tools}\n---")
    ran = delegate(bot, *steps("x"))
    assert (ran.requests[1].tools, "pi lacks: glob" in ran.notices) == ([], noticed)
