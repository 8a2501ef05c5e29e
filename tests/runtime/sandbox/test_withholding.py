"""What tools can learn of the secrets, through real pi under each sandbox. All are dummies."""

import json
import socket

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.sandbox import landlock
from tests.support.bot import FIRST, OPUS, bash, by_model
from tests.support.host_api import StandInHost, sample
from tests.support.people import call_json

SECRETS = {
    "API_SECRET": "dummy-host-secret",
    "ANTHROPIC_API_KEY": "dummy-anthropic-key",
    "GROQ_API_KEY": "dummy-extension-key",
    "GATEWAY": "dummy-named-key",
}
HEADER, PRINTED = "dummy-header-value", "dummy-printed-key"
# The environment and command line of the shell and of pi, and every file that the run has made.
SEARCH = (
    "{ env; cat /proc/$PPID/environ /proc/$PPID/cmdline /proc/$$/cmdline; "
    'find "$PI_CODING_AGENT_DIR/.." "$(dirname "$PI_SESSION_FILE")/.." -type f -exec cat {} +; '
    "} 2>/dev/null | grep -ao 'dummy-[a-z][a-z-]*' | sort -u"
)
OPEN_MEMORY = "exec 9< /proc/$PPID/mem && echo opened"

needs_landlock = pytest.mark.skipif(
    landlock.abi() < landlock.SIGNAL_ABI, reason="this kernel's Landlock cannot confine signals"
)


def together(*calls):
    return Step(tools=[("bash", {"command": c}) if isinstance(c, str) else c for c in calls])


def gateways(model):
    """Anthropic's key comes from its variable, the other's from one that MODEL_PROVIDERS names."""
    providers = model.providers("first")
    del providers["anthropic"]["apiKey"]
    providers["scripted"]["apiKey"] = "${GATEWAY}"
    providers["scripted"]["models"][0]["headers"] = {"x-gateway-token": HEADER}
    return providers


@pytest.mark.parametrize(
    ("mode", "role", "found"),
    [
        ("shared", "admin", {*SECRETS} - {"API_SECRET"}),
        (None, "admin", {"GROQ_API_KEY"}),
    ],
)
def test_tools_find_only_the_secrets_that_are_theirs(confined, mode, role, found):
    confined.payload |= {"callerRole": role, "extraEnv": {"GROQ_API_KEY": SECRETS["GROQ_API_KEY"]}}
    own_environment = ("read", {"path": "/proc/self/environ"})
    script = by_model(
        first=[together(SEARCH, own_environment, "mrctl whoami"), Step("", status=400)],
        others=[Step("Fine.")],
    )
    routes = {"GET /api/whoami": sample("whoami-member")}
    with ScriptedModel(script) as model, StandInHost(routes) as host:
        process = confined.start(
            model,
            **SECRETS,
            AGENT_SECRETS=mode,
            API_URL=host.url,
            CALLER_ID="api:alice",
            SPACE_ID="main",
            MODEL_CHAIN=[FIRST, OPUS],
            MODEL_PROVIDERS=gateways(model),
        )
        ran = confined.finish(process, model)
    assert ran.reply == "Fine."
    searched, read, asked = ran.tool_results
    assert set(searched.split()) == {SECRETS[name] for name in found}
    assert {name for name, value in SECRETS.items() if value in read} == found
    assert HEADER not in read
    assert '"role": "member"' in asked
    assert {request.headers["authorization"] for request in host.requests} == {
        "Bearer dummy-host-secret"
    }
    first, after_failover = ran.requests[0].headers, ran.requests[-1].headers
    assert (first["authorization"], first["x-gateway-token"]) == ("Bearer dummy-named-key", HEADER)
    assert after_failover["x-api-key"] == "dummy-anthropic-key"


@needs_landlock
@pytest.mark.program
def test_commands_can_neither_read_nor_signal_nor_redirect_pi(confined):
    refused = (
        OPEN_MEMORY,
        "cat /proc/$PPID/environ",
        "kill -0 $PPID",
        *(f'echo > "$PI_CODING_AGENT_DIR/{name}"' for name in ("models.json", "auth.json")),
        *(
            f'echo > "$PI_CODING_AGENT_DIR/{name}"'
            for name in ("settings.json", "bin/new", "../new")
        ),
    )
    as_ever = (
        "mkdir a b && touch a/f && ln a/f b/f && { sleep 9 & kill $!; } && yes | head -1",
        'echo "$NODE_OPTIONS$GUARD_SPARED"',
    )
    steps = together(*refused, *as_ever, ("read", {"path": "/proc/self/mem"})), Step("Fine.")
    ran = confined.run(*steps, AGENT_SECRETS="private", NODE_OPTIONS="--no-warnings")
    results = dict(zip(refused, ran.tool_results, strict=False))
    assert [command for command, out in results.items() if "exited with code" not in out] == []
    assert ran.tool_results[-3:-1] == ["y\n", "--no-warnings\n"]
    assert "EIO" in ran.tool_results[-1]


