"""Requests that providers accept. The scripted model refuses what they refuse."""

import json
import urllib.error
import urllib.request

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from tests.support.bot import FIRST, OPUS, PIXEL, SPARE, bash, by_model
from tests.support.people import call_json

USER = {"role": "user", "content": "Hi"}
CALLED = {"role": "assistant", "tool_calls": [{"id": "1"}]}
RESULT = {"role": "tool", "content": "ok"}
IMAGE = {"role": "user", "content": [{"type": "image_url"}]}
THOUGHT = {"role": "assistant", "content": [{"type": "thinking", "signature": "stale"}]}
GEMINI_USER = {"role": "user", "parts": [{"text": "Hi"}]}
GEMINI_STEP = [
    {"role": "model", "parts": [{"functionCall": {"name": "bash"}}]},
    {"role": "user", "parts": [{"functionResponse": {"response": {}}}]},
]


def status_of(model, body):
    with ScriptedModel(in_order(Step("Fine."))) as server:
        url = f"http://127.0.0.1:{server.server_port}/v1/chat/completions"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(url, json.dumps({"model": model} | body).encode()) as response:
                return response.status
        except urllib.error.HTTPError as error:
            with error:
                return error.code


@pytest.mark.parametrize(
    ("model", "refused", "taken"),
    [
        (
            "gemini-3-flash",
            {"contents": [GEMINI_USER, *GEMINI_STEP]},
            {"contents": [GEMINI_USER, *GEMINI_STEP, GEMINI_USER]},
        ),
        ("gemini-3-flash", [USER, CALLED, RESULT], [USER, CALLED, RESULT, USER]),
        (
            "kimi-k3",
            [USER, CALLED | {"reasoning_content": ""}],
            [USER, CALLED | {"reasoning_content": "Hm"}],
        ),
        ("deepseek-v4", [USER, CALLED], [USER, CALLED | {"reasoning_content": ""}]),
        ("claude-opus-4-8", [USER, THOUGHT], [USER]),
        (
            "claude-opus-5-5",
            [USER, THOUGHT],
            {"messages": [USER, THOUGHT], "thinking": {"on_change": "drop_block"}},
        ),
        (
            "bedrock/claude",
            [USER, CALLED, RESULT],
            {"messages": [USER, CALLED], "tools": [{"name": "bash"}]},
        ),
        ("mistral-large", [USER, CALLED, RESULT, USER], [USER, CALLED, RESULT]),
        ("text-only", [IMAGE], [USER]),
        ("deepseek-v4", [IMAGE], [USER]),
    ],
)
def test_the_scripted_model_refuses_what_providers_refuse(model, refused, taken):
    bodies = (one if isinstance(one, dict) else {"messages": one} for one in (refused, taken))
    assert [status_of(model, body) >= 400 for body in bodies] == [True, False]


def pays_twice(request):
    """The first model pays once and is then gone. The next pays again, and answers."""
    paid = len(request.tool_results)
    if request.model in ("first", "gemini-3.5-flash") and paid:
        return Step("No such model", status=404)
    return bash(f"echo {paid} >> ledger") if paid < 2 else Step("Paid.")


@pytest.mark.parametrize(
    "chain",
    [
        ("scripted/first", "google/gemini-3-flash-preview"),
        ("google/gemini-3.5-flash", "google/gemini-3-flash-preview"),
        ("scripted/first", "moonshotai/kimi-k3"),
        ("scripted/first", "gateway/gemini-3-flash-preview"),
        ("gateway/gemini-3-flash-preview",),
        ("scripted/first", "openai/gpt-5.6-luna"),
    ],
    ids=" to ".join,
)
def test_earlier_tool_calls_are_taken_by_the_next_model(bot, chain):
    ran = bot.run_on(*chain, script=pays_twice, declare={"gateway": {}})
    assert (ran.reply, ran.refusals) == ("Paid.", [])
    assert (bot.workspace / "ledger").read_text() == "0\n1\n"


