import json

import pytest

from agent_entry.run.failures import Kind
from agent_entry.run.reply import is_final, is_written_tool_call, judge
from agent_entry.settings import Leg

LEG = Leg(provider="p", model="m")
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


@pytest.mark.parametrize("ending", [{"stopReason": "toolUse"}, {"rawStopReason": "pause_turn"}])
def test_a_turn_that_stopped_half_way_is_no_answer(ending):
    message = {"stopReason": "stop", "content": [{"type": "text", "text": "Let me"}]} | ending
    assert is_final(message)
    assert judge(LEG, message, acted=True).kind is Kind.UNUSABLE


def test_remarks_on_the_way_are_not_part_of_the_answer():
    content = [
        {"type": "text", "text": text, "textSignature": json.dumps({"v": 1, "phase": phase})}
        for text, phase in [("Let me check.", "commentary"), ("It is 5.", "final_answer")]
    ]
    assert judge(LEG, {"stopReason": "stop", "content": content}, acted=False) == "It is 5."
