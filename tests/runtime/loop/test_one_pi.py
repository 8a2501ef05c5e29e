"""What goes on inside a running pi: other models, smaller requests, cache markers."""

import json
import subprocess
from itertools import pairwise

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.pi import catalogue
from agent_entry.runtime.pi.locate import PACKAGE
from tests.support.bot import AGENT_ENTRY, FIRST, GEMINI, OPUS, PIXEL, SPARE, bash, by_model, write


@pytest.mark.smoke
def test_one_pi_serves_the_chain_and_each_model_gets_its_own_request(bot, pi):
    counting = write(bot.root / "pi", f'#!/bin/sh\necho >> {bot.workspace}/boots\nexec {pi} "$@"\n')
    counting.chmod(0o755)
    script = by_model(
        first=[bash("echo paid >> ledger"), Step("Down", status=500)],
        others=[Step("Slow down", status=429), Step("Fine.")],
    )
    ran = bot.run(script=script, PI_BIN=counting, MODEL_CHAIN=[FIRST, GEMINI, OPUS])
    alone = bot.run().requests[0]
    assert ran.models == ["first"] * 4 + ["gemini-2.5-flash", "claude-opus-4-8"]
    assert (bot.workspace / "boots").read_text() == "\n"
    assert (bot.workspace / "ledger").read_text() == "paid\n"
    assert len(ran.requests[-1].user_messages) == 1
    assert ran.requests[-1].body | {"messages": []} == alone.body | {"messages": []}


@pytest.mark.parametrize(
    "fault",
    [Step(delay=600), Step(ending="length"), Step('Next: bash{"command":"pay"}')],
    ids=["silent", "empty", "written-call"],
)
def test_no_user_message_follows_a_tool_result_when_pi_is_started_again(bot, fault):
    def mistral(request):
        roles = [message["role"] for message in request.body["messages"]]
        if ("tool", "user") in pairwise(roles):
            return Step("Unexpected role 'user' after role 'tool'", status=400)
        if "tool" not in roles:
            return bash("true")
        return Step("Fine.") if request.model == "spare" else fault

    bot.env["MODEL_CHAIN_CAPABILITIES"] = [{}, {"tools": False}]
    ran = bot.run(script=mistral, MODEL_CHAIN=[FIRST, SPARE], MODEL_STALL_MS=1500)
    assert ran.reply == "Fine."
    assert "do not repeat" in ran.requests[-1].user_messages[-1]
    assert "Next: " not in json.dumps(ran.requests[-1].body["messages"][2:])


def test_images_give_way_oldest_first_when_the_request_is_too_large(bot):
    reads = [("read", {"path": str(bot.write(f"{name}.png", PIXEL))}) for name in "abc"]

    def script(request):
        if json.dumps(request.body).count('"type": "image"') > 1:
            return Step("Request exceeds the maximum size", status=413)
        return Step("One is left.") if request.tool_results else Step(tools=reads)

    ran = bot.run(script=script)
    assert ran.reply == "One is left."
    assert ["image was left out" in result for result in ran.tool_results] == [True, True, False]


def test_a_model_may_be_silent_for_longer_while_it_reasons(bot):
    script = by_model(
        spare=[Step("Spare.")],
        others=[Step(tools=bash("true").tools, reasoning="Hm", pause=3), Step("Late.", delay=3)],
    )
    ran = bot.run(script=script, MODEL_CHAIN=[OPUS, SPARE], MODEL_STALL_MS=1500)
    assert ran.models == ["claude-opus-4-8"] * 2 + ["spare"]


def through(bot, provider, model, *steps, **env):
    """A run on one of pi's own providers, pointed at the scripted model."""
    with ScriptedModel(in_order(*steps or [Step("Fine.")])) as server:
        ours = server.providers()["scripted"]
        providers = {provider: {"baseUrl": ours["baseUrl"], "apiKey": "k"}}
        env |= {
            "MODEL_PROVIDERS": providers,
            "MODEL_CHAIN": [{"provider": provider, "model": model}],
        }
        return bot.run_against(server, **env)


