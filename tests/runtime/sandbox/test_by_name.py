import pytest

from agent_entry.runtime.loop.gate import denied_program


@pytest.mark.parametrize(
    "command",
    [
        "gws mail",
        "/usr/local/bin/gws",
        "X=1 env -i Y=2 timeout 5 'gws'",
        "ls && gws",
        "ls\ngws",
        "echo $(gws)",
        "echo `gws`",
        "if true; then gws; fi",
        "bash -c 'ls | gws'",
        "echo it's; gws",
    ],
)
def test_a_name_in_command_position_is_found(command):
    assert denied_program(command, ["gws"]) == "gws"


@pytest.mark.parametrize(
    "command",
    [
        "echo gws",
        "grep -E 'a|gws' notes",
        "cat gws.md",
        "gws2",
        "bash -c 'echo gws'",
        "echo '' gws",
    ],
)
def test_a_mention_is_not(command):
    assert denied_program(command, ["gws"]) is None
