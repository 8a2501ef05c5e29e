"""A prompt that is too long for its model loses optional context, and nothing else."""

import itertools
import json
import random
import re

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.prompt import fitting
from agent_entry.runtime.prompt.layers import render
from tests.support.bot import FIRST, bash, numbered
from tests.support.people import call_json
from tests.support.simulation import simulate

TOO_LONG = Step("This model's maximum context length is 8192 tokens", status=400)
RECALLED = [
    {"id": n, "role": "ambient", "content": f"Cy: {numbered(f'old{n}', 20)}", "createdAt": n}
    for n in range(1, 9)
]


def ten_long_turns(bot, word="word", words=400):
    bot.payload["messages"] = [
        {"role": role, "content": f"{role} {turn}: {numbered(word, words)}end {turn}"}
        for turn in range(10)
        for role in ("user", "assistant")
    ]


def huge_memory(bot, lines=4000):
    facts = "".join(f"- Fact {number} is worth keeping a while.\n" for number in range(lines))
    return bot.write("MEMORY.md", facts)


def turns(user):
    return [int(number) for number in re.findall(r"<user>user (\d+)", user)]


def size(request):
    return len(json.dumps(request.body, ensure_ascii=False).encode()) // 4


def window(tokens):
    return {"local": {"contextWindow": tokens}}


def test_long_turns_lose_the_oldest_and_the_trace_and_inspect_show_it(bot):
    ten_long_turns(bot)
    bot.payload["prompt"] = "thanks, bye"
    bot.env |= {"MODEL_CHAIN": [FIRST], "TRACE_RUNS": "true", "TRACE_DIR": bot.traces}
    with ScriptedModel(in_order(Step("Bye."))) as server:
        providers = server.providers("first")
        providers["scripted"]["models"][0]["contextWindow"] = 16_384
        ran = bot.run_against(server, MODEL_PROVIDERS=providers)
    kept = turns(ran.user)
    assert (ran.reply, len(ran.requests), ran.user[-11:]) == ("Bye.", 1, "thanks, bye")
    assert 1 < len(kept) < 10
    assert kept == list(range(10))[-len(kept) :]
    assert f"<history>\n[{10 - len(kept)} of 10 earlier turns left out]\n<turn>" in ran.user
    assert "shortened or left out: earlier turns." in ran.user

    (trace,) = bot.traces.glob("*.jsonl")
    context = json.loads(trace.read_text().splitlines()[1])
    preview = call_json("inspect", env=bot.environ(MODEL_PROVIDERS=providers))
    for report in (context, preview):
        (history,) = (layer for layer in report["blocks"] if layer["id"] == "history")
        assert (history["decision"], history["text"] in ran.user) == ("clipped", True)
        assert "context_cut" in report["notice_codes"]


def test_with_a_huge_memory_the_bot_can_still_read_and_shorten_it(bot):
    memory = huge_memory(bot)
    bot.payload["messages"] = [{"role": "user", "content": "Please tidy your notes."}]
    read = Step(tools=[("read", {"path": "MEMORY.md"})])
    steps = in_order(read, bash("sed -i '9,$d' MEMORY.md"), Step("Tidied."))
    ran = bot.run_on("local/m", script=steps, declare=window(32_768))
    assert (ran.reply, len(memory.read_text().splitlines())) == ("Tidied.", 8)
    for request in ran.requests:
        assert re.search(r"(?s)Fact 0 .*\[… cut\].*Fact 3999 .*tidy your notes", request.user)
        assert size(request) < 32_768 - 4096
    assert len(ran.requests[1].tool_results[0]) > 20_000


def test_a_fallback_with_a_larger_window_gets_everything(bot):
    ten_long_turns(bot, "שלום")
    steps = in_order(Step("No such model", status=404), Step("Fine."))
    ran = bot.run_on("local/m", "scripted/spare", script=steps, declare=window(32_768))
    small, large = (request.user for request in ran.requests)
    assert 0 < len(turns(small)) < len(turns(large)) == 10
    assert ("left out" in small, "left out" in large) == (True, False)


@pytest.mark.parametrize("full", [TOO_LONG, Step("Th", ending="length")], ids=["error", "stop"])
def test_a_window_that_only_the_server_knows_is_found_by_halving(bot, full):
    ten_long_turns(bot)
    huge_memory(bot)
    bot.payload["preferences"] = [{"key": "units", "value": "Use km."}]
    ran = bot.run(script=lambda r: full if size(r) > 8192 else Step("Fine."), MODEL_CHAIN=[FIRST])
    last = ran.requests[-1]
    assert (ran.reply, turns(last.user), size(last) > 4096) == ("Fine.", [9], True)
    assert (last.system, "Use km." in last.user) == (ran.system, True)
    assert "these were cut: earlier turns, MEMORY.md" in ran.notices


def test_halving_ends_when_only_required_inputs_are_left(bot):
    huge_memory(bot)
    ran = simulate(bot, TOO_LONG)
    assert ran.error.startswith("Context overflow")
    assert 2 < len(ran.requests) < 12


def test_required_inputs_that_do_not_fit_refuse_the_run(bot):
    ten_long_turns(bot)
    bot.write("AGENTS.md", numbered("rule", 8000))
    ran = bot.run_on("local/m", script=in_order(Step("Fine.")), declare=window(16_384))
    assert (ran.error[:16], ran.requests) == ("Context overflow", [])


