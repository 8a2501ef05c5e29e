import pytest

from agent_entry.run.reply import is_written_tool_call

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
        "[]",
    ],
)
def test_an_answer_that_only_resembles_one_is_not(text):
    assert not is_written_tool_call(text)