def test_calls_that_are_refused_all_the_same_are_sent_as_text(bot):
    script = by_model(first=[bash("echo paid"), Step("", status=404)], others=[Step("Fine.")])
    env = {"MODEL_CHAIN_CAPABILITIES": [{}, {"tools": False}]}
    ran = bot.run_on(
        "scripted/first", "lite/bedrock/nova", script=script, declare={"lite": {}}, **env
    )
    assert (ran.reply, len(ran.refusals), ran.tool_results) == ("Fine.", 1, [])
    assert 'bash {"command":"echo paid"}\n=>\npaid' in "".join(ran.requests[-1].user_messages)
    assert "refused the earlier tool calls" in ran.notices


def test_the_last_turn_keeps_its_tools_and_all_that_came_before(bot):
    def thinking(command):
        return Step(tools=bash(command).tools, reasoning="Hm")

    steps = in_order(thinking("true"), thinking("touch late"), Step("Fine."))
    ran = bot.run_on("vercel-ai-gateway/anthropic/claude-opus-5.5", script=steps, MAX_RUN_TURNS=1)
    assert (ran.reply, ran.refusals) == ("Fine.", [])
    assert json.dumps(ran.requests[-1].body).count('"signature"') == 2
    assert ran.requests[-1].tools == ran.requests[0].tools != []
    assert not (bot.workspace / "late").exists()


def test_a_thinking_layer_that_is_refused_is_left_out(bot):
    def script(request):
        if '"signature"' in json.dumps(request.body):
            return Step("messages.1.content.0: Invalid `signature` in `thinking` block", status=400)
        return (
            Step("Fine.") if request.tool_results else Step(tools=bash(":").tools, reasoning="Hm")
        )

    ran = bot.run(script=script)
    assert (ran.reply, len(ran.requests)) == ("Fine.", 3)
    assert "refused a thinking block" in ran.notices


@pytest.mark.parametrize(("vision", "refusals"), [(True, 1), (False, 0)])
@pytest.mark.parametrize("model", ["text-only", "deepseek-v4"])
def test_a_model_that_cannot_see_gets_no_image(bot, model, vision, refusals):
    script = in_order(
        Step(tools=[("read", {"path": str(bot.write("a.png", PIXEL))})]), Step("Fine.")
    )
    entry = {"input": ["text", "image"], "reasoning": True}
    entry["compat"] = {"requiresReasoningContentOnAssistantMessages": True}
    env = {"MODEL_CHAIN_CAPABILITIES": [{"vision": vision}]}
    ran = bot.run_on(f"gateway/{model}", script=script, declare={"gateway": entry}, **env)
    assert (ran.reply, len(ran.refusals)) == ("Fine.", refusals)
    assert "cannot see images" in ran.tool_results[0]


@pytest.mark.parametrize(
    ("model", "source", "sees"),
    [
        ("claude-sonnet-5-5", "default", True),
        ("claude-next", "default", True),
        ("claude-sonnet-5-5", "yaml", False),
    ],
)
def test_the_hosts_guess_withholds_no_image(bot, model, source, sees):
    read = Step(tools=[("read", {"path": str(bot.write("a.png", PIXEL))})])
    env = {"MODEL_CHAIN_CAPABILITIES": [{"tools": True, "vision": False, "source": source}]}
    ran = bot.run_on(f"anthropic/{model}", script=in_order(read, Step("Fine.")), **env)
    assert ("'media_type': 'image/png'" in str(ran.requests[-1].body)) == sees


def test_a_refusal_that_leaving_out_cannot_mend_is_not_retried(bot):
    steps = bash("true"), Step("Unknown field: image_quality, thinking block", status=400)
    ran = bot.run(script=by_model(spare=[Step("Spare.")], others=steps), MODEL_CHAIN=[OPUS, SPARE])
    assert ran.models == ["claude-opus-4-8"] * 2 + ["spare"]


