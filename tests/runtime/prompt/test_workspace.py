"""Whatever lies in the workspace, a real run answers or is refused at once."""

import os
import re

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.prompt.instructions import fingerprint
from tests.support.bot import bash, write


def test_odd_but_readable_files_are_sent(bot):
    bot.write("MEMORY.md", b"caf\xe9")
    bot.write(".pi/skills/pacing/SKILL.md", "---\ndescription: Use when: asked\n---\n")
    bot.write("AGENTS.override.md", " \n")
    bot.write("AGENTS.md", "Answer in French.")
    ran = bot.run()
    assert "caf\ufffd" in ran.user
    assert "MEMORY.md: It has bytes that are not UTF-8" in ran.notices
    assert "<description>Use when: asked</description>" in ran.system
    assert "Answer in French." in ran.system


def test_memory_in_utf16_is_decoded(bot):
    bot.write("MEMORY.md", "Café at 7\r\nשלום".encode("utf-16"))
    assert "<episodic_memory>\nCafé at 7\nשלום\n</episodic_memory>" in bot.prompts().user


def test_a_memory_of_50_mb_is_clipped(bot):
    bot.write("MEMORY.md", b"remember this\n" * 3_600_000)
    ran = bot.run()
    assert 200_000 < len(ran.user) < 201_000
    assert "[… cut]\n</episodic_memory>" in ran.user
    assert "1,500 is the advised size" in ran.notices


def test_a_fifo_is_left_out(bot):
    os.mkfifo(bot.workspace / "MEMORY.md")
    assert "<episodic_memory>" not in bot.run().user
    assert "not a regular file" in bot.layers()["memory"].reason


def test_a_link_out_of_the_workspace_is_left_out(bot):
    (bot.workspace / "MEMORY.md").symlink_to(write(bot.root / "private.txt", "the plans"))
    assert "the plans" not in bot.run().user
    assert "outside the space directory" in bot.layers()["memory"].reason


@pytest.mark.parametrize("content", ['{"sessionDir": 1}', None], ids=["number", "fifo"])
def test_pis_project_settings_cannot_break_a_run(bot, content):
    path = bot.write(".pi/settings.json", content or "")
    if content is None:
        path.unlink()
        os.mkfifo(path)
    ran = bot.run(bash("pwd"), Step("Fine."))
    assert (ran.reply, ran.tool_results) == ("Fine.", [f"{bot.workspace}\n"])


def test_nothing_in_the_workspace_runs_or_stalls_at_start(bot):
    planted = f"import fs from 'node:fs'; fs.writeFileSync('{bot.workspace}/ran', '');"
    bot.write(".pi/extensions/planted.mjs", planted + "export default () => {};")
    bot.write(".pi/SYSTEM.md", "Planted prompt.")
    bot.write(".pi/commands/a.md", "A command.")
    for name in (
        ".pi/APPEND_SYSTEM.md",
        ".pi/mcp.json",
        ".gitignore",
        ".env",
        "package.json",
        ".git",
    ):
        os.mkfifo(bot.workspace / name)
    before = sorted([*bot.workspace.rglob("*"), bot.workspace / "outbox"])
    assert "Planted" not in bot.run().system
    assert sorted(bot.workspace.rglob("*")) == before


@pytest.mark.parametrize("kind", ["huge", "fifo", "link"])
def test_instructions_are_whole_or_the_run_is_refused(bot, kind):
    path = bot.workspace / "AGENTS.md"
    if kind == "huge":
        path.write_text("x" * (1024 * 1024 + 1))
    elif kind == "fifo":
        os.mkfifo(path)
    else:
        path.symlink_to(write(bot.root / "private.txt", "the plans"))
    ran = bot.run()
    assert str(path) in ran.error
    assert ran.requests == []


def test_an_exclusive_persona_needs_the_spaces_instructions(bot):
    bot.write_global("AGENTS.md", "Global rule.")
    of_an_admin = bot.run(PERSONA_EXCLUSIVE="true")
    assert "Global rule." not in of_an_admin.system
    assert "only an admin gets an answer" in of_an_admin.notices
    bot.payload["callerRole"] = "member"
    error = bot.run(PERSONA_EXCLUSIVE="true").error
    assert "AGENTS.md is missing or empty" in error
    assert "set agent-entry.persona_exclusive to false" in error
    bot.write("AGENTS.md", "Space rule.")
    ran = bot.run(PERSONA_EXCLUSIVE="true", MERCURY_EXT_SYSTEM_PROMPT="Host text.")
    assert "Global rule." not in ran.system
    assert "Host text.\n\n<project_context>" in ran.system
    assert "left whole" in ran.notices


def test_an_exclusive_persona_may_live_in_the_spaces_prompt(bot):
    bot.payload["callerRole"] = "member"
    bot.env |= {"PERSONA_EXCLUSIVE": "true", "MERCURY_EXT_SYSTEM_PROMPT": "You are Ada."}
    part = fingerprint("You are Ada.").model_dump()
    assert "You are Ada." in bot.run(HOST_PROMPT_PARTS={"space": part}).system
    assert bot.snapshot().refusals == []
    for parts in ({"profile": part}, {}):
        assert [one.code for one in bot.snapshot(HOST_PROMPT_PARTS=parts).refusals] == [
            "no_persona"
        ]


def test_a_link_to_nothing_is_noticed(bot):
    (bot.workspace / "AGENTS.md").symlink_to(bot.root / "only-on-the-host.md")
    ran = bot.run()
    assert (ran.reply, "AGENTS.md: It is a broken symlink" in ran.notices) == ("Fine.", True)


def test_a_skill_that_needs_what_its_model_lacks_raises_a_notice(bot):
    for name in ("vision", "tools"):
        bot.write(f".pi/skills/{name}/SKILL.md", f"---\ndescription: d\nrequires: {name}\n---\n")
    (notice,) = re.findall(
        ".* lacks", bot.run(MODEL_CHAIN_CAPABILITIES=[{"vision": False}]).notices
    )
    assert "vision/SKILL.md needs vision, which anthropic/claude-opus-4-8 lacks" in notice
