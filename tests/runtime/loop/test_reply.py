import json

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.loop.failures import FailureKind
from agent_entry.runtime.loop.reply import without_reasoning
from agent_entry.runtime.loop.review import review
from agent_entry.runtime.loop.written_calls import ends_in_a_call, is_written_tool_call
from agent_entry.runtime.pi.events import response_of
from agent_entry.runtime.settings import Model
from tests.support.bot import FIRST, GEMINI, OPUS, SPARE, bash, by_model

LEG = Model(provider="p", model="m")
CALL = '{"name": "bash", "arguments": {"command": "ls"}}'


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}, {CALL}]",
        f"```json\n{CALL}\n```",
        f"<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}</tool_call>",
        f"[TOOL_CALLS][{CALL}]",
        f'{{"type": "function", "function": {CALL}}}',
        '<function=bash>{"command": "ls"}</function>',
        '<function_calls><invoke name="read"></invoke></function_calls>',
        '<|tool_call>call:bash{command:"ls"}<tool_call|>',
        'bash {"command": "ls"}',
        'read(path="notes.md")',
        '[bash(command="ls")]',
        f"<tool_call>\n{CALL}",
        "<function=bash><parameter=command>ls</parameter></function>\n</tool_call>",
        '<minimax:tool_call><invoke name="bash"></invoke></minimax:tool_call>',
        f"<|tool_calls_section_begin|>{CALL}<|tool_calls_section_end|>",
    ],
)
def test_a_call_in_any_models_syntax_is_recognised(text):
    assert is_written_tool_call(text)
    assert ends_in_a_call(f"One moment. {text}") or text.startswith("```json")


@pytest.mark.parametrize(
    "text",
    [
        f"Send {CALL} to the API.",
        f"<tool_call>{CALL}</tool_call> is the format, closed by <tool_call>x</tool_call>",
        '{"name": "Dana", "input": "42"}',
        '{"command": "ls"}',
        "```bash\nls -l\n```",
        "read {the manual}",
        '```js\nfind({"status": "active"})\n```',
        "[]",
    ],
)
def test_an_answer_that_only_resembles_one_is_not(text):
    assert not is_written_tool_call(text)
    assert not ends_in_a_call(text)


@pytest.mark.parametrize("ending", [{"stopReason": "toolUse"}, {"rawStopReason": "pause_turn"}])
def test_a_turn_that_stopped_half_way_is_no_answer(ending):
    message = {"stopReason": "stop", "content": [{"type": "text", "text": "Let me"}]} | ending
    assert review(LEG, response_of(message)).verdict.kind is FailureKind.UNUSABLE


def test_remarks_on_the_way_are_not_part_of_the_answer():
    content = [
        {"type": "text", "text": text, "textSignature": json.dumps({"v": 1, "phase": phase})}
        for text, phase in [("Let me check.", "commentary"), ("It is 5.", "final_answer")]
    ]
    assert (
        review(LEG, response_of({"stopReason": "stop", "content": content})).verdict == "It is 5."
    )


WRITTEN_CALLS = [
    'One moment. bash{"command":"ls"}',
    '<function name="bash" parameters={"command": "ls > a"} />',
    'Checking.\n\n<function name="bash" command="ls" />',
    'Let me look<｜DSML｜function_calls>\n<｜DSML｜invoke name="bash">\n</｜DSML｜function_calls>',
    '<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{"command":"ls"}<|call|>',
    'We need to list.assistantcommentary to=functions.bash json{"command":"ls"}',
    'to=functions.read {"path": "a.md"}',
    f"<think>I should look.</think>I will look:\n<tool_call>{CALL}</tool_call>",
    'I will check the date format. bash{"command":"date"}',
    'One moment, bash{"command":"ls"}',
    f"Let me look 🔍 <tool_call>{CALL}</tool_call>",
    "Let me see.\n```tool_code\nprint(ls())\n```",
]


def test_a_reply_that_ends_in_a_written_call_goes_to_the_next_model(bot):
    steps = [*map(Step, WRITTEN_CALLS), Step("Fine.")]
    ran = bot.run(*steps, MODEL_CHAIN=[FIRST] * len(steps))
    assert (ran.reply, len(ran.requests)) == ("Fine.", len(steps))
    assert ran.requests[-1].body["messages"] == ran.requests[0].body["messages"]


