import json
import re

import pytest

from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.pi import keys
from agent_entry.runtime.pi.environment import exposed, split_environment, time_zone
from agent_entry.runtime.pi.launch import ShellWrapper
from agent_entry.runtime.prompt.conversation import local_zone
from agent_entry.runtime.sandbox import landlock
from agent_entry.runtime.sandbox.choose import Sandbox
from agent_entry.runtime.settings import Settings

pytestmark = pytest.mark.program

HOST = {"API_SECRET", "MERCURY_API_SECRET", "API_SOCKET", "CALLER_TOKEN", "CONSOLE_INTERNAL_SECRET"}
HOST |= {"AZURE_SPEECH_KEY"}
KEYS = {"OPENAI_API_KEY", "MERCURY_GROQ_API_KEY", "AWS_SECRET_ACCESS_KEY", "GATEWAY"}
KEYS |= {"GITHUB_COPILOT_OAUTH_TOKEN"}
OURS = {"IO_DIR", "MERCURY_TRACE_DIR", "HISTORY_SPEAKERS", "MERCURY_EXT_SYSTEM_PROMPT"}
OTHERS = {"BRAVE_API_KEY", "SPACE_ID", "TEAM"}
PROVIDERS = {"a": {"apiKey": "$GATEWAY", "headers": {"x-team": "$TEAM", "x-key": "$SPACE_ID"}}}


@pytest.mark.parametrize(
    ("mode", "passed", "for_tools"),
    [
        ("", (), set()),
        ("", ("OPENAI_API_KEY", "MODEL_PROVIDERS"), {"OPENAI_API_KEY"}),
        ("Private", ("API_SECRET", "CONSOLE_INTERNAL_SECRET"), set()),
        ("shared", (), KEYS),
        ("shared", ("AZURE_SPEECH_KEY",), KEYS | {"AZURE_SPEECH_KEY"}),
        ("GATEWAY, GROQ_API_KEY", (), {"GATEWAY", "MERCURY_GROQ_API_KEY"}),
        ("MERCURY_AZURE_SPEECH_KEY", (), {"AZURE_SPEECH_KEY"}),
    ],
)
def test_who_gets_what(mode, passed, for_tools):
    environ = dict.fromkeys(HOST | KEYS | OURS | OTHERS, "x")
    environ |= {"AGENT_SECRETS": mode, "MODEL_PROVIDERS": json.dumps(PROVIDERS)}
    handout = split_environment(EarlySettings(environ), passed, {})
    assert set(handout.environment) == for_tools | OTHERS | {"AGENT_SECRETS"}
    assert set(handout.keys) == KEYS - for_tools


@pytest.mark.parametrize("value", ["privat", "true", "sk-dummy-key", "OPENAI_API_KEY,API_SECRET"])
def test_a_word_that_names_no_key_is_an_error_and_is_not_quoted(value):
    with pytest.raises(SettingError, match="AGENT_SECRETS") as raised:
        EarlySettings({"AGENT_SECRETS": value}).check()
    assert "sk-dummy" not in str(raised.value)


def test_a_proxy_does_not_come_between_tools_and_the_relay():
    environ = {"HTTP_PROXY": "http://proxy.invalid", "NO_PROXY": "a"}
    handout = split_environment(EarlySettings(environ), (), {"API_URL": "http://127.0.0.1:1"})
    assert handout.environment["no_proxy"] == handout.environment["NO_PROXY"] == "a,127.0.0.1"


def test_every_credential_that_pi_reads_is_listed(pi):
    source = pi.parent / "node_modules/@earendil-works/pi-ai/dist/env-api-keys.js"
    read = set(re.findall(r'"([A-Z_]+_(?:KEY|TOKEN)(?:_BEDROCK)?)"', source.read_text()))
    assert len(read) > 30
    assert read <= keys.CREDENTIALS


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *(("plain", "plain"), ("$A", "1"), ("x${A}y $A", "x1y 1"), ("!cmd $A", "<cmd $A>")),
        *(("$$A", "$A"), ("$!x", "!x"), ("a$", "a$"), ("$1${-$A}", "$1${-$A}"), ("$B", "$A")),
    ],
)
def test_a_key_is_read_as_pi_would_read_it(written, meant):
    providers = {"a": {"apiKey": written}}
    variables = keys.take_out(providers, {"A": "1", "B": "$A"}, lambda command: f"<{command}>")
    assert variables == {providers["a"]["apiKey"].removeprefix("$"): meant}


