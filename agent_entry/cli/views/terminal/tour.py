"""What `demo` shows."""

import shlex
from pathlib import Path
from typing import Any, NamedTuple

from agent_entry.cli.commands.common.layer_table import draw_layers
from agent_entry.cli.commands.common.screen import Screen, cell, lines, text
from agent_entry.cli.commands.traces import timeline
from agent_entry.cli.commands.traces.timeline import draw_steps
from agent_entry.cli.traces.read import Trace
from agent_entry.cli.trials import demo
from agent_entry.cli.trials.demo import Rehearsal
from agent_entry.cli.trials.suite import CaseResult
from agent_entry.cli.views.outcomes import score

_NEXT = {
    "inspect": "every layer, and why it is in or out",
    "inspect --grep route": "who says it, and where to change it",
    "traces show --html run.html": "this run as a page",
    "check": "what will go wrong",
}


class Tour(NamedTuple):
    message: str
    result: dict[str, Any]
    trace: Trace
    real_model: str | None
    kept: Path | None
    add_to_path: Path | None
    loop: Rehearsal | None = None


def draw_tour(screen: Screen, tour: Tour) -> None:
    run = tour.trace.run
    model = tour.real_model or "scripted, not an AI"
    screen.say(("One message to the bot of a made-up running club", "bold"))
    screen.say((f"The entrypoint and pi are real. The model is {model}.", "dim"))
    screen.line()
    screen.hanging(
        text("  ") + cell(run.caller_name or "caller", 12, "cyan"), lines(tour.message.split("\n"))
    )
    if tour.result["ok"]:
        lead, said = cell(run.bot.capitalize(), 12, "green"), tour.result["reply"]
    else:
        lead, said = cell("error", 12, "red"), tour.result["error"]
    screen.hanging(text("  ") + lead, lines(said.split("\n")))
    if tour.trace.context.layers:
        screen.heading("What the model received", "tools, system prompt, user prompt")
        draw_layers(screen, tour.trace.context.layers, brief=True)
    screen.heading("What happened", f"from the trace; sandbox {run.sandbox or 'unknown'}")
    draw_steps(screen, timeline.steps(tour.trace), brief=True)
    screen.notices(tour.trace.report().notices)
    if tour.loop:
        _draw_loop(screen, tour.loop)
    _draw_next(screen, tour.kept, tour.add_to_path)


def _draw_loop(screen: Screen, loop: Rehearsal) -> None:
    search = loop.blame.search
    screen.heading("From a bad reply to a green test", "the scripted model, without pi")
    causes = " and ".join(layer.id for layer in loop.blame.causes)
    steps = {
        "ask": f"The start moved to {demo.NEW_TIME}, but the bot says: {loop.reply}",
        "blame": f"With {causes}, {search.present} replies say so. Without, {search.absent}.",
        "test": f"A case that expects {demo.NEW_TIME} {_result(loop.before)}.",
        "fix": f"With {demo.FILE} corrected, it {_result(loop.after)}.",
    }
    screen.pairs(steps)


def _result(outcome: CaseResult) -> str:
    return f"{outcome.status}: {score(outcome)}"


def _draw_next(screen: Screen, kept: Path | None, add_to_path: Path | None) -> None:
    screen.heading("Try next")
    start = f"cd {shlex.quote(str(kept))}" if kept else "agent-entry demo --keep club && cd club"
    # Never wrapped, so that they can be pasted.
    if add_to_path:
        screen.line(text(f'  export PATH={shlex.quote(str(add_to_path))}:"$PATH"'))
    screen.line(text(f"  {start}"))
    for command, purpose in _NEXT.items():
        screen.line(text(f"  agent-entry {command:<28}", (f"# {purpose}", "dim")))
