"""The main flow: from the payload to the result."""

from dataclasses import replace
from pathlib import Path

import anyio

from agent_entry.runtime.attachments import Outbox
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.isolation import Isolation
from agent_entry.runtime.loop import cooldown, length
from agent_entry.runtime.loop.chain import ChainResult, ModelChain
from agent_entry.runtime.loop.deadline import Deadline
from agent_entry.runtime.loop.hooks import Hooks
from agent_entry.runtime.loop.model_prompt import ModelPrompt
from agent_entry.runtime.loop.review import not_sent
from agent_entry.runtime.loop.state import AgentState, RunContext
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import check_payload
from agent_entry.runtime.prompt import wording
from agent_entry.runtime.prompt.snapshot import Inputs, gather_inputs, take_snapshot
from agent_entry.runtime.record.journal import Journal, header, replay
from agent_entry.runtime.record.recorders import NetworkRecorder, UsageMeter
from agent_entry.runtime.result import STOP_SIGNALS, Result, Stopped, explain, failed, hold_signals
from agent_entry.runtime.settings import Model, Settings
from agent_entry.runtime.text import first_few


def answer_message(isolation: Isolation, started: float, hooks: Hooks | None) -> Result:
    settings, notices = Settings.for_run(isolation.settings)
    journal, usage, hooks = Journal(settings, settings.environ), UsageMeter(), hooks or Hooks()
    journal.trace.observer = hooks.observer
    try:
        payload = check_payload(isolation.document)
        journal.open(payload)
        inputs = hooks.inputs(gather_inputs(settings, payload))
        launcher = isolation.launcher(inputs.workspace.root)
        inputs = replace(inputs, network_closed=bool(isolation.limit.closed_because))
        run = RunContext(
            settings,
            launcher,
            journal,
            usage,
            hooks=hooks,
            network=NetworkRecorder(isolation.filter, journal),
        )
        journal.redactor.learn(isolation.secrets())
        journal.notice(*notices, *isolation.begin([model.provider for model in settings.chain]))
        run.watcher.begin(
            inputs,
            launcher.processes,
            journal.name,
            journal.notice,
            keeps_history=hooks.keeps_history,
        )
        outbox = Outbox(inputs.workspace.root, inputs.workspace.shown, inputs.caller.id)
        outbox.watch(launcher.processes)
        try:
            result = _answer(run, inputs, outbox, Deadline.of_run(settings, started, run.clock))
        finally:
            hold_signals()
            try:
                run.watcher.end()
            finally:
                journal.notice(*isolation.finish())
                withheld = _withhold_secrets(outbox, journal)
            run.network.flush()
        if result["ok"]:
            reply = "\n\n".join(
                filter(None, [result["reply"], *withheld, *_unfinished(outbox, journal)])
            )
            result["reply"], cut = length.fit(reply, outbox)
            journal.notice(*cut)
    except BaseException as error:
        hold_signals()
        result = failed(journal.redactor.text(explain(error)))
    result["usage"] = usage.for_result() | result.get("usage", {})
    try:
        journal.end(result)
    except Exception as error:
        cause = f"The trace or log is incomplete. The result is not affected. {explain(error)}"
        journal.notice(Notice(cause, code="trace_incomplete"))
    return result


def _answer(run: RunContext, inputs: Inputs, outbox: Outbox, deadline: Deadline) -> Result:
    journal, sandbox, workspace = run.journal, run.launcher.processes.sandbox, inputs.workspace
    models = _models(run, workspace.root)
    clock = run.hooks.clock(run.clock.date(), deadline.seconds_left)
    snapshot = take_snapshot(inputs, *clock)
    journal.begin(
        header(inputs, journal.name, sandbox.kind, run.launcher.program),
        ModelPrompt(snapshot, models[0], run.hooks),
        replay(inputs, *clock) if journal.trace.active else None,
    )
    journal.notice(*snapshot.notices)
    if snapshot.refusals:
        raise EntryError(str(snapshot.refusals[0]))

    chain = ModelChain(run, AgentState(snapshot, deadline, outbox=outbox))
    outcome = anyio.run(_until_stopped, run, chain, models)
    if run.hooks.remembers_outages:
        up = str(outcome.model or "")
        cooldown.remember(workspace.root, run.clock.date().timestamp(), chain.down, up)
    if outcome.model is None:
        return failed(outcome.text)
    if (reply := journal.redactor.reply(outcome.text)) != outcome.text:
        journal.notice(Notice("Removed from the reply: a secret.", code="reply_secret"))
    by = outcome.model
    return {"ok": True, "reply": reply, "usage": {"model": by.model, "provider": by.provider}}


def _withhold_secrets(outbox: Outbox, journal: Journal) -> list[str]:
    """Keep the host from sending any file with a secret, and return the lines that say so."""
    lines = []
    for name, place in outbox.withhold(journal.redactor.is_in).items():
        cause = f"A file was not sent, because it holds a secret. It is kept as outbox/{place}."
        journal.notice(Notice(cause, code="file_secret"))
        lines.append(not_sent(journal.redactor.text(name), "secret"))
    return lines


def _unfinished(outbox: Outbox, journal: Journal) -> list[str]:
    """Return a line for the user about the files whose job was killed, if there are any."""
    if not (names := outbox.unfinished()):
        return []
    cause = "A file may be incomplete, because the job that was writing it was stopped."
    journal.notice(Notice(cause, code="file_unfinished"))
    return [wording.say("notes/unfinished", name=journal.redactor.text(first_few(names, 10)))]


def _models(run: RunContext, workspace: Path) -> list[Model]:
    """Return the model chain, with the models that were recently down moved to the end."""
    chain, now = run.settings.chain, run.clock.date().timestamp()
    down = cooldown.cooling(workspace, now) if run.hooks.remembers_outages else {}
    models = sorted(chain, key=lambda model: str(model) in down)
    if models != chain:
        names = ", ".join(str(model) for model in models if str(model) in down)
        run.journal.notice(
            Notice(f"Tried last, after a recent failure: {names}.", code="model_cooling")
        )
    return models


async def _until_stopped(run: RunContext, chain: ModelChain, models: list[Model]) -> ChainResult:
    async def raise_on_signal() -> None:
        raise Stopped(await anext(signals))

    with anyio.open_signal_receiver(*STOP_SIGNALS) as signals:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(raise_on_signal)
                tasks.start_soon(run.watcher.poll)
                tasks.start_soon(run.network.poll)
                outcome = await chain.answer(models)
                tasks.cancel_scope.cancel()
        finally:
            hold_signals()
    return outcome
