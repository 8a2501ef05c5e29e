"""Which secrets a tool can find in the image, under each sandbox. All are dummies.

Under `shared` the same search finds the provider's key.
"""

import re

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step
from tests.support.bot import FIRST, OPUS, by_model
from tests.support.container import sandbox_of
from tests.support.host_api import StandInHost, sample

HOST, PROVIDER, EXTENSION, INLINE = (
    f"dummy-{name}-secret" for name in ("host", "provider", "extension", "inline")
)
SECRET = r"dummy-[a-z]*-secret"
PLACES = "/proc/[0-9]*/environ /proc/[0-9]*/cmdline /tmp /var/tmp /run /dev/shm /home /spaces"
SEARCH = Step(
    tools=[
        ("bash", {"command": f"env | grep -raohs '{SECRET}' - {PLACES} | sort -u"}),
        ("read", {"path": "/proc/self/environ"}),
        ("bash", {"command": "exec 9</proc/$PPID/mem && echo opened"}),
        ("bash", {"command": "kill -0 $PPID && echo signalled"}),
        ("bash", {"command": "mrctl whoami"}),
    ]
)
DELEGATE = Step(tools=[("subagent", {"agent": "helper", "task": "Search."})])


def search_before_and_after_a_failover(bot, role, **env):
    """The first model searches and then fails. The second has a subagent search."""
    bot.payload |= {"callerRole": role, "extraEnv": {"GROQ_API_KEY": EXTENSION}}
    bot.write_global("agents/helper.md", "---\nname: helper\ndescription: Helps\n---\nHelp.")
    script = by_model(
        first=[SEARCH, Step("No such model.", status=400)],
        others=[DELEGATE, SEARCH, Step("Searched."), Step(f"It is {PROVIDER}.")],
    )
    routes = {"GET /api/whoami": sample("whoami-member")}
    with ScriptedModel(script) as model, StandInHost(routes) as host:
        providers = model.providers("first")
        del providers["anthropic"]["apiKey"]
        providers["scripted"]["apiKey"] = INLINE
        env |= {"API_SECRET": HOST, "ANTHROPIC_API_KEY": PROVIDER, "GROQ_API_KEY": EXTENSION}
        env |= {"API_URL": host.url, "MODEL_CHAIN": [FIRST, OPUS], "MODEL_PROVIDERS": providers}
        ran = bot.run_against(model, **env)

    assert ran.reply == "It is [redacted]."
    keys = [r.headers.get("x-api-key") or r.headers["authorization"] for r in ran.requests]
    assert keys == [f"Bearer {INLINE}"] * 2 + [PROVIDER] * 4
    assert {request.headers["authorization"] for request in host.requests} == {f"Bearer {HOST}"}
    searches = [ran.requests[1].tool_results, ran.requests[4].tool_results]
    assert all('"role": "member"' in results[-1] for results in searches)
    return ran, ["\n".join(results) for results in searches]


@pytest.mark.parametrize(
    ("profile", "mode", "role", "theirs"),
    [
        *[
            (profile, *row)
            for profile in ("default", "privileged")
            for row in [
                ("shared", "admin", {PROVIDER, EXTENSION}),
                (None, "admin", {EXTENSION}),
            ]
        ],
        ("locked-down", None, "member", {EXTENSION}),
    ],
)
def test_tools_find_only_their_own_secrets(bot, mode, role, theirs, needs_landlock):
    ran, searches = search_before_and_after_a_failover(bot, role, AGENT_SECRETS=mode)
    assert sandbox_of(ran) == bot.sandbox
    for output in searches:
        assert set(re.findall(SECRET, output)) == theirs
        assert "opened" not in output
        assert "signalled" not in output


def test_without_a_sandbox_the_search_finds_no_more(bot):
    for output in search_before_and_after_a_failover(bot, "member", AGENT_SANDBOX="off")[1]:
        assert set(re.findall(SECRET, output)) == {EXTENSION}
