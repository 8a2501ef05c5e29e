"""What a run would send, learnt from real pi without sending it."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import anyio

from agent_entry.context.block import Block, join
from agent_entry.context.snapshot import Inputs, take_snapshot
from agent_entry.errors import EntryError
from agent_entry.machine import Machine
from agent_entry.pi.events import Event
from agent_entry.pi.launch import Launcher
from agent_entry.pi.locate import IMAGE_HOME
from agent_entry.pi.process import PiProcess
from agent_entry.run import failures
from agent_entry.run.briefing import Briefing
from agent_entry.run.deadline import Deadline
from agent_entry.run.report import header
from agent_entry.sandbox.choose import Sandbox, choose_sandbox
from agent_entry.sandbox.processes import Processes

_PI_SECONDS = 60


@dataclass(frozen=True)
class Preview:
    run: dict[str, Any]
    blocks: list[Block]
    notices: list[str]

    def report(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "system": join(self.blocks, "system"),
            "user": join(self.blocks, "user"),
            "notices": self.notices,
            "blocks": [block.record() for block in self.blocks],
        }


def preview(
    inputs: Inputs, environ: Mapping[str, str], deadline: Deadline, *, here: bool
) -> Preview:
    """With `here`, of a run in this very environment; otherwise of one in the image."""
    snapshot = take_snapshot(inputs, datetime.now(UTC), deadline.seconds_left)
    briefing = Briefing(snapshot, inputs.settings.chain[0])
    notices = [f"The run would be refused: {reason}" for reason in snapshot.refusals]
    notices += snapshot.notices
    with tempfile.TemporaryDirectory(prefix="agent-entry-") as folder:
        scratch = Path(folder)
        # A space that has had no message yet has no folder, and pi needs one.
        workspace = inputs.workspace.root if here else scratch
        # No tool runs, so nothing needs confining.
        launcher = Launcher(
            Machine.read(environ), environ, workspace, scratch, Processes(Sandbox())
        )
        machine = inputs.settings.machine
        sandbox = _sandbox_kind(machine, workspace, scratch, notices) if here else machine.sandbox
        anyio.run(_dry_run, launcher, briefing)
    if not here:
        _as_in_image(briefing, launcher, inputs.workspace.shown)
    run = header(inputs, "preview", sandbox, launcher.program)
    return Preview(run, briefing.blocks, notices + briefing.notices)


def _sandbox_kind(machine: Machine, workspace: Path, scratch: Path, notices: list[str]) -> str:
    try:
        sandbox = choose_sandbox(machine, workspace, scratch)
    except EntryError as error:
        notices.append(f"The run would be refused: {error}")
        return "unavailable"
    notices += sandbox.notices
    return sandbox.kind


async def _dry_run(launcher: Launcher, briefing: Briefing) -> None:
    async def answer(question: Event) -> Any:
        if question["type"] != "request":
            return briefing.answer(question, capture=True)
        briefing.captured(question["payload"])
        scope.cancel()
        return await anyio.sleep_forever()  # pi sends nothing until we answer.

    # pi builds a request only if it has a key, but any key will do.
    started = launcher.start(briefing.options(api_key="dry-run"))
    pi = PiProcess(launcher.processes, lambda _event: None, answer)
    with anyio.move_on_after(_PI_SECONDS) as scope:
        try:
            await pi.run(started, "(dry run)")
        except* EntryError as errors:
            briefing.notices.append(f"The run would be refused: {errors.exceptions[0]}")
    if not briefing.pi_text.preamble:
        failure = failures.exit_failure(
            briefing.leg, pi.exit_code, pi.stderr.decode(errors="replace")
        )
        briefing.notices.append(
            f"pi's own text and the tools are missing from this report. "
            f"{failure.kind.value}: {briefing.leg}."
        )


def _as_in_image(briefing: Briefing, launcher: Launcher, workspace: str) -> None:
    text = briefing.pi_text
    briefing.pi_text = replace(
        text,
        preamble=text.preamble.replace(f"{launcher.program.resolve().parent}/", f"{IMAGE_HOME}/"),
        ending=text.ending.replace(str(launcher.workspace), workspace),
    )
