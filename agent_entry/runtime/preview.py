"""Preview what a run would send, by having real pi build the request without sending it."""

import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.loop import failures
from agent_entry.runtime.loop.deadline import Deadline
from agent_entry.runtime.loop.hooks import Hooks
from agent_entry.runtime.loop.model_prompt import ModelPrompt, room_in
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi import events as pi
from agent_entry.runtime.pi.environment import exposed
from agent_entry.runtime.pi.launch import Launcher, ShellWrapper
from agent_entry.runtime.pi.locate import find_pi
from agent_entry.runtime.pi.session import RequestPlan, Session
from agent_entry.runtime.prompt.layers import Layer, join
from agent_entry.runtime.prompt.platform import PiText
from agent_entry.runtime.prompt.snapshot import Inputs, take_snapshot
from agent_entry.runtime.record.journal import header
from agent_entry.runtime.sandbox.choose import Sandbox, choose_sandbox
from agent_entry.runtime.sandbox.network import NetworkLimit, choose_limit
from agent_entry.runtime.sandbox.processes import Processes

_PI_SECONDS = 60


@dataclass(frozen=True)
class Preview:
    run: dict[str, Any]
    layers: list[Layer]
    notices: list[Notice]

    def report(self) -> dict[str, Any]:
        return {
            "run": self.run,
            "system": join(self.layers, "system"),
            "user": join(self.layers, "user"),
            "notices": list(map(str, self.notices)),
            "notice_codes": [one.code for one in self.notices],
            "blocks": [layer.record() for layer in self.layers],
        }


class _Answer(NamedTuple):
    """What pi adds to a prompt. It does not depend on the message, so it can be cached."""

    text: PiText
    tools: list[Layer]
    room: int
    notices: list[Notice]


PiAnswers = dict[str, _Answer]


def preview(
    inputs: Inputs,
    environ: Mapping[str, str],
    deadline: Deadline,
    *,
    here: bool,
    hooks: Hooks | None = None,
    known: PiAnswers | None = None,
    cwd: Path | None = None,
) -> Preview:
    """Preview a run in the current environment if `here` is set, or else a run in the image.

    `known` caches pi's answers, so that many previews need only one start of pi. `cwd` is where
    to start pi, if not in the workspace.
    """
    hooks, known = hooks or Hooks(), {} if known is None else known
    settings, sandbox = inputs.settings, inputs.settings.sandbox
    of_machine: list[Notice] = []
    if here:
        sandbox, limit, of_machine = _confinement(inputs)
        of_machine += exposed(settings, [model.provider for model in settings.chain])
        inputs = replace(inputs, network_closed=bool(limit.closed_because))
    snapshot = take_snapshot(inputs, *hooks.clock(datetime.now(UTC), deadline.seconds_left))
    prompt = ModelPrompt(snapshot, settings.chain[0], hooks)
    notices = [
        Notice(f"The run would be refused: {reason}", code="would_be_refused")
        for reason in snapshot.refusals
    ]
    notices += snapshot.notices + prompt.unmet_needs + of_machine
    asked = (prompt.options(), prompt.setup(), inputs.workspace.shown, settings.prompt_order)
    if (key := repr(asked)) not in known:
        known[key] = _ask_pi(prompt, environ, cwd or inputs.workspace.root)
    prompt.pi_text, prompt.tool_layers, prompt.room, of_pi = known[key]
    run = header(inputs, "preview", sandbox, find_pi(EarlySettings(environ)))
    return Preview(run, prompt.layers, notices + of_pi + prompt.cuts)


def _ask_pi(prompt: ModelPrompt, environ: Mapping[str, str], cwd: Path) -> _Answer:
    with tempfile.TemporaryDirectory(prefix="agent-entry-") as folder:
        scratch = Path(folder)
        # No tool runs, so nothing needs confining.
        launcher = Launcher(EarlySettings(environ), cwd, scratch, Processes(Sandbox()))
        anyio.run(_dry_run, launcher, prompt)
    return _Answer(prompt.pi_text, prompt.tool_layers, prompt.room, prompt.notices)


def _confinement(inputs: Inputs) -> tuple[str, NetworkLimit, list[Notice]]:
    """Return the sandbox and the network limit that a run would get here, and their notices."""
    settings = inputs.settings
    try:
        with tempfile.TemporaryDirectory(prefix="agent-entry-") as scratch:
            sandbox = choose_sandbox(settings, inputs.workspace.root, Path(scratch))
        limit = choose_limit(settings, inputs.caller.role)
    except EntryError as error:
        refusal = Notice(f"The run would be refused: {error}", code="would_be_refused")
        return "unavailable", NetworkLimit(), [refusal]
    guard = ShellWrapper(settings, sandbox, find_pi(settings), {})
    return sandbox.kind, limit, [*sandbox.notices, *guard.notices, *limit.notices]


async def _dry_run(launcher: Launcher, prompt: ModelPrompt) -> None:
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
            prompt.notices.append(
                Notice(f"The run would be refused: {error}", code="would_be_refused")
            )
    if not prompt.pi_text.preamble:
        failure = failures.exit_failure(prompt.model, ended.code, ended.stderr)
        prompt.notices.append(
            Notice(
                f"pi's own text and the tools are missing from this report. "
                f"{failure.kind.value}: {prompt.model}.",
                code="preview_incomplete",
            )
        )


async def _until_request(session: Session, prompt: ModelPrompt) -> pi.Exited | None:
    while True:
        match event := await session.next():
            case pi.Ready():
                session.answer(event, prompt.system(event))
            case pi.TurnStarted():
                prompt.room = room_in(event)
                session.answer(event, RequestPlan(capture=True))
            case pi.Sending():  # Never answered, and so never sent.
                prompt.captured(event.body or {})
                return None
            case pi.Exited():
                return event
            case pi.Settled():
                return None
