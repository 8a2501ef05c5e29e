"""A trial has the keys and logins that the host would give a run."""

import json
import time

import pytest

from agent_entry.cli.project import Project, environment
from tests.support.project import GLOBAL
from tests.support.trials import author_of

ACCESS, REFRESH = "sk-ant-oat01-access", "sk-ant-ort01-refresh"
TOKEN, KEY = "ANTHROPIC_OAUTH_TOKEN", "ANTHROPIC_API_KEY"


def login(seconds):
    expires = round((time.time() + seconds) * 1e3)
    return {"type": "oauth", "access": ACCESS, "refresh": REFRESH, "expires": expires}


def given(club, shell=(), **settings):
    club.write(".env", "".join(f"MERCURY_{k}={v}\n" for k, v in settings.items()))
    passed, notices = environment.credentials(Project.open(club.root), dict(shell))
    passed = {name: value for name, value in (dict(shell) | passed).items() if value}
    return passed, [f"{provider}: {notice}" for provider, notice in notices]


def test_after_a_login_a_trial_sends_the_access_token_and_leaves_the_file(club, pi):
    with author_of(club, pi) as author:
        author.configure(ANTHROPIC_API_KEY="")
        club.write(f"{GLOBAL}/auth.json", json.dumps({"anthropic": login(3600)}))
        before = club.files()
        author.run("ask", "Hi")
        assert author.requests[0].headers["authorization"] == f"Bearer {ACCESS}"
        assert club.files() == before


@pytest.mark.parametrize("seconds", [3600, -1])
@pytest.mark.parametrize("place", ["auth.json", ".env", "shell"])
def test_only_a_valid_access_token_is_taken_from_a_login(club, place, seconds):
    variable = {TOKEN: json.dumps(login(seconds))}
    if place == "auth.json":
        club.write(f"{GLOBAL}/auth.json", json.dumps({"anthropic": login(seconds)}))
    passed, notices = given(
        club, variable if place == "shell" else {}, **variable if place == ".env" else {}
    )
    assert passed == ({TOKEN: ACCESS} if seconds > 0 else {})
    assert ["has expired" in notice for notice in notices] == [True] * (seconds < 0)


def test_a_key_or_a_bare_token_comes_before_a_login(club):
    logins = dict.fromkeys(("anthropic", "github-copilot"), login(3600))
    club.write(f"{GLOBAL}/auth.json", json.dumps(logins))
    for own in ({KEY: "k"}, {TOKEN: "t"}):
        expected = own | {"COPILOT_GITHUB_TOKEN": ACCESS}, []
        assert given(club, **own) == given(club, own) == expected


@pytest.mark.parametrize(
    "text", ["", "{", "[]", '{"anthropic": 1}', '{"anthropic": {"type": "api_key"}}']
)
def test_a_file_without_a_login_gives_none(club, text):
    club.write(f"{GLOBAL}/auth.json", text)
    assert given(club) == ({}, [])


def test_claimed_mode_drops_the_keys_that_the_host_drops_and_says_so(club):
    providers = json.dumps({"gateway": {"apiKey": "$GATEWAY_KEY"}})
    keys = {KEY: "a", "TOGETHER_API_KEY": "b", "GATEWAY_KEY": "c"}
    settings = keys | {
        "MODEL_PROVIDERS": providers,
        "MODEL_CHAIN": '[{"provider":"together","model":"m"}]',
    }
    assert given(club, **settings) == (settings, [])
    passed, notices = given(club, **settings, CONTAINER_ENV_PASSTHROUGH="claimed")
    assert passed == {KEY: "a", "GATEWAY_KEY": "c"}
    assert [notice.split(" is dropped")[0] for notice in notices] == [
        "together: .env: MERCURY_TOGETHER_API_KEY"
    ]
    club.remove_companion()
    assert given(club, **settings, CONTAINER_ENV_PASSTHROUGH="claimed")[0] == {KEY: "a"}
