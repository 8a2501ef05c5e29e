"""`agent-entry replay`: a traced message again, against today's project."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from itertools import product, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import computed_field
from rich.console import Console
from rich.text import Text

from agent_entry.cli.commands import trial_options
from agent_entry.cli.commands.common.console import warn
from agent_entry.cli.commands.common.report import (
    AsObject,
    CommandReport,
    NotInJson,
    print_report,
)
from agent_entry.cli.commands.common.screen import Screen, excerpt, text
from agent_entry.cli.commands.common.trial_report import MessageReport, SampleReport, grouped
from agent_entry.cli.commands.traces.diff import draw_change
from agent_entry.cli.traces.compare import Change
from agent_entry.cli.traces.schema import Report
from agent_entry.cli.trials.cases import append_case, literal
from agent_entry.cli.trials.recording import Recording
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.matching import contains
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.text import counted, first_few, repair
from agent_entry.runtime.trial.hooks import matches

EXAMPLE = "agent-entry replay --save-test behaviour.yaml --expect 19:00 --reject 18:30"

_TITLE_CHARS = 80
_MOST_CHANGES = 20
# The layers that a saved case can do without, as they come from the trace.
_OF_THE_CHAT = ("history", "recall")
_CHAT_TEXT = "holds chat text and the output of commands. Read it before you commit or share it."


class ReplayReport(MessageReport):
    trace: str
    recorded: SampleReport
    changes: list[AsObject[Change]]
    samples: list[SampleReport]
    # False if the run failed before it had a prompt to compare.
    has_prompt: NotInJson[bool]

    @computed_field
    def changed(self) -> list[str]:
        return [change.id for change in self.changes]

    def draw(self, screen: Screen) -> None:
        self.draw_question(screen)
        self._draw_changes(screen)
        screen.line()
        self._draw_replies(screen)
        self.draw_bill(screen)

    def _draw_changes(self, screen: Screen) -> None:
        """Print the changes, but not those that --without asked for."""
        without = self.spec.overrides.without
        changes = [c for c in self.changes if not any(matches(c.id, one) for one in without)]
        if self.has_prompt:
            count = counted(len(changes), "layer") if changes else "No layer"
            screen.heading(f"{count} changed")
        for change in changes[:_MOST_CHANGES]:
            draw_change(screen, change)
        if hidden := [change.id for change in changes[_MOST_CHANGES:]]:
            screen.say((f"and {first_few(hidden, 10)}; --json gives them", "dim"), indent=2)

    def _draw_replies(self, screen: Screen) -> None:
        """Print the recorded reply and the new ones side by side."""
        old = [text(("Then", "bold"), (_model_of(self.recorded), "dim")), self.recorded.as_text()]
        new = [text(("Now", "bold"), (_model_of(self.samples[0]), "dim"))]
        for sample, count in grouped(self.samples):
            if len(self.samples) > 1:
                new.append(text((f"{count} of {len(self.samples)}:", "dim")))
            new += [sample.as_text(), Text()]
        width, console = (screen.width - 3) // 2, Console()
        columns = (
            Text("\n").join(c).wrap(console, width, overflow="fold") for c in (old, new[:-1])
        )
        for left, right in zip_longest(*columns):
            (left := left or Text()).truncate(width, pad=True)
            screen.line(left + text((" │ ", "dim")) + (right or Text()))


class SavedCase(NamedTuple):
    file: str
    line: int
    case: dict[str, Any]


class SavedReport(CommandReport):
    trace: str
    saved: AsObject[SavedCase]
    # Saving calls no model.
    requests: int = 0
    cost: int = 0
    # The command that runs the case.
    command: NotInJson[str]

    def draw(self, screen: Screen) -> None:
        screen.say(f"Added a case at {self.saved.file}:{self.saved.line}. Run it with:")
        screen.command(self.command)


def add_arguments(parser: ArgumentParser) -> None:
    trial_options.add_trace_arguments(parser)
    trial_options.add_message_flags(parser)
    trial_options.add_repeat_flag(parser, default=1)
    trial_options.add_trial_flags(parser)
    saving = parser.add_argument_group("saving the run as a test case (no model is called)")
    saving.add_argument("--save-test", type=Path, metavar="FILE", help="append the case to FILE")
    for flag, must in (("--expect", "must"), ("--reject", "must not")):
        saving.add_argument(
            flag, action="append", default=[], metavar="TEXT", help=f"the reply {must} contain TEXT"
        )


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    _check(arguments)
    setup = trial_options.TrialSetup(arguments, environ)
    recording = setup.recording()
    spec = setup.replayed(recording)
    if arguments.save_test:
        return _save(recording, arguments, setup.project_flags, environ)
    with setup.scheduler(spec) as scheduler:
        samples = scheduler.repeat(spec, arguments.repeat)
    # Masked as the trace is, or a secret would show, and as a change.
    masked = Redactor({**environ, **spec.environ}).value(samples[0].report.model_dump())
    changes = [
        change._replace(source=setup.project.lasting_place(change.source))
        for change in recording.changes(Report.model_validate(masked))
    ]
    report = ReplayReport(
        title=setup.title(recording),
        spec=spec,
        trace=recording.name,
        recorded=SampleReport.of(recording.sample),
        changes=changes,
        samples=list(map(SampleReport.of, samples)),
        has_prompt=bool(samples[0].report.user),
        notices=setup.notices(scheduler),
        bill=scheduler.bill,
    )
    print_report(report, arguments, environ)
    return 0 if all(sample.ok for sample in samples) else 1


def _check(arguments: Namespace) -> None:
    texts = arguments.expect + arguments.reject
    if not arguments.save_test:
        if texts:
            raise UsageError("--expect and --reject describe a test. Add --save-test FILE.")
    elif not texts or not all(map(str.strip, texts)):
        raise UsageError("A test must be able to fail. Give --expect TEXT, --reject TEXT or both.")
    elif arguments.as_recorded or set(arguments.without) - {*_OF_THE_CHAT}:
        raise UsageError(
            "A test always uses the project's current layers. "
            "Leave out --as-recorded, and any --without but history and recall."
        )


def _save(
    recording: Recording, arguments: Namespace, flags: list[str], environ: Mapping[str, str]
) -> int:
    situation, file = recording.situation, arguments.save_test
    if "recall" in arguments.without:
        situation = situation.model_copy(update={"recalled": []})
    if "history" in arguments.without:
        overheard = [row for row in situation.history or () if row.role == "ambient"]
        situation = situation.model_copy(update={"history": overheard})
    variables = situation.model_dump(mode="json", exclude_defaults=True)
    assertions = {"icontains": arguments.expect, "not-icontains": arguments.reject}
    case = {
        "description": excerpt(situation.message or recording.name, _TITLE_CHARS),
        "vars": {name: value for name, value in variables.items() if value != []},
        "assert": [literal(t, repair(v)) for t, each in assertions.items() for v in each],
    }
    line = append_case(file, case)
    warn(f"{file} {_CHAT_TEXT}")
    saved = zip(_OF_THE_CHAT, (situation.history or [], situation.recalled), strict=True)
    for (layer, rows), rejected in product(saved, arguments.reject):
        if any(contains(row.content, rejected, any_case=True) for row in rows):
            advice = "Remove it from the case" + (
                "." if layer in arguments.without else f", or save the case with --without {layer}."
            )
            warn(f"The saved {layer} holds '{rejected}', which the bot may repeat. {advice}")
    report = SavedReport(
        trace=recording.name,
        saved=SavedCase(str(file), line, case),
        command=shlex.join(["agent-entry", "test", str(file), *flags]),
    )
    print_report(report, arguments, environ)
    return 0


def _model_of(sample: SampleReport) -> str:
    return f"  {sample.usage.provider}/{sample.usage.model}" if sample.usage.model else ""
