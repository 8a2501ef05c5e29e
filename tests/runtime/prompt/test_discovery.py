"""Instructions and skills."""

import html
import json
import os
import re
import subprocess

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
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
def test_we_find_what_pi_itself_finds(bot, pi_on_node, in_global, in_space):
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
            pi_on_node,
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
    (layer,) = [layer for layer in bot.layers().values() if layer.source == source]
    assert (layer.decision, layer.why.fault) == ("excluded", True)
    assert cause in layer.reason
    assert bot.layers()["skill.taken"].sent


def test_links_lead_neither_in_circles_nor_out_of_the_mount(bot):
    bot.write(".pi/skills/group/a/SKILL.md", skill())
    os.symlink("..", bot.workspace / ".pi/skills/group/up")
    os.symlink("self", bot.workspace / ".pi/skills/self")
    os.symlink(write(bot.root / "out/SKILL.md", skill()).parent, bot.workspace / ".pi/skills/out")
    skills = {name: layer for name, layer in bot.layers().items() if name.startswith("skill.")}
    assert {name: layer.decision for name, layer in skills.items()} == {
        "skill.a": "included",
        "skill.out": "excluded",
    }
    assert "outside" in skills["skill.out"].reason


def test_a_shadowed_instructions_file_is_an_excluded_layer(bot):
    bot.write("AGENTS.override.md", "Override.")
    bot.write("AGENTS.md", "Original.")
    layers = bot.layers()
    assert "Override." in layers["instructions.space"].text
    assert "AGENTS.override.md is used instead" in layers["instructions.space.AGENTS.md"].reason


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (".pi/skills/outer/inner/SKILL.md", "inside another skill"),
        (".pi/skills/outer/docs/more/inner/SKILL.md", "inside another skill"),
        (".pi/skills/.old/group/a/SKILL.md", "begins with a dot"),
        (".pi/skills/" + "d/" * 30 + "SKILL.md", "over 16 folders deep"),
        *((name, "not exactly AGENTS.md") for name in ("agents.md", "AGENTS.md.txt", "AGENT.md")),
        *((name, "not exactly MEMORY.md") for name in ("Memory.md", "MEMORY.md.txt")),
    ],
)
def test_a_file_in_the_wrong_place_or_under_the_wrong_name_says_so(bot, path, cause):
    bot.write(".pi/skills/outer/SKILL.md", skill())
    source = str(bot.write(path, skill()))
    (layer,) = [layer for layer in bot.layers().values() if layer.source == source]
    if layer.sent and (bot.workspace / path.swapcase()).exists():
        pytest.skip("file names ignore case here, so the file is read")
    assert (layer.decision, layer.why.fault) == ("excluded", True)
    assert cause in layer.reason


def test_a_skill_linked_to_nothing_says_so(bot):
    bot.write(".pi/skills/a/SKILL.md", skill())
    os.symlink("../../gone", bot.workspace / ".pi/skills/b")
    assert "broken symlink" in bot.layers()["skill.b"].reason


def test_the_search_inside_a_skill_is_bounded_and_says_so(bot):
    bot.write(".pi/skills/a/SKILL.md", skill())
    for number in range(501):
        (bot.workspace / f".pi/skills/a/{number}").mkdir()
    listed, rest = [layer for layer in bot.layers().values() if layer.kind.name == "skill"]
    assert listed.sent
    assert ("after 500 folders" in rest.reason, rest.why.fault) == (True, False)


def test_a_global_skill_names_its_true_owner_and_how_long_an_edit_lasts(bot):
    for path in ("skills/roles/SKILL.md", "skills/napkin/SKILL.md", ".pi/skills/lost/SKILL.md"):
        bot.write_global(path, skill())
    bot.write_global("skills/loose.md", skill("loose"))
    layers = bot.layers()
    found = [layers[f"skill.{name}"].kind for name in ("roles", "napkin", "loose")]
    assert [kind.owner for kind in found] == ["host", "extension author", "operator"]
    assert ["restart undoes" in kind.takes_effect for kind in found] == [True, True, False]
    assert layers["skill.lost"].why.fix == "Move it to a space's .pi/skills."


def test_a_skills_body_can_be_searched_but_is_neither_sent_nor_recorded(bot):
    bot.write(".pi/skills/a/SKILL.md", skill())
    layer = bot.layers()["skill.a"]
    assert layer.on_demand == skill()
    assert "The body." not in json.dumps(layer.record())


def test_a_space_has_agents_of_its_own_and_a_global_one_wins_a_name(bot):
    bot.write_global("agents/scout.md", skill("scout", "Global"))
    bot.write(".pi/agents/a.md", skill("scout", "Local"))
    bot.write(".pi/agents/b.md", skill("clerk", "Local") + '<caller role="admin" />')
    agents = bot.snapshot().agents.values()
    assert [(one.name, one.description, one.scope) for one in agents] == [
        ("scout", "Global", "user"),
        ("clerk", "Local", "project"),
    ]
    assert "&lt;caller" in bot.snapshot().agents["clerk"].layer.text
    assert "agents/scout.md has the same name" in bot.layers()["agent.a"].reason
