"""`agent-entry demo`: one message through the real entrypoint and real pi."""

import os
import shlex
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

from pydantic import Field

from agent_entry.cli.commands.common.console import add_json_flag
from agent_entry.cli.commands.common.layer_table import draw_layers
from agent_entry.cli.commands.common.report import CommandReport, NotInJson, print_report
from agent_entry.cli.commands.common.screen import Screen, cell, lines, progress, text
from agent_entry.cli.commands.test.report import CaseReport
from agent_entry.cli.commands.traces import timeline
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
from agent_entry.cli.trials.demo import FILE, NEW_TIME, Rehearsal, rehearse
from agent_entry.cli.trials.sampler import machine_variables, open_sampler, users_variables
from agent_entry.cli.trials.spec import trial_spec
from agent_entry.cli.trials.suite import CaseResult
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.text import escape_line

EXAMPLE = "agent-entry demo --keep club"

_NO_SANDBOX = (
    "No sandbox works on this machine, so the agent runs unconfined. "
    "In production it needs bubblewrap or Landlock."
)
_NEXT = {
    "inspect": "every layer, and why it is in or out",
    "inspect --grep route": "who says it, and where to change it",
    "traces show --html run.html": "this run as a page",
    "check": "what will go wrong",
}


class DemoReport(CommandReport):
    scripted: bool
    kept: str | None
    message: str
    # These four are as in `result.json`.
    ok: bool
    reply: str | None = Field(exclude_if=lambda reply: reply is None)
    error: str | None = Field(exclude_if=lambda error: error is None)
    usage: dict[str, Any]
    trace: TraceReport
    model: NotInJson[str]
    # The folder that is kept, as the user named it.
    keep: NotInJson[Path | None]
    add_to_path: NotInJson[Path | None]
    rehearsal: NotInJson[Rehearsal | None]

    def draw(self, screen: Screen) -> None:
        run, trace = self.trace.run, self.trace.trace
        screen.say(("One message to the bot of a made-up running club", "bold"))
        screen.say((f"The entrypoint and pi are real. The model is {self.model}.", "dim"))
        screen.line()
        _draw_said(screen, run.caller_name or "caller", "cyan", self.message)
        if self.ok:
            _draw_said(screen, run.bot.capitalize(), "green", self.reply or "")
        else:
            _draw_said(screen, "error", "red", self.error or "")
        if trace.context.layers:
            screen.heading("What the model received", "tools, system prompt, user prompt")
            draw_layers(screen, trace.context.layers, brief=True)
        screen.heading("What happened", f"from the trace; sandbox {run.sandbox or 'unknown'}")
        timeline.draw_steps(screen, timeline.steps(trace), brief=True)
        screen.notices(self.trace.notices)
        if self.rehearsal:
            _draw_rehearsal(screen, self.rehearsal)
        _draw_next(screen, self.keep, self.add_to_path)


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
        trace = parse_trace(read_bytes(project.traces_dir / f"{name}.jsonl"))
        rehearsal = None
        if not (arguments.model or arguments.json):
            rehearsal = rehearse(scratch / "loop", environ_of_run)
    report = DemoReport(
        scripted=not arguments.model,
        kept=str(project.root) if arguments.keep else None,
        message=message,
        ok=sample.ok,
        reply=sample.reply if sample.ok else None,
        error=None if sample.ok else sample.error,
        usage=sample.usage.model_dump(by_alias=True, exclude_unset=True),
        trace=TraceReport.of(name, trace),
        model=arguments.model or "scripted, not an AI",
        keep=arguments.keep,
        add_to_path=_off_the_path(environ),
        rehearsal=rehearsal,
    )
    print_report(report, arguments, environ)
    return 0 if report.ok else 1


def _off_the_path(environ: Mapping[str, str]) -> Path | None:
    """Return this program's folder if it is not on the PATH, as after `make demo`."""
    program = Path(sys.argv[0])
    if program.name != "agent-entry":  # As with `python -m agent_entry`.
        program = Path(sys.executable).with_name("agent-entry")
    found = shutil.which("agent-entry", path=environ.get("PATH", os.defpath))
    return (
        None if found and Path(found).resolve() == program.resolve() else program.absolute().parent
    )


def _traced(project: Project, message: str, name: str, environ: Mapping[str, str]) -> RunSpec:
    """Return a run that leaves its trace in the project, as a real run with the companion does."""
    asked = Variables(message=message, space=example.SPACE, caller=example.CALLER)
    spec = trial_spec(project, asked, users_variables(environ))
    tracing = {"TRACE_RUNS": "true", "TRACE_DIR": str(project.traces_dir), "CONTAINER_NAME": name}
    # A real run's trace names a container's paths, and `replay` relies on that.
    spec = spec.with_overrides(file_sources={}, layer_sources={}, permissions_source="")
    return replace(spec, environ=spec.environ | tracing)


def _draw_said(screen: Screen, who: str, style: str, said: str) -> None:
    screen.hanging(text("  ") + cell(who, 12, style), lines(said.split("\n")))


def _draw_rehearsal(screen: Screen, rehearsal: Rehearsal) -> None:
    search = rehearsal.blame.search
    screen.heading("From a bad reply to a green test", "the scripted model, without pi")
    causes = " and ".join(layer.id for layer in rehearsal.blame.causes)
    steps = {
        "ask": f"The start moved to {NEW_TIME}, but the bot says: {rehearsal.reply}",
        "blame": f"With {causes}, {search.present} replies say so. Without, {search.absent}.",
        "test": f"A case that expects {NEW_TIME} {_verdict(rehearsal.before)}.",
        "fix": f"With {FILE} corrected, it {_verdict(rehearsal.after)}.",
    }
    screen.pairs(steps)


def _verdict(outcome: CaseResult) -> str:
    return f"{outcome.status}: {CaseReport.of(outcome).score()}"


def _draw_next(screen: Screen, kept: Path | None, add_to_path: Path | None) -> None:
    screen.heading("Try next")
    start = f"cd {shlex.quote(str(kept))}" if kept else "agent-entry demo --keep club && cd club"
    # Never wrapped, so that they can be pasted.
    if add_to_path:
        screen.line(text(f'  export PATH={shlex.quote(str(add_to_path))}:"$PATH"'))
    screen.line(text(f"  {start}"))
    for command, purpose in _NEXT.items():
        screen.line(text(f"  agent-entry {command:<28}", (f"# {purpose}", "dim")))
