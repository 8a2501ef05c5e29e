"""`agent-entry demo`: one message through the real entrypoint and real pi."""

import os
import shutil
import sys
import tempfile
import threading
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from agent_entry.cli.commands.common.console import add_json_flag
from agent_entry.cli.commands.common.screen import Screen, progress
from agent_entry.cli.commands.traces.show import TraceReport
from agent_entry.cli.commands.trial_options import chosen_model
from agent_entry.cli.image.pi.install import ensure_pi
from agent_entry.cli.project import example
from agent_entry.cli.project.config import read_bytes
from agent_entry.cli.project.example import model
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.project.run_vars import Variables
from agent_entry.cli.traces.read import parse_trace
from agent_entry.cli.trials.demo import rehearse
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.sampler import machine_variables, open_sampler, users_variables
from agent_entry.cli.trials.spec import trial_spec
from agent_entry.cli.views.terminal.tour import Tour, draw_tour
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.text import escape_line, print_json

EXAMPLE = "agent-entry demo --keep club"

_NO_SANDBOX = (
    "No sandbox works on this machine, so the agent runs unconfined. "
    "In production it needs bubblewrap or Landlock."
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "message", nargs="?", metavar="MESSAGE", help="your own message (needs --model)"
    )
    parser.add_argument(
        "--model",
        metavar="PROVIDER/ID",
        help="use a real model; its key must be in your environment",
    )
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the example project and its trace in DIR"
    )
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    chosen = chosen_model(arguments.model) or model.MODEL
    if arguments.model is None and arguments.message is not None:
        raise UsageError(
            "The scripted model can answer only the demo's own message. "
            "Add --model PROVIDER/ID to ask a real one."
        )
    message = arguments.message or example.MESSAGE
    if machine_variables(environ)["AGENT_SANDBOX"] == "off":
        print(_NO_SANDBOX, file=sys.stderr)
    if not arguments.model:  # No setting of the user's may derail the script.
        environ_of_run = machine_variables(environ) | {"PI_BIN": str(ensure_pi(environ))}
    else:
        environ_of_run = dict(environ)
    with ExitStack() as stack:
        sampler = stack.enter_context(open_sampler(environ_of_run))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="agent-entry-")))
        project = example.create(arguments.keep or scratch / "club", chosen)
        if arguments.model:
            stack.enter_context(progress(lambda: f"waiting for {escape_line(str(chosen))}"))
        name = f"mercury-{int(time.time() * 1000)}-1"
        spec = _traced(project, message, name, environ_of_run)
        sample = sampler.run(spec, lambda _cost: True, threading.Event())
        result, trace = (
            _result(sample),
            parse_trace(read_bytes(project.traces_dir / f"{name}.jsonl")),
        )
        loop = (
            None
            if arguments.model or arguments.json
            else rehearse(scratch / "loop", environ_of_run)
        )
    if arguments.json:
        about = {"scripted": not arguments.model, "kept": arguments.keep and str(project.root)}
        print_json(
            about | {"message": message, **result, "trace": TraceReport.of(name, trace).dump()}
        )
    else:
        tour = Tour(
            message, result, trace, arguments.model, arguments.keep, _off_the_path(environ), loop
        )
        draw_tour(Screen(environ), tour)
    return 0 if result["ok"] else 1


def _off_the_path(environ: Mapping[str, str]) -> Path | None:
    """Return this program's folder if it is not on the PATH, as after `make demo`."""
    program = Path(sys.argv[0])
    if program.name != "agent-entry":  # As with `python -m agent_entry`.
        program = Path(sys.executable).with_name("agent-entry")
    found = shutil.which("agent-entry", path=environ.get("PATH", os.defpath))
    return (
        None if found and Path(found).resolve() == program.resolve() else program.absolute().parent
    )


def _result(sample: Sample) -> dict[str, Any]:
    """Return the sample in the form of `result.json`."""
    outcome = {"reply": sample.reply} if sample.ok else {"error": sample.error}
    usage = sample.usage.model_dump(by_alias=True, exclude_unset=True)
    return {"ok": sample.ok, **outcome, "usage": usage}


def _traced(project: Project, message: str, name: str, environ: Mapping[str, str]) -> RunSpec:
    """Return a run that leaves its trace in the project, as a real run with the companion does."""
    asked = Variables(message=message, space=example.SPACE, caller=example.CALLER)
    spec = trial_spec(project, asked, users_variables(environ))
    tracing = {"TRACE_RUNS": "true", "TRACE_DIR": str(project.traces_dir), "CONTAINER_NAME": name}
    # A real run's trace names a container's paths, and `replay` relies on that.
    spec = spec.with_overrides(file_sources={}, layer_sources={}, permissions_source="")
    return replace(spec, environ=spec.environ | tracing)
