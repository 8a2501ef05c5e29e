"""`agent-entry demo`: one message through the real entrypoint and real pi."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from agent_entry.commands.trial_options import chosen_leg
from agent_entry.errors import EntryError, UsageError
from agent_entry.pi.install import ensure_pi
from agent_entry.project import Project, example
from agent_entry.scripted import ScriptedModel, Step, in_order
from agent_entry.settings import Leg
from agent_entry.trace.read import parse_trace
from agent_entry.trial.demo import rehearse
from agent_entry.trial.local import machine_variables, users_variables
from agent_entry.views.output import add_json_flag, one_line, print_json
from agent_entry.views.terminal.progress import progress
from agent_entry.views.terminal.screen import Screen
from agent_entry.views.terminal.tour import Tour, draw_tour
from agent_entry.views.trace_json import trace_json

EXAMPLE = "agent-entry demo --keep club"

_SCRIPTED = Leg(provider="scripted", model="scripted-model")
_NO_SANDBOX = (
    "No sandbox works on this machine, so the agent runs unconfined. "
    "In production it needs bubblewrap or Landlock."
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("message", nargs="?", metavar="MESSAGE", help="with --model: what to ask")
    parser.add_argument(
        "--model", metavar="PROVIDER/ID", help="ask a real model, with the key in your environment"
    )
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="leave the project and its trace in this folder"
    )
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    leg = chosen_leg(arguments.model) or _SCRIPTED
    if arguments.model is None and arguments.message is not None:
        raise UsageError(
            "The scripted model can answer only the demo's own message. "
            "Add --model PROVIDER/ID to ask a real one."
        )
    message = arguments.message or example.MESSAGE
    name = f"mercury-{int(time.time() * 1000)}-1"
    variables = {"PI_BIN": str(ensure_pi(environ)), "CONTAINER_NAME": name}
    variables |= machine_variables(environ)
    if variables["AGENT_SANDBOX"] == "off":
        print(_NO_SANDBOX, file=sys.stderr)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="agent-entry-")))
        project = example.create(arguments.keep or scratch / "club")
        if arguments.model:
            variables = users_variables(environ) | variables
            stack.enter_context(progress(lambda: f"waiting for {one_line(str(leg))}"))
        else:
            model = stack.enter_context(_scripted_model())
            variables["MODEL_PROVIDERS"] = json.dumps(model.providers())
        result = _answer(project, message, leg, variables, scratch / "io")
        trace_file = project.traces_dir / f"{name}.jsonl"
        trace = parse_trace(trace_file.read_bytes() if trace_file.exists() else b"")
        loop = None if arguments.model or arguments.json else rehearse(scratch / "rehearsal")
    if arguments.json:
        about = {"scripted": not arguments.model, "kept": arguments.keep and str(project.root)}
        print_json(about | {"message": message, **result, "trace": trace_json(name, trace)})
    else:
        tour = Tour(
            message, result, trace, arguments.model, arguments.keep, _off_the_path(environ), loop
        )
        draw_tour(Screen(environ), tour)
    return 0 if result["ok"] else 1


def _scripted_model() -> ScriptedModel:
    opens = Step(tools=[("read", {"path": example.FILE_TO_READ})])
    return ScriptedModel(in_order(opens, Step(example.REPLY)))


def _off_the_path(environ: Mapping[str, str]) -> Path | None:
    """This program's folder, if a shell would not find the program, as after `make demo`."""
    program = Path(sys.argv[0])
    if program.name != "agent-entry":  # As with `python -m agent_entry`.
        program = Path(sys.executable).with_name("agent-entry")
    found = shutil.which("agent-entry", path=environ.get("PATH", os.defpath))
    return (
        None if found and Path(found).resolve() == program.resolve() else program.absolute().parent
    )


def _answer(
    project: Project, message: str, leg: Leg, variables: dict[str, str], io: Path
) -> dict[str, Any]:
    """Do what the host does, with folders in place of a container's mounts."""
    launch = project.launch(example.SPACE, caller=example.CALLER, message=message, model=leg)
    io.mkdir()
    project.traces_dir.mkdir(mode=0o700, exist_ok=True)
    payload = launch.payload | {"spaceWorkspace": str(project.workspace(example.SPACE))}
    (io / "input.json").write_text(json.dumps(payload))
    places = {
        "IO_DIR": str(io),
        "PI_CODING_AGENT_DIR": str(project.global_dir),
        "TRACE_DIR": str(project.traces_dir),
        "TRACE_RUNS": "true",
    }
    done = subprocess.run(
        [sys.executable, "-m", "agent_entry", "run"],
        cwd=io,  # Where no file of the user's can stand in for a module.
        env=launch.environ | variables | places,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    try:
        return dict(json.loads((io / "result.json").read_bytes()))
    except FileNotFoundError:
        raise EntryError(
            f"The entrypoint ended with status {done.returncode} and no result. "
            f"Reinstall agent-entry. It said: {done.stderr.strip()[-500:]}"
        ) from None
