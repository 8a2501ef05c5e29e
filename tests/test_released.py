"""A program written against an earlier release keeps working."""

import copy
import json
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import anyio
import pytest

from agent_entry.mrctl.commands import COMMANDS
from tests.support.surface import flags, parameters, still_takes

RELEASES = {
    path.stem.removeprefix("released-"): json.loads(path.read_text())
    for path in sorted((Path(__file__).parent / "fixtures").glob("released-*.json"))
}


def each(part):
    return [
        pytest.param(name, entry, id=f"{commit}-{name}")
        for commit, release in RELEASES.items()
        for name, entry in release[part].items()
    ]


@pytest.mark.parametrize(("module", "names"), each("python"))
def test_every_name_is_there_and_takes_its_parameters(module, names):
    found = import_module(module)
    for path, old in names.items():
        name, _, member = path.partition(".")
        value = getattr(found, name)
        if member and member not in getattr(value, "model_fields", ()):
            value = getattr(value, member)
        assert old is None or still_takes(old.split(), parameters(value)), path


def test_a_named_tuple_unpacks_as_in_the_latest_release():
    pinned = [
        (getattr(import_module(module), name), old.split())
        for module, names in RELEASES["cc340dc"]["python"].items()
        for name, old in names.items()
        if old and "." not in name
    ]
    tuples = [(value, old) for value, old in pinned if hasattr(value, "_fields")]
    assert len(tuples) > 30
    for value, old in tuples:
        assert list(value._fields) == [name.rstrip("=") for name in old], value


@pytest.mark.parametrize(
    ("new", "fits"),
    [("a b= c=", True), ("a= b=", True), ("a b", False), ("b= a=", False), ("a b= *c", False)],
)
def test_a_changed_signature_would_be_noticed(new, fits):
    assert still_takes(["a", "b="], new.split()) == fits


@pytest.mark.parametrize(("command", "options"), each("commands"))
def test_every_command_keeps_its_flags(command, options):
    name = command.split()[0]
    today = flags(import_module(f"agent_entry.commands.{name}"), name)
    assert set(options.split()) <= set(today[command])


@pytest.mark.parametrize("commit", RELEASES)
def test_mrctl_keeps_its_commands(commit):
    assert RELEASES[commit]["mrctl"].items() <= {one.name: one.syntax for one in COMMANDS}.items()


def test_an_old_name_gives_the_very_object_and_a_wrong_one_still_fails():
    from agent_entry.ops.project.launch import Launch

    from agent_entry.project.plan import RunPlan

    assert Launch is RunPlan
    with pytest.raises(ModuleNotFoundError):
        import_module("agent_entry.ops.nothing")
    with pytest.raises(ImportError):
        from agent_entry.ops.project import Nothing  # noqa: F401


def test_a_module_that_was_joined_or_became_a_package_gives_the_very_objects():
    from agent_entry.run import relay, reply, retries
    from agent_entry.run.loop.chain import wait_before_retry
    from agent_entry.run.relay.server import Relay

    assert (retries.wait_before_retry, relay.Relay, reply.DONE) == (
        wait_before_retry,
        Relay,
        "Done.",
    )


def test_a_moved_module_still_runs_as_a_program():
    command = [sys.executable, "-m", "agent_entry.ops.verify.manifest"]
    assert subprocess.check_output(command, text=True).startswith("agent-entry.files-sha256=")


def test_a_blocks_layer_is_the_triple_that_it_was(bot):
    from agent_entry.context import layers

    message = bot.blocks()["message"]
    assert message.layer == layers.CHAT == ("user", "chat members", "next run")
    assert copy.deepcopy(message).kind.name == "message"


def test_a_star_import_from_a_module_that_became_a_package_gives_its_names():
    names = {}
    exec("from agent_entry.run.reply import *; from agent_entry.run.relay import *", names)
    assert {"verdict", "DONE", "Relay"} <= names.keys()


def test_a_pi_process_can_hand_another_models_conversation_to_gemini(pi_on_node):
    from agent_entry import pi
    from agent_entry.released.pi_process import PiProcess

    async def plan():
        return await PiProcess(None, None, None)._answer({"type": "turn"}, None)

    messages = [
        {"role": "user", "content": "List the files."},
        {"role": "assistant", "model": "other", "content": [{"type": "toolCall", "id": "1"}]},
        {"role": "toolResult", "toolCallId": "1", "content": []},
    ]
    arguments = json.dumps([messages, "", [], anyio.run(plan), {"id": "gemini-3-pro"}])
    module = Path(pi.__file__).with_name("requests.mjs").as_uri()
    script = f"""import {{ reshape }} from "{module}";
        console.log(reshape(...{arguments}).at(-1).content[0].text);"""
    node = shlex.split(pi_on_node.read_text())[-3]  # The machine may have none of its own.
    said = subprocess.check_output([node, "--input-type=module"], input=script, text=True)
    assert "have already run" in said
