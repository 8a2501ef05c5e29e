"""A caller is told only of the commands and skills that they can use."""

import re

import pytest

from agent_entry.runtime.prompt.layers import render, shared_start
from tests.support.people import call_json
from tests.support.project import GLOBAL, skill

TASKS = "```sh\nmrctl whoami\nmrctl tasks create \\\n  --prompt P\nmrctl tasks list\n```"
MAIL = "```\n# Send it\ncat note | gws mail send\n```\nAdd `--draft true` to wait."


def listed(system):
    return re.findall("<name>(.*)</name>", system)


def test_a_member_is_not_shown_what_is_refused_and_inspect_says_why(bot):
    bot.write_global("skills/tasks/SKILL.md", skill("tasks") + TASKS)
    bot.write_global("skills/gws/SKILL.md", skill("gws") + MAIL)
    bot.write(".pi/skills/pace/SKILL.md", skill("pace"))
    admin = bot.prompts().system
    assert (listed(admin), "mrctl tasks create" in admin) == (["gws", "tasks", "pace"], True)

    bot.payload["callerRole"], bot.env["MERCURY_DENIED_CLIS"] = "member", "gws"
    ran = bot.run()
    assert (listed(ran.system), "mrctl" in ran.system) == (["pace"], False)
    reasons = {b["id"]: b["reason"] for b in call_json("inspect", env=bot.environ())["blocks"]}
    assert "may not run gws" in reasons["skill.gws"]
    assert "tasks.create, tasks.list" in reasons["skill.tasks"]
    assert "lacks tasks.create" in reasons["platform.tasks"]


@pytest.mark.parametrize(
    ("folder", "body", "granted", "outcome"),
    [
        ("tasks", TASKS, "tasks.list", "listed"),
        ("recall", "Run `mrctl recall words`.", "", "left out"),
        ("recall", "Run `mrctl recall words`.", "compact", "listed"),
        ("mutes", "`mrctl mute U 1m`, or `mrctl mutes`", "mutes.unmute", "left out"),
        ("roles", "Run `mrctl whoami`.", "", "listed"),
        ("permissions", "`mrctl permissions set member gws`", "permissions.set", "listed"),
        ("gws", MAIL + " Or `date -u`.", "", "left out"),
        ("trips", MAIL + " Or `date -u`.", "trips", "noticed"),
        (None, MAIL, "", "left out"),
        (None, "```\nid=$(gws mail last)\n```", "", "left out"),
        (None, "Read `knowledge/routes.md`. " + MAIL, "", "noticed"),
        (None, "| `gws` | gws is an extension. Run `gws-helper now`. |", "", "listed"),
        (None, "Run `mrctl tts synthesize --text T`.", "", "left out"),
        (None, "Run `python plan.py`, then `mrctl tasks create`.", "", "listed"),
        (None, "Run `mrctl capability rooms book`.", "", "listed"),
    ],
)
def test_a_skill_is_left_out_only_if_it_is_of_no_use(bot, folder, body, granted, outcome):
    home = bot.write_global if folder else bot.write
    home(f"skills/{folder}/SKILL.md" if folder else ".pi/skills/s/SKILL.md", skill("s") + body)
    bot.env |= {"CALLER_PERMISSIONS": granted, "MERCURY_DENIED_CLIS": "gws"}
    assert ("<available_skills>" in bot.prompts().system) == (outcome != "left out")
    codes = [notice.code for notice in bot.snapshot().notices]
    assert codes == (["skill_denied"] if outcome == "noticed" else [])


@pytest.mark.parametrize("role", ["admin", "member", "system"])
def test_only_an_admin_is_told_how_to_change_the_character(bot, role):
    bot.payload["callerRole"] = role
    system = bot.prompts(CALLER_PERMISSIONS="prefs.set").system
    assert ("mrctl prefs set" in system, "mrctl character" in system) == (True, role == "admin")


@pytest.mark.parametrize("for_all", [[], ["pace"]])
def test_the_cached_prefix_is_the_same_whichever_skills_are_left_out(bot, for_all):
    bot.write_global("skills/gws/SKILL.md", skill("gws") + MAIL)
    for name in for_all:
        bot.write(f".pi/skills/{name}/SKILL.md", skill(name))
    admin = list(bot.layers(PROMPT_ORDER="cache").values())
    member = list(bot.layers(PROMPT_ORDER="cache", MERCURY_DENIED_CLIS="gws").values())
    assert shared_start(admin) == shared_start(member)
    assert listed(shared_start(admin).system) == listed(render(member).system) == for_all
    assert listed(render(admin).system) == [*for_all, "gws"]


def test_a_skill_that_is_left_out_is_still_approved(club, bot):
    club.write(f"{GLOBAL}/skills/mutes/SKILL.md", skill("mutes") + "Run `mrctl mute U 1m`.")
    club.command("approve", "--space", "main", code=0)
    club.lend_to(bot)
    layer = bot.layers(CONTEXT_DRIFT="refuse")["skill.mutes"]
    assert (layer.sent, layer.approval) == (False, "approved")
    assert bot.snapshot(CONTEXT_DRIFT="refuse").refusals == []