@pytest.mark.parametrize(
    "text",
    [
        'It wrote `bash{"command":"ls"}`',
        f"Here it is:\n```json\n{CALL}\n```",
        f"A call looks like this:\n{CALL}",
        'Quoted: "bash{"command":"ls"}"',
        'The model sent bash{"command":"ls"}',
        "gpt-oss writes to=functions.bash before a call, as in {this}, and no more.",
        "Logs show `<｜DSML｜invoke>`",
        'Your settings: {"name": "read", "theme": "dark"}',
        "Done: read (twice)",
        'The call that failed was:\nbash{"command":"ls"}',
    ],
)
def test_a_call_that_is_quoted_or_explained_stays(text):
    assert not ends_in_a_call(text)


@pytest.mark.parametrize(
    "text",
    [
        "<think>It's `odd.\nYes.</think>\n\nAt `seven`.",
        "<think>A `</think>` ends this.</think>At `seven`.",
        "They ask when.\n</think>\n\nAt `seven`.",
        "<THINKING>One.</THINKING>\n<thought>Two.</thought> At `seven`.",
        "<think>Hm.</think><final>At `seven`.</final>",
        "<think>Hm.\n<final>At `seven`.",
        '<think type="private" id=1>Hm.</think>At `seven`.',
        "they ask when</think>At `seven`.",
        "[THINK]Hm.[/THINK]At `seven`.",
        "<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>At `seven`.",
    ],
)
def test_reasoning_is_taken_out(text):
    assert without_reasoning(text) == "At `seven`."


@pytest.mark.parametrize(
    "text",
    [
        "Qwen writes `<think>` and `</think>`, then `<final>`. ",
        "Like so:\n```xml\n<think>Hm.</think>\n<final>Yes.</final>\n```\n",
        'DeepSeek closes with "</think>" and then answers.',
        "**</think>** ends it.",
        "Drop all up to </think> (inclusive).",
        "Use this:\n<final>your answer</final>\nThat is all.",
        "It wraps that in <think> and </think> tags.",
        "The tag </think> ends it, and <final> opens the answer.",
    ],
)
def test_a_tag_that_is_quoted_or_spoken_of_stays(text):
    assert without_reasoning(text) == text


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (OPUS, "<think>Secret plan.</think>\nUse `<think>`."),
        (FIRST, "Secret plan.</think>Use `<think>`."),
        (GEMINI, "<thought>Secret plan.</thought>\n<final>Use `<think>`.</final>"),
    ],
    ids=["anthropic", "openai", "gemini"],
)
def test_only_the_answer_is_delivered_and_the_trace_keeps_all(bot, model, text):
    step = Step(text, reasoning="Weighing it.", cache_read_tokens=700)
    ran = bot.run(bash("echo hi"), step, MODEL_CHAIN=[model], TRACE_RUNS="on")
    response = json.loads((bot.io / "trace.jsonl").read_text().splitlines()[-2])
    assert (ran.reply, ran.tool_results) == ("Use `<think>`.", ["hi\n"])
    assert (response["text"], response["reasoning"]) == (text, "Weighing it.")
    assert ran.result["usage"]["cacheReadTokens"] == 700


def test_an_empty_turn_is_asked_for_again(bot):
    steps = bash("true", "At seven."), Step("<think>Said.</think>"), Step("It is at seven.")
    ran = bot.run(*steps, MODEL_CHAIN=[FIRST])
    assert ran.reply == "It is at seven."
    assert "nothing was delivered" in ran.requests[-1].user_messages[-1]
    roles = [message["role"] for message in ran.requests[-1].body["messages"]]
    assert roles[-3:] == ["tool", "assistant", "user"]


def test_two_empty_turns_are_not_done_unless_something_changed(bot):
    bot.write("notes.md", "Notes")
    calls = [("read", {"path": "notes.md"}), ("bash", {"command": "false"})]
    script = by_model(spare=[Step("Spare.")], others=[Step(tools=calls), Step(" \n")])
    ran = bot.run(script=script, MODEL_CHAIN=[OPUS, SPARE])
    assert (ran.reply, ran.models) == ("Spare.", ["claude-opus-4-8"] * 3 + ["spare"])


def test_a_model_with_nothing_to_say_sends_nothing(bot):
    ran = bot.run(Step("<think>All is well.</think>\n`NO_REPLY`"))
    assert (ran.reply, "NO_REPLY" in ran.requests[0].system) == ("", True)


def test_an_answer_that_fills_the_limit_is_cut_whatever_the_server_says(bot):
    def script(request):
        return Step("First, warm up and", output_tokens=request.body["max_completion_tokens"])

    assert "warm up and\n\n[The answer was cut" in bot.run(script=script, MODEL_CHAIN=[FIRST]).reply


def test_several_final_parts_are_all_delivered():
    assert without_reasoning("<final>One.</final>\nHm.\n<final>Two.</final>") == "One.\n\nTwo."