def test_a_restarted_pi_does_not_inherit_the_thinking_level(bot):
    script = by_model(first=[bash("true"), Step(delay=600)], others=[Step("Fine.")])
    alone = bot.run().requests[0].body
    after = bot.run(script=script, MODEL_CHAIN=[FIRST, OPUS], MODEL_STALL_MS=1000).requests[-1].body
    assert (after["thinking"], after["output_config"]) == (
        alone["thinking"],
        alone["output_config"],
    )


@pytest.fixture
def three_reads(bot):
    for name in "abc":
        bot.write(name, "".join(f"{name} line {number:04} {'x' * 34}\n" for number in range(1000)))
    return Step(tools=[("read", {"path": name}) for name in "abc"])


def tokens(request):
    return len(json.dumps(request.body)) // 4


@pytest.mark.parametrize(
    ("declared", "full"),
    [
        (32_768, Step("never sent", status=400)),
        (128_000, Step("This model's maximum context length is 32768 tokens", status=400)),
        (128_000, Step("The three", ending="length")),
        (128_000, Step(ending="length")),
    ],
    ids=["known-window", "error", "stop-for-length", "empty-stop-for-length"],
)
def test_results_that_overflow_the_window_are_clipped(bot, three_reads, declared, full):
    def script(request):
        if tokens(request) > 32_768:
            return full
        if not request.tools:
            return Step("A summary.")
        return Step("Read.") if request.tool_results else three_reads

    ran = bot.run_on("local/small", script=script, declare={"local": {"contextWindow": declared}})
    assert (ran.reply, "were clipped" in ran.notices) == ("Read.", True)
    for name, result in zip("abc", ran.tool_results, strict=True):
        assert result.startswith(f"{name} line 0000")
        assert (f"{name} line 0999" in result, "window is full" in result) == (True, True)


def test_a_long_answer_that_the_server_cuts_is_no_full_window(bot, three_reads):
    ran = bot.run(three_reads, Step("A long answer", ending="length", output_tokens=8192))
    assert ("was cut off" in ran.reply, len(ran.requests)) == (True, 2)


def test_in_a_full_window_the_newest_result_comes_first_and_in_a_large_one_all_stay(
    bot, three_reads
):
    def script(request):
        if not request.tools:
            return Step("No summary", status=400)
        reads = [Step(tools=[call]) for call in three_reads.tools]
        return [*reads, Step("Read.")][len(request.tool_results)]

    for window, clipped in ((32_768, [True, True, False]), (200_000, [False] * 3)):
        ran = bot.run_on("local/m", script=script, declare={"local": {"contextWindow": window}})
        assert ["window is full" in result for result in ran.tool_results] == clipped


def test_gpt_gets_breakpoints_in_cache_order_and_inspect_shows_its_tools(bot):
    def marked(model="gpt-5.6-luna", **env):
        ran = bot.run_on(f"openai/{model}", script=in_order(Step("Fine.")), **env)
        messages = [item["content"] for item in ran.requests[0].body["input"] if "content" in item]
        parts = [part for content in messages if isinstance(content, list) for part in content]
        return [part["text"].split()[-1] for part in parts if "prompt_cache_breakpoint" in part]

    bot.write("MEMORY.md", "We meet at the bridge.")
    bot.env["MODEL_CHAIN"] = [{"provider": "openai", "model": "gpt-5.6-luna"}]
    assert marked(PROMPT_ORDER="cache") == ["</cwd>", "</episodic_memory>"]
    assert marked() == marked("gpt-5", PROMPT_ORDER="cache") == []
    layers = call_json("inspect", env=bot.environ())["blocks"]
    assert {"tool.read", "tool.bash"} <= {layer["id"] for layer in layers}


def test_what_openrouter_billed_is_the_cost(bot):
    steps = Step(tools=bash("true").tools, cost=0.25), Step("Fine.", cost=0.5)
    ran = bot.run_on("openrouter/openrouter/auto", script=in_order(*steps))
    assert ran.result["usage"]["cost"] == 0.75
    assert bot.run(*steps, MODEL_CHAIN=[FIRST]).result["usage"]["cost"] == 0