def test_an_unlisted_model_gets_a_plain_request(bot):
    borrowed = {"reasoning_effort", "max_completion_tokens"}
    listed = through(bot, "groq", "openai/gpt-oss-120b")
    unlisted = through(bot, "groq", "llama-3.3-70b-versatile")
    assert borrowed <= listed.requests[0].body.keys()
    assert not borrowed & unlisted.requests[0].body.keys()
    assert (listed.result["usage"]["cost"] > 0, unlisted.result["usage"]["cost"]) == (True, 0)
    assert unlisted.requests[0].body["messages"][0]["role"] == "system"
    assert "default parameters" in unlisted.notices
    body = bot.run(MODEL_CHAIN=[OPUS | {"model": "unheard-of"}]).requests[0].body
    assert (body["max_tokens"], body.keys() & {"thinking", "output_config"}) == (8192, set())


def test_our_list_of_models_is_pis_own(pi):
    data = pi.parent / PACKAGE / "../pi-ai/dist/providers/data"
    for path in (paths := list(data.glob("[a-z]*.json"))):
        models = [m for group in json.loads(path.read_text()).values() for m in group.values()]
        ids = {model["id"] for model in models if model["type"] == "chat"}
        assert catalogue.listed_models()[path.stem].split() == sorted(ids)
    assert len(paths) == len(catalogue.listed_models())


@pytest.mark.parametrize(
    ("provider", "model", "listed"),
    [
        ("anthropic", "claude-opus-4-8:high", True),
        ("groq", "llama-3.3-70b-versatile", False),
        ("local", "qwen3", None),
    ],
)
def test_whether_pi_lists_a_model_is_known_without_pi(provider, model, listed):
    assert catalogue.is_listed(provider, model) is listed


def test_the_cache_key_belongs_to_the_bot_and_the_space(bot):
    def key(**env):
        ran = through(bot, "openai", "gpt-5", Step("Not spoken here", status=400), **env)
        return ran.requests[0].body["prompt_cache_key"]

    first = key()
    bot.payload |= {"callerId": "api:dana", "prompt": "Other words"}
    assert (key(), "main" in first) == (first, False)
    bot.payload["spaceId"] = "committee"
    assert len({first, key(), key(BOT_USERNAME="other")}) == 3


def marked(body):
    """The last words before each cache marker."""
    parts = [p for m in body["messages"] if isinstance(m["content"], list) for p in m["content"]]
    found = [part for part in (*body["tools"], *body["system"], *parts) if "cache_control" in part]
    assert json.dumps(body).count('"cache_control"') == len(found)
    return [part.get("text", "").rpartition("\n")[2] for part in found]


@pytest.mark.parametrize("key", ["sk-ant-api03-dummy", "sk-ant-oat01-dummy"], ids=["key", "oauth"])
def test_in_cache_order_the_stable_texts_end_in_a_marker(bot, key):
    bot.write("MEMORY.md", "We meet at the bridge.")
    bot.env |= {"PROMPT_ORDER": "cache"}
    with ScriptedModel(in_order(bash("true"), Step("Fine."))) as model:
        providers = {"anthropic": model.providers()["anthropic"] | {"apiKey": key}}
        ran = bot.run_against(model, MODEL_PROVIDERS=providers)
        command = [AGENT_ENTRY, "inspect", "--json"]
        env = bot.environ(MODEL_PROVIDERS=providers)
        report = json.loads(subprocess.check_output(command, env=env))
    first, second = (marked(request.body) for request in ran.requests)
    assert (len(first), len(second), first[:3]) == (4, 4, second[:3])
    assert first[1:] == ["</cwd>", "</episodic_memory>", "When is the next run?"]
    assert ran.system.endswith(report["system"])
    assert "## Moderation" in ran.requests[0].body["system"][-1]["text"]
    assert ran.user.partition("<run_budget>")[0] == report["user"].partition("<run_budget>")[0]
