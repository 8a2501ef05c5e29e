"""What `verify` does without Docker. The rest is in tests/image."""

import json
import shutil

import pytest

from agent_entry.cli.commands.verify import setup_of
from agent_entry.cli.image.manifest import PACKAGE
from agent_entry.cli.image.safety import check_settings
from agent_entry.cli.project import Project
from tests.support.bot import write
from tests.support.people import call


def test_a_checkout_that_differs_from_the_installation_is_pointed_out(tmp_path):
    options = {"cwd": tmp_path, "env": {"DOCKER_HOST": f"unix://{tmp_path}/none"}, "code": 1}
    shutil.copytree(PACKAGE, tmp_path / "agent_entry")
    assert "pip install" not in call("verify", **options).stderr
    write(tmp_path / "agent_entry/runtime/prompt/wording/platform/moderation.md", "Be patient.")
    said = call("verify", **options).stderr
    assert f"compared with {PACKAGE}, which differs from ./agent_entry" in said


PASSWORDS = "API_SECRET=a-long-password CHAT_API_KEY=another-password"


def setup_with(folder, settings):
    write(folder / ".env", "".join(f"MERCURY_{one}\n" for one in settings.split()))
    return setup_of(Project.open(folder))


@pytest.mark.parametrize(
    ("settings", "problems", "warnings"),
    [
        (PASSWORDS, [], []),
        (f"{PASSWORDS} AGENT_SECRETS=private AGENT_NETWORK=public", [], []),
        ("PORT=8787", [], ["API_SECRET is not set", "CHAT_API_KEY is not set"]),
        (f"{PASSWORDS} AGENT_NETWORK=open", [], ["local network"]),
        ("CHAT_API_KEY=k API_SECRET= AGENT_NETWORK=Open", ["API_SECRET"], ["local network"]),
        ("API_SECRET=s AGENT_NETWORK=open", ["CHAT_API_KEY"], ["local network"]),
        ("CHAT_API_KEY=k AGENT_NETWORK_NAS=10.0.0.2:8787", ["port 8787"], ["10.0.0.2:8787"]),
        ("CHAT_API_KEY=k AGENT_NETWORK_NAS=10.0.0.2:80", [], ["10.0.0.2:80", "API_SECRET"]),
        ("CHAT_API_KEY=k PORT=80", ["port 80"], []),
        (f"{PASSWORDS} AGENT_SECRETS=shared AGENT_SANDBOX=off", [], ["all the", "SANDBOX is off"]),
        (f"{PASSWORDS} AGENT_SECRETS=OPENAI_API_KEY", [], ["read OPENAI_API_KEY"]),
        (f"{PASSWORDS} AGENT_NETWORK=public,private", [], ["reach private"]),
        (f"{PASSWORDS} AGENT_NETWORK=https://example.com", ["not a destination"], []),
    ],
)
def test_a_way_to_become_admin_fails_and_a_loosened_default_is_stated(
    tmp_path, settings, problems, warnings
):
    check = check_settings(setup_with(tmp_path, settings))
    assert check.ok == (not problems)
    for words, said in zip(problems + warnings, check.problems + check.warnings, strict=True):
        assert words in said


def test_members_who_may_grant_roles_fail_and_those_who_may_change_rules_are_stated(club):
    def judged(*permissions):
        profile = {"name": "club", "memberPermissions": ["prompt", *permissions]}
        club.write(".mercury/active-profile.json", json.dumps(profile))
        return check_settings(setup_of(Project.open(club.root)))

    assert judged("roles.list", "prefs.get").ok
    assert "prefs.set" not in str(judged("prefs.get").warnings)
    check = judged("roles.grant", "permissions.set", "prefs.set")
    assert [problem.split()[2] for problem in check.problems] == ["roles.grant", "permissions.set"]
    assert "main" in check.problems[0]
    assert "can change the instructions" in str(check.warnings)


def test_only_a_list_needs_a_kernel_that_can_enforce_one(tmp_path):
    values = ("", "open", "OFF", "public", "example.com")
    setups = (setup_with(tmp_path, f"AGENT_NETWORK={value}") for value in values)
    assert [one.lists_destinations for one in setups] == [False, False, False, True, True]