def test_after_a_summary_what_stands_is_sent_again(bot):
    huge_memory(bot)
    bot.write("knowledge/members/api:alice.md", "Is allergic to nuts.")
    bot.payload |= {
        "prompt": numbered("ask", 3000).strip(),
        "preferences": [{"key": "language", "value": "Answer in Hebrew."}],
        "attachments": [{"path": "inbox/menu.pdf"}],
        "messages": [{"role": "user", "content": "Old chat."}],
    }

    def script(request):
        if not request.tools:
            return Step("A summary.")
        return Step("Fine.") if "A summary." in request.user else bash(f"seq {next(starts)} 9999")

    starts = itertools.count()
    ran = bot.run_on("local/m", script=script, declare=window(49_152))
    again = ran.requests[-1].user_messages[1]
    for text in ("<caller ", "in Hebrew", "to nuts", "menu.pdf", "Fact 0 ", bot.payload["prompt"]):
        assert text in again
    (summary,) = (request.user for request in ran.requests if not request.tools)
    assert ("Old chat." in summary, "Old chat." in again) == (True, False)
    assert ("Fact 0 " in summary, "Fact 2000 " in summary) == (True, False)


@pytest.mark.parametrize(
    ("message", "counts", "noticed"),
    [
        (numbered("word", 9000), {"input_tokens": 2050}, True),
        ("今天晚上我们在河边跑步" * 3000, {"input_tokens": 4096}, True),
        (numbered("word", 9000), {"input_tokens": 50, "cache_read_tokens": 20_000}, False),
        (f"|{' ' * 400}|{'-' * 400}|\n" * 100, {"input_tokens": 2050}, False),
    ],
    ids=["english", "chinese", "cached", "padding"],
)
def test_a_server_that_counts_too_few_tokens_has_cut_the_prompt(bot, message, counts, noticed):
    bot.payload["prompt"] = message
    ran = bot.run(Step("Fine.", **counts), MODEL_CHAIN=[FIRST])
    assert (ran.reply, "seems to have cut the prompt" in ran.notices) == ("Fine.", noticed)


@pytest.fixture
def crowded(bot):
    """A prompt with some of every kind of optional context."""
    ten_long_turns(bot, words=30)
    huge_memory(bot, lines=70)
    said = [{"role": "ambient", "content": f"Bo: <{numbered('hm', 30)}>"} for _ in range(9)]
    bot.payload["messages"] += said
    bot.env["RECALLED_MESSAGES"] = RECALLED
    bot.payload["anchorMessages"] = bot.payload["messages"][:4]
    bot.payload["members"] = [{"id": f"api:{number}"} for number in range(40)]
    bot.payload["preferences"] = [{"key": "units", "value": "Use km."}]
    bot.payload["attachments"] = [{"path": "inbox/menu.pdf"}]
    for name in ("alice", "1", "2"):
        bot.write(f"knowledge/members/api:{name}.md", numbered("גר", 100))
    episode = f"---\nstatus: active\nkeywords: run\nsummary: {numbered('so', 150)}\n---\n"
    bot.write("knowledge/episodes/run.md", episode)
    return bot


def test_optional_context_goes_in_the_stated_order(crowded):
    layers = list(crowded.layers().values())
    gone = {}
    for room in range(fitting.tokens(layers), 0, -20):
        fitted = fitting.fit(layers, room, "api:alice")
        gone |= {one.id: None for one in fitted if one.why is fitting.CUT and not one.sent}
    assert list(gone) == [
        *("ambient", "recall", "episode.run", "member_note.api:2", "member_note.api:1"),
        *("members", "history", "memory", "reply_anchor", "member_note.api:alice"),
    ]
    assert {one.id for one in fitted if one.sent and one.kind.prompt == "user"} == {
        *("caller", "run_budget", "cuts", "preferences", "attachments", "message")
    }


def test_recalled_messages_go_whole_and_the_oldest_first(bot):
    layers = list(bot.layers(RECALLED_MESSAGES=RECALLED).values())
    user = render(fitting.fit(layers, fitting.tokens(layers) - 50, "api:alice")).user
    lost, first = re.search(
        r"\[(\d) of 8 recalled messages left out\]\n\S+ Cy: old(\d)0 ", user
    ).groups()
    assert (int(first), "old819" in user) == (int(lost) + 1, True)


@pytest.mark.parametrize("order", ["default", "cache"])
def test_any_room_is_kept_to_with_whole_tags_and_the_required_inputs(crowded, order):
    layers = list(crowded.layers(PROMPT_ORDER=order).values())
    least, most = (fitting.tokens(fitting.fit(layers, room, "api:alice")) for room in (0, 10**6))
    assert fitting.fit(layers, most, "api:alice") == layers
    for room in random.Random(1).sample(range(least, most), 60):
        fitted = fitting.fit(layers, room, "api:alice")
        system, user = render(fitted)
        assert room - 500 < fitting.tokens(fitted) <= room
        assert system == render(layers).system
        assert sorted(re.findall(r"(?<!`)<(\w+)[^>]*(?<!/)>", user)) == sorted(
            re.findall(r"</(\w+)>", user)
        )
        assert user.endswith("When is the next run?")


def test_one_huge_turn_is_clipped_and_pushes_out_nothing_small(bot):
    bot.write("MEMORY.md", "We meet at the bridge.")
    bot.payload["messages"] = [
        {"role": "user", "content": f"Read this: {numbered('line', 9000)}Delete them all?"},
        {"role": "assistant", "content": "Are you sure?"},
    ]
    user = render(fitting.fit(list(bot.layers().values()), 4000, "api:alice")).user
    assert re.search(r"(?s)the bridge.*Read this.*\[… cut\].*them all\?</user>.*you sure", user)