def test_an_unset_variable_and_a_malformed_key_are_left_for_pi_to_report():
    providers = {"a": {"apiKey": "dummy-$UNSET"}, "b": {"apiKey": 7, "headers": []}}
    assert keys.take_out(providers, {}, str) == {}
    assert providers == {"a": {"apiKey": "$UNSET"}, "b": {"apiKey": 7, "headers": []}}


@pytest.mark.parametrize(
    ("given", "provider", "named"),
    [
        ({"AWS_PROFILE": "x"}, "anthropic", "AWS_PROFILE"),
        ({}, "google-vertex", "google-vertex"),
        ({"AWS_BEARER_TOKEN_BEDROCK": "x"}, "amazon-bedrock", None),
        ({"AWS_PROFILE": "x", "AGENT_SECRETS": "shared"}, "amazon-bedrock", None),
    ],
)
def test_credentials_that_cannot_be_withheld_get_a_notice(given, provider, named):
    environ = {"AGENT_SECRETS": "private"} | given
    notices = exposed(EarlySettings(environ), [provider])
    assert [named in str(notice) for notice in notices] == ([True] if named else [])


def test_only_node_without_landlock_gets_a_notice(monkeypatch, bun, pi_on_node):
    def codes(abi, pi):
        monkeypatch.setattr(landlock, "abi", lambda: abi)
        return [one.code for one in ShellWrapper(EarlySettings({}), Sandbox(), pi, {}).notices]

    assert codes(0, pi_on_node) == ["secrets_unconfined"]
    assert codes(0, bun) == codes(2, pi_on_node) == []


@pytest.mark.parametrize(
    ("given", "zone"),
    [
        ({"DEFAULT_TIMEZONE": "Asia/Tokyo"}, "Asia/Tokyo"),
        ({"DEFAULT_TIMEZONE": "Asia/Tokyo", "MERCURY_TZ": "Asia/Calcutta"}, "Asia/Calcutta"),
        ({"DEFAULT_TIMEZONE": "UTC+3"}, "UTC"),
        ({"TZ": "CET-1CEST", "DEFAULT_TIMEZONE": "Asia/Tokyo"}, "UTC"),
        ({"TZ": ":Etc/GMT+5"}, "Etc/GMT+5"),
        ({"TZ": "leapseconds"}, "UTC"),
        ({}, "UTC"),
    ],
)
def test_tools_get_the_prompts_zone(given, zone):
    assert time_zone(EarlySettings(given))["TZ"] == zone
    assert str(local_zone(Settings.load(given))[0]) == zone


def test_the_variable_that_we_name_for_a_provider_is_the_one_that_pi_reads(pi):
    source = pi.parent / "node_modules/@earendil-works/pi-ai/dist/env-api-keys.js"
    pairs = re.findall(r'^ +"?([a-z-]+)"?: (\[?"[A-Z_]+(?:KEY|TOKEN)".*)', source.read_text(), re.M)
    assert len(pairs) > 30
    assert [name for name, read in pairs if f'"{keys.key_variable(name)}"' not in read] == []
    assert keys.key_variable("local") is None


def test_a_denied_programs_variables_are_withheld_but_pi_keeps_its_key():
    withheld = {
        "GWS_CREDENTIALS",
        "MERCURY_GWS_ID",
        "YT_DLP_COOKIES",
        "OPENAI_API_KEY",
        "AWS_REGION",
    }
    kept = {"GWSX_TOKEN", "MY_GWS_NOTE", "SPACE_ID"}
    environ = dict.fromkeys(withheld | kept, "x") | {
        "DENIED_CLIS": "gws, yt-dlp, openai, aws, space"
    }
    handout = split_environment(EarlySettings(environ), withheld, {})
    assert (set(handout.environment), set(handout.keys)) == (
        kept | {"DENIED_CLIS"},
        {"OPENAI_API_KEY", "AWS_REGION"},
    )