@pytest.fixture
def open_inspector(bot, pi_on_node):
    """A command that signals pi to open Node's inspector, and prints whether it did."""
    bot.env["PI_BIN"] = pi_on_node
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    bot.env["NODE_OPTIONS"] = f"--inspect-port={port}"
    listening = f"grep -q ':{port:04X} 00000000:0000 0A' /proc/net/tcp"
    wait = f"for _ in $(seq 10); do sleep 0.1; {listening} && echo opened && break; done"
    return f"kill -USR1 $PPID && echo sent; {wait}; true"


@pytest.mark.program
def test_without_a_sandbox_pi_is_still_closed_and_a_rewritten_setting_ends_the_run(
    bot, open_inspector
):
    rewrite = bash('echo { } > "$PI_CODING_AGENT_DIR/auth.json"')
    calls = together(OPEN_MEMORY, open_inspector, f"cat {bot.io}/*")
    ran = bot.run(calls, rewrite, Step("Fine."), AGENT_SANDBOX="off")
    memory, inspector, read = ran.tool_results
    assert ("denied" in memory, "not permitted" in inspector) == (True, True)
    assert ("Alice" in read, "Alice" in (bot.io / "input.json").read_text()) == (False, True)
    assert '"spaceId": "main"' in read  # For a companion that is late.
    assert "damaged pi's settings" in ran.error


def test_a_printed_key_reaches_a_subagent_and_is_masked_in_the_reply(confined):
    confined.write_global("agents/worker.md", "---\nname: worker\ndescription: d\n---\n")
    command = f'!echo >> {confined.workspace}/runs; echo "$VAULT_TOKEN" | sed s/vault/printed/'
    steps = (
        Step(tools=[("subagent", {"agent": "worker", "task": "Look"})]),
        bash(SEARCH + "; echo searched"),
        Step("Nothing."),
        Step(f"It is {PRINTED}."),
    )
    with ScriptedModel(in_order(*steps)) as model:
        providers = model.providers()
        providers["anthropic"]["apiKey"] = command
        env = {"MODEL_PROVIDERS": providers, "VAULT_TOKEN": "dummy-vault-key"}
        process = confined.start(model, **env, AGENT_SECRETS="private", TRACE_RUNS="on")
        ran = confined.finish(process, model)
    assert ran.reply == "It is [redacted]."
    assert [request.headers["x-api-key"] for request in ran.requests] == [PRINTED] * 4
    assert ran.requests[2].tool_results == ["searched\n"]
    assert (confined.workspace / "runs").read_text() == "\n"
    trace = (confined.io / "trace.jsonl").read_text()
    assert PRINTED not in trace
    assert json.loads(trace.splitlines()[0])["secrets"].startswith("private: tools use the relay")


def test_a_key_command_that_fails_is_named_as_the_cause(bot):
    with ScriptedModel(in_order(Step("Fine."))) as model:
        providers = model.providers()
        providers["anthropic"]["apiKey"] = "!echo dummy-half-a-key; exit 1"
        ran = bot.run_against(model, MODEL_PROVIDERS=providers)
    assert (bool(ran.error), ran.requests) == (True, [])
    assert "A !command in MODEL_PROVIDERS failed" in ran.notices


@pytest.mark.parametrize(
    ("provider", "given", "signed"),
    [
        ("anthropic", {"ANTHROPIC_AUTH_TOKEN": "dummy-bearer"}, "Bearer dummy-bearer"),
        (
            "amazon-bedrock",
            {"AWS_ACCESS_KEY_ID": "dummy-id", "AWS_SECRET_ACCESS_KEY": "dummy-key"},
            "AWS4-HMAC-SHA256 Credential=dummy-id/",
        ),
    ],
)
def test_a_withheld_credential_that_is_no_plain_key_works_too(bot, provider, given, signed):
    bot.env |= {"AWS_REGION": "us-east-1", "AWS_BEDROCK_FORCE_HTTP1": 1}
    bot.env |= {"AWS_EC2_METADATA_DISABLED": "true", "AGENT_SECRETS": "private"}
    with ScriptedModel(lambda _request: Step("No", status=400)) as model:
        address = model.providers()["anthropic"]["baseUrl"]
        bot.env["MODEL_PROVIDERS"] = {provider: {"baseUrl": address, "models": [{"id": "m"}]}}
        ran = bot.run_against(model, MODEL_CHAIN=[{"provider": provider, "model": "m"}], **given)
    assert ran.requests[0].headers["authorization"].startswith(signed)


def test_inspect_says_what_is_in_force_and_runs_no_command(bot):
    bot.write_input()
    with ScriptedModel(in_order(Step("Fine."))) as model:
        providers = model.providers()
        providers["anthropic"] |= {"apiKey": f"!touch {bot.root}/ran", "headers": {"x-key": HEADER}}
        env = bot.environ(MODEL_PROVIDERS=providers, AGENT_SECRETS="private", AWS_PROFILE="work")
        report = call_json("inspect", env=env)
    assert report["run"]["secrets"].startswith("private: tools use the relay")
    assert "tool.bash" in [layer["id"] for layer in report["blocks"]]
    assert any("AWS_PROFILE" in notice for notice in report["notices"])
    assert not (bot.root / "ran").exists()
