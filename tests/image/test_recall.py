"""Older messages, from the real companion under Bun to the prompt of a real container."""

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.bot import bash
from tests.support.companion_host import CompanionHost
from tests.support.project import Club

APRIL = 1_775_044_800_000


@pytest.fixture
def host(tmp_path_factory, bun):
    host = CompanionHost(Club(tmp_path_factory.mktemp("host") / "club"), bun)
    yield host
    host.stop()


def test_a_member_is_reminded_of_what_was_said_since_they_came_and_tools_are_not(host, bot):
    rows = ("Ada: The locker code is 4711.", APRIL - 1), ("Noa: הקוד של ה-locker: <0815>", APRIL)
    host.club.sql("INSERT INTO messages VALUES (NULL, 'main', 'ambient', ?, ?)", *rows)
    host.club.sql("UPDATE space_roles SET created_at = ?", [APRIL])
    prompt = "What is the locker code?"
    env = host.start().hook(prompt=prompt)["env"]
    bot.payload |= {"prompt": prompt, "callerRole": "member", "extraEnv": env}
    ran = bot.run(bash("env; cat /proc/*/environ"), Step("Fine."), **env)
    assert "\n2026-04-01 Noa: הקוד של ה-locker: &lt;0815&gt;\n" in ran.user
    assert "is 4711" not in ran.user
    assert "SPACE_WORKSPACE=" in ran.tool_results[0]
    assert "locker" not in ran.tool_results[0]
