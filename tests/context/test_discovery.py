"""Instructions and skills."""

import html
import json
import os
import re
import subprocess

import pytest

from agent_entry.scripted import ScriptedModel, Step, in_order
from tests.support.bot import write


def skill(name=None, description="Does a thing", extra=""):
    named = f"name: {name}\n" if name else ""
    return f"---\n{named}description: {description}\n{extra}---\nThe body.\n"


def found_in(system):
    skills = (
        r"<name>(.*?)</name>\s*<description>(.*?)\n?</description>\s*<location>(.*?)</location>"
    )
    files = r'<project_instructions path="(.*?)">\s*(.*?)\s*</project_instructions>'
    listed = [tuple(map(html.unescape, s)) for s in re.findall(skills, system, re.DOTALL)]
    return re.findall(files, system, re.DOTALL), listed


@pytest.mark.parametrize(
    ("in_global", "in_space"),
    [
        (["AGENTS.md", "CLAUDE.md"], ["AGENTS.override.md", "AGENTS.md"]),
        (["CLAUDE.md"], ["AGENTS.md"]),
    ],
)
def test_we_find_what_pi_itself_finds(bot, pi, in_global, in_space):
    for name in in_global:
        bot.write_global(name, f"# Global {name}\nUse `a && b` on <files>.\n")
    for name in in_space:
        bot.write(name, f"Space {name}\n")
    for path, text in {
        "zeta/SKILL.md": skill("zeta", 'Charts & <graphs>, "it\'s" fine'),
        "Alpha/SKILL.md": skill(description=">\n  Folded\n  text"),
        "group/deep/SKILL.md": skill("renamed", "'Use when: asked'"),
        "group/notes.md": skill("not-at-the-top"),
        "loose.md": skill("loose"),
        "README.md": "No frontmatter.",
        "zeta/inner/SKILL.md": skill("inner"),
        ".hidden/SKILL.md": skill("hidden"),
        "node_modules/x/SKILL.md": skill("vendored"),
        "manual/SKILL.md": skill("manual", extra="disable-model-invocation: true\n"),
        "long/SKILL.md": skill("long", "word " * 1000),
    }.items():
        bot.write_global(f"skills/{path}", text)
    bot.write(".pi/skills/zeta/SKILL.md", skill("zeta", "Loses to the global one"))
    bot.write(".pi/skills/own/SKILL.md", skill("own"))
    bot.write("elsewhere/SKILL.md", skill("linked"))
    (bot.workspace / ".pi/skills/linked").symlink_to("../../elsewhere")

    ours = found_in(bot.run().system)
    with ScriptedModel(in_order(Step("Fine."))) as model:
        bot.write_global("models.json", json.dumps({"providers": model.providers()}))
        command = [
            pi,
            "--print",
            "--offline",
            "--no-session",
            "--no-approve",
            "--skill",
            ".pi/skills",
        ]
        command += ["--model", "scripted/scripted-model"]
        subprocess.run(command, input=b"Hi", cwd=bot.workspace, env=bot.environ(), check=True)

    assert ours == found_in(model.requests[0].system)
    assert [len(found) for found in ours] == [2, 7]


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        (".pi/skills/a/SKILL.md", "# No header", "no frontmatter"),
        (".pi/skills/a/SKILL.md", "---\nname: a\n---", "no description"),
        (".pi/skills/a/SKILL.md", skill("taken"), "same name"),
        (".pi/skills/.a/SKILL.md", skill(), "begins with a dot"),
        (".pi/skills/a/skill.md", skill(), "not exactly SKILL.md"),
        (".agents/skills/a/SKILL.md", skill(), "not read from there"),
    ],
)
def test_a_skill_that_will_not_load_says_why(bot, path, text, cause):
    bot.write_global("skills/taken/SKILL.md", skill())
    source = str(bot.write(path, text))
    (block,) = [block for block in bot.blocks().values() if block.source == source]
    assert (block.decision, block.why.fault) == ("excluded", True)
    assert cause in block.reason
    assert bot.blocks()["skill.taken"].sent


def test_links_lead_neither_in_circles_nor_out_of_the_mount(bot):
    bot.write(".pi/skills/group/a/SKILL.md", skill())
    os.symlink("..", bot.workspace / ".pi/skills/group/up")
    os.symlink("self", bot.workspace / ".pi/skills/self")
    os.symlink(write(bot.root / "out/SKILL.md", skill()).parent, bot.workspace / ".pi/skills/out")
    skills = {name: block for name, block in bot.blocks().items() if name.startswith("skill.")}
    assert {name: block.decision for name, block in skills.items()} == {
        "skill.a": "included",
        "skill.out": "excluded",
    }
    assert "outside" in skills["skill.out"].reason


def test_a_shadowed_instructions_file_is_an_excluded_block(bot):
    bot.write("AGENTS.override.md", "Override.")
    bot.write("AGENTS.md", "Original.")
    blocks = bot.blocks()
    assert "Override." in blocks["instructions.space"].text
    assert "AGENTS.override.md is used instead" in blocks["instructions.space.AGENTS.md"].reason


def test_a_skill_that_names_a_denied_program_raises_a_notice(bot):
    bot.write_global("skills/mail/SKILL.md", skill() + "Run `gws mail send`.")
    bot.write_global("skills/other/SKILL.md", skill() + "Run gws-helper.")
    (notice,) = bot.snapshot(MERCURY_DENIED_CLIS="gws").notices
    assert notice.startswith("The skill mail names gws")
