import json
import os
import re
import subprocess

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.cli.project import example
from tests.support.bot import PROGRAMS, write
from tests.support.people import at_start_up, call, widest, words

NO_SANDBOX = """
from agent_entry.runtime.sandbox import bwrap, landlock
bwrap.find, landlock.abi = lambda: None, lambda: 0
"""


@pytest.fixture
def env(pi):
    return {"PI_BIN": pi}


def test_the_demo_shows_reply_layers_and_trace_and_leaves_nothing(tmp_path, env):
    shown = call("demo", env=env | {"TMPDIR": tmp_path}, cwd=tmp_path, program=True).stdout
    assert "The model is scripted" in shown
    assert example.REPLY in words(shown)
    assert "episode.bridge-closure" in shown
    assert f"read {example.FILE_TO_READ}" in words(shown)
    assert "With memory and history, 5 of 5 replies say so. Without, 0 of 5." in shown
    assert "failed: 0 of 3. fix With MEMORY.md corrected, it passed: 3 of 3." in words(shown)
    # Only the line with this checkout's path, which is to be pasted, may be wider.
    assert widest(re.sub("export PATH=.*", "", shown)) <= 80
    assert shown.count("\n") <= 60
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("on_the_path", "flags"),
    [(True, ["--keep", "my club"]), (False, [])],
    ids=["installed, kept", "after make demo"],
)
def test_what_it_suggests_next_can_be_pasted(tmp_path, env, on_the_path, flags):
    env["PATH"] = f"{PROGRAMS}:{os.defpath}" if on_the_path else os.defpath
    script = call("demo", *flags, env=env, cwd=tmp_path).stdout.partition("Try next\n")[2]
    assert ("export PATH" in script) != on_the_path
    assert script.count("#") == 4
    # The other case runs these too.
    script = script if on_the_path else re.sub(".*agent-entry (inspect|check).*", "", script)
    pasted = subprocess.run(
        ["sh", "-ec", script], env=env, cwd=tmp_path, input="", capture_output=True, text=True
    )
    assert pasted.returncode == 0, pasted.stderr
    (page,) = tmp_path.glob("*club/run.html")
    assert "Park Loop" in page.read_text()


def test_neither_stray_variables_nor_the_lack_of_a_sandbox_derail_it(
    tmp_path, tmp_path_factory, env
):
    stray = {
        **dict.fromkeys(("CONTAINER_NAME", "MODEL", "MODEL_CHAIN", "MERCURY_MODEL_PROVIDERS"), "?"),
        **dict.fromkeys(("IO_DIR", "TRACE_DIR", "MERCURY_IO_DIR"), tmp_path),
        "CONTAINER_TIMEOUT_MS": "1",
        "NODE_OPTIONS": "--no-such-option",
    }
    no_sandbox = at_start_up(tmp_path_factory.mktemp("site"), NO_SANDBOX)
    done = call("demo", "--json", env=env | stray | no_sandbox)
    found = json.loads(done.stdout)
    assert "No sandbox works on this machine" in done.stderr
    assert found["trace"]["run"]["sandbox"] == "off"
    assert (found["scripted"], found["reply"]) == (True, example.REPLY)
    read = next(event for event in found["trace"]["events"] if event.get("phase") == "end")
    assert "Park Loop" in read["result"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "MERCURY_ANTHROPIC_API_KEY"])
def test_a_named_model_is_asked_with_the_users_key(env, variable):
    with ScriptedModel(in_order(Step("At half past six."))) as model:
        providers = {"anthropic": {"baseUrl": model.providers()["anthropic"]["baseUrl"]}}
        env |= {"MODEL_PROVIDERS": json.dumps(providers), variable: "users-own-key"}
        env |= {"MODEL_CHAIN": "?", "CONTAINER_TIMEOUT_MS": "1"}
        done = call("demo", "--model", "anthropic/claude-opus-4-8", "When?", env=env)
    shown = done.stdout
    assert "waiting for anthropic/claude-opus-4-8" in done.stderr
    assert "At half past six." in shown
    assert "scripted" not in shown
    assert model.requests[0].user.endswith("When?")
    assert model.requests[0].headers["x-api-key"] == "users-own-key"


def test_a_model_that_fails_gives_its_error_and_status_1(env):
    with ScriptedModel(in_order(Step("bad key", status=401))) as model:
        env["MODEL_PROVIDERS"] = json.dumps(model.providers("first"))
        shown = call("demo", "--model", "scripted/first", "When?", env=env, code=1).stdout
    assert "Authentication failed" in shown


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["When?"], 2, "Add --model"),
        (["--model", "opus"], 2, "PROVIDER/ID"),
        (["--keep", "."], 1, "is not empty"),
        (["--keep", "mine.txt"], 1, "is a file"),
    ],
)
def test_bad_input_gets_a_cause_and_a_fix(tmp_path, env, arguments, code, message):
    write(tmp_path / "mine.txt", "Keep me.")
    assert message in call("demo", *arguments, env=env, cwd=tmp_path, code=code).stderr
