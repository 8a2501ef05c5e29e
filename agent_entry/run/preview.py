"""What a run would send, learnt from real pi without sending it."""

import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import anyio

from agent_entry.context.block import Block, join
from agent_entry.context.snapshot import Inputs, take_snapshot
from agent_entry.errors import EntryError
from agent_entry.machine import Machine
from agent_entry.notices import Notice, code_of
from agent_entry.pi import events as pi
from agent_entry.pi.environment import exposed
from agent_entry.pi.guard import Guard
from agent_entry.pi.launch import Launcher
from agent_entry.pi.locate import IMAGE_HOME
from agent_entry.pi.session import Plan, Session
from agent_entry.run.deadline import Deadline
from agent_entry.run.leg_prompt import LegPrompt
from agent_entry.run.record.journal import header
from agent_entry.run.reply import failures
from agent_entry.sandbox.choose import Sandbox, choose_sandbox
from agent_entry.sandbox.processes import Processes

_PI_SECONDS = 60


@dataclass(frozen=True)
class Preview:
    run: dict[str, Any]
    blocks: list[Block]
    notices: list[Notice]

    def report(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "system": join(self.blocks, "system"),
            "user": join(self.blocks, "user"),
            "notices": self.notices,
            "notice_codes": list(map(code_of, self.notices)),
            "blocks": [block.record() for block in self.blocks],
        }


def preview(
    inputs: Inputs, environ: Mapping[str, str], deadline: Deadline, *, here: bool
) -> Preview:
    """With `here`, of a run in this very environment; otherwise of one in the image."""
    snapshot = take_snapshot(inputs, datetime.now(UTC), deadline.seconds_left)
    prompt = LegPrompt(snapshot, inputs.settings.chain[0])
    notices = [
        Notice("would_be_refused", f"The run would be refused: {reason}")
        for reason in snapshot.refusals
    ]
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
        if here:
            notices += exposed(machine, environ, [leg.provider for leg in inputs.settings.chain])
        anyio.run(_dry_run, launcher, prompt)
    if not here:
        _as_in_image(prompt, launcher, inputs.workspace.shown)
    run = header(inputs, "preview", sandbox, launcher.program)
    return Preview(run, prompt.blocks, notices + prompt.notices)


def _sandbox_kind(machine: Machine, workspace: Path, scratch: Path, notices: list[Notice]) -> str:
    try:
        sandbox = choose_sandbox(machine, workspace, scratch)
    except EntryError as error:
        notices.append(Notice("would_be_refused", f"The run would be refused: {error}"))
        return "unavailable"
    notices += sandbox.notices + Guard(machine, sandbox).notices
    return sandbox.kind


async def _dry_run(launcher: Launcher, prompt: LegPrompt) -> None:
    # pi builds a request only if it has a key, but any key will do.
    options = prompt.options(api_key="dry-run")
    ended = pi.Exited(None, "")
    with (
        closing(Session(launcher, options, "(dry run)", prompt.setup(), time.monotonic)) as session,
        anyio.move_on_after(_PI_SECONDS),
    ):
        try:
            ended = await _until_request(session, prompt) or ended
        except EntryError as error:
            prompt.notices.append(Notice("would_be_refused", f"The run would be refused: {error}"))
    if not prompt.pi_text.preamble:
        failure = failures.exit_failure(prompt.leg, ended.code, ended.stderr)
        prompt.notices.append(
            Notice(
                "preview_incomplete",
                f"pi's own text and the tools are missing from this report. "
                f"{failure.kind.value}: {prompt.leg}.",
            )
        )


async def _until_request(session: Session, prompt: LegPrompt) -> pi.Exited | None:
    while True:
        match happening := await session.next():
            case pi.Ready():
                session.answer(happening, prompt.system(happening))
            case pi.Turn():
                session.answer(happening, Plan(capture=True))
            case pi.Sending():  # Never answered, and so never sent.
                prompt.captured(happening.body or {})
                return None
            case pi.Exited():
                return happening
            case pi.Settled():
                return None


def _as_in_image(prompt: LegPrompt, launcher: Launcher, workspace: str) -> None:
    text = prompt.pi_text
    prompt.pi_text = replace(
        text,
        preamble=text.preamble.replace(f"{launcher.program.resolve().parent}/", f"{IMAGE_HOME}/"),
        ending=text.ending.replace(str(launcher.workspace), workspace),
    )
