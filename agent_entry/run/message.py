"""The main flow: from the payload to the result."""

from collections.abc import Mapping
from datetime import UTC, datetime

import anyio

from agent_entry.context.snapshot import Inputs, take_snapshot
from agent_entry.errors import EntryError
from agent_entry.host.channel import Result
from agent_entry.host.payload import parse_payload
from agent_entry.pi.launch import Launcher
from agent_entry.run.briefing import Briefing
from agent_entry.run.chain import Chain, Outcome
from agent_entry.run.deadline import Deadline
from agent_entry.run.ending import STOP_SIGNALS, Stopped, explain, failed, hold_signals
from agent_entry.run.inputs import gather_inputs
from agent_entry.run.job import Job, Run
from agent_entry.run.journal import Journal
from agent_entry.run.report import header
from agent_entry.run.stage import Stage
from agent_entry.settings import Settings


def answer_message(data: bytes, environ: Mapping[str, str], stage: Stage, started: float) -> Result:
    settings = Settings.load(environ)
    journal = Journal(settings, environ)
    try:
        payload = parse_payload(data)
        journal.open(payload)
        inputs = gather_inputs(settings, payload)
        launcher = stage.launcher(inputs.workspace.root)
        result = _answer(inputs, launcher, journal, Deadline.of_run(settings, started))
    except BaseException as error:
        hold_signals()
        result = failed(journal.redactor.text(explain(error)))
    journal.end(result)
    return result


def _answer(inputs: Inputs, launcher: Launcher, journal: Journal, deadline: Deadline) -> Result:
    settings, sandbox = inputs.settings, launcher.processes.sandbox
    snapshot = take_snapshot(inputs, datetime.now(UTC), deadline.seconds_left)
    facts = header(inputs, journal.name, sandbox.kind, launcher.program)
    journal.begin(facts, Briefing(snapshot, settings.chain[0]))
    journal.notice(*snapshot.notices, *sandbox.notices)
    if snapshot.refusals:
        raise EntryError(snapshot.refusals[0])

    run = Run(settings, launcher, journal)
    outcome = anyio.run(_until_stopped, run, Job(snapshot, deadline))
    if outcome.leg is None:
        return failed(outcome.text)
    usage = {**run.usage.total, "model": outcome.leg.model, "provider": outcome.leg.provider}
    return {"ok": True, "reply": outcome.text, "usage": usage}


async def _until_stopped(run: Run, job: Job) -> Outcome:
    async def raise_on_signal() -> None:
        raise Stopped(await anext(signals))

    with anyio.open_signal_receiver(*STOP_SIGNALS) as signals:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(raise_on_signal)
                outcome = await Chain(run, job).answer(run.settings.chain)
                tasks.cancel_scope.cancel()
        finally:
            hold_signals()
    return outcome
