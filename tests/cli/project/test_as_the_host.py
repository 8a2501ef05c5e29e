"""Settings and extensions that the host reads in a way of its own."""

import json
import shutil

import pytest

from agent_entry.cli.project import Project, environment
from tests.support.project import GLOBAL, skill


def add_to_yaml(club, text, below=None):
    old = (club.root / "mercury.yaml").read_text()
    club.write("mercury.yaml", old.replace(below, below + text) if below else old + text)


def has_tools(club):
    return club.launch().inputs.settings.chain[0].tools


def test_capabilities_are_read_from_the_yaml_file(club):
    assert has_tools(club)
    add_to_yaml(club, "  capabilities: {tools: false}\n", below="\nmodel:\n")
    assert (has_tools(club), club.findings()) == (False, [])
    club.write(".env", 'MERCURY_MODEL_CAPABILITIES={"tools": true}')
    assert has_tools(club)


@pytest.mark.parametrize("value", ["{tools: true}", '{"tools": "true"}', "[]"])
def test_malformed_capabilities_are_ignored(club, value):
    club.write(".mercury/model-capabilities.yaml", "models: {claude-opus-4-8: {tools: false}}")
    club.write(".env", f"MERCURY_MODEL_CAPABILITIES={value}")
    assert not has_tools(club)
    assert [one["cause"] for one in club.findings()] == [
        "MERCURY_MODEL_CAPABILITIES is malformed, so the host ignores it."
    ]


def test_a_login_is_read_from_the_auth_path(club):
    def token():
        return environment.credentials(Project.open(club.root), {})[0]["ANTHROPIC_OAUTH_TOKEN"]

    for path, access in ((f"{GLOBAL}/auth.json", "usual"), ("keys/login.json", "moved")):
        club.write(path, json.dumps({"anthropic": {"type": "oauth", "access": access}}))
    assert token() == "usual"
    add_to_yaml(club, "runtime: {auth_path: keys/login.json}\n")
    assert token() == "moved"


def test_an_extensions_key_falls_back_to_the_global_scope_and_then_the_yaml_file(club):
    def is_exclusive():
        return club.launch().environ["PERSONA_EXCLUSIVE"] == "true"

    key = "agent-entry.persona_exclusive"
    add_to_yaml(club, "extensions:\n  persona: {exclusive: true}\n")
    assert not is_exclusive()
    add_to_yaml(club, "  agent-entry: {persona_exclusive: true}\n")
    assert is_exclusive()
    club.sql("INSERT INTO space_config VALUES ('@global', ?, 'false', 'test')", (key,))
    assert not is_exclusive()
    club.configure(key, "true")
    assert is_exclusive()


def test_under_claimed_the_cache_lifetime_needs_the_companion(club):
    club.write(".env", "MERCURY_CONTAINER_ENV_PASSTHROUGH=claimed\nMERCURY_PI_CACHE_RETENTION=long")
    assert (club.launch().environ["PI_CACHE_RETENTION"], club.findings()) == ("long", [])
    club.remove_companion()
    assert "PI_CACHE_RETENTION" not in club.launch().environ
    assert any("PI_CACHE_RETENTION is dropped" in one["cause"] for one in club.findings())


@pytest.mark.parametrize("named", ['"MERCURY_GWS_LOGIN"', "LOGIN"])
def test_an_extension_without_its_credential_waits_for_no_restart(club, named):
    code = 'const LOGIN = "MERCURY_GWS_LOGIN";\nm.skill("./skill");\n'
    club.write(".mercury/extensions/gws/skill/SKILL.md", skill("gws"))
    club.write(".mercury/extensions/gws/index.ts", f"{code}// m.connection({{}});")
    assert [one["kind"] for one in club.findings()] == ["restart"]
    connection = f'm.connection({{\n  authType: "oauth2",\n  credentialEnvVar: {named},\n}});'
    club.write(".mercury/extensions/gws/index.ts", code + connection)
    assert club.findings() == []
    club.write(".env", "MERCURY_GWS_LOGIN=x")
    assert [one["kind"] for one in club.findings()] == ["restart"]
    shutil.copytree(club.root / ".mercury/extensions/gws/skill", club.root / GLOBAL / "skills/gws")
    assert club.findings() == []
