"""`agent-entry blame`: the layers without which a behaviour goes away."""

import re
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
)

from agent_entry.cli.commands import trial_options
from agent_entry.cli.commands.common.page import add_page_flag, check_page_path, write_page
from agent_entry.cli.commands.common.report import (
    AsObject,
    NotInJson,
    ReportPart,
    print_report,
)
from agent_entry.cli.commands.common.screen import Screen, cell, excerpt, text
from agent_entry.cli.commands.common.trial_report import (
    Mask,
    MessageReport,
    SampleReport,
    draw_samples,
)
from agent_entry.cli.commands.memory import LogEntry
from agent_entry.cli.project import add_task_flag
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.traces.schema import LayerRecord
from agent_entry.cli.trials.assertions import RUBRIC, Assertion
from agent_entry.cli.trials.blame import Blame, Remedy, remedy_for
from agent_entry.cli.trials.cases import DEFAULT_FILE
from agent_entry.cli.trials.recording import Recording
from agent_entry.cli.trials.search import Count
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.matching import span
from agent_entry.runtime.settings import describe
from agent_entry.runtime.text import counted, repair

EXAMPLE = 'agent-entry blame --message "When do we start?" --says 18:30'

# Each flag's type of assertion, its help, and the report's title.
_BEHAVIOURS = {
    "says": (
        "icontains",
        "explain why the reply contains TEXT (in any letter case)",
        "Why does the bot say “{}”?",
    ),
    "regex": (
        "regex",
        "explain why the reply matches the regular expression TEXT",
        "Why does the reply match {}?",
    ),
    "rubric": (RUBRIC, "explain why a judge finds TEXT true of the reply", "Why is this so? “{}”"),
}
_TAG = re.compile(r"</?\w[^<>]*>")
_WHY = {
    "own": "It does not go away with the layers, so it comes from the model, the message itself "
    "or a tool.",
    "rare": "It is too rare for its cause to be told from chance.",
    "unconfirmed": "Leaving out layers seemed to matter, but fresh samples did not confirm it.",
    "spent": "The search was stopped before it could confirm anything.",
}
_BAR = 10
_MOST_LINES = 4
_LINE_CHARS = 300


class Cause(ReportPart):
    """A layer that causes the behaviour, who wrote it, and how to fix it."""

    layer: NotInJson[LayerRecord]
    # The layer with the source and the owner of the file that a person should edit.
    as_edited: NotInJson[LayerRecord]
    written: list[LogEntry]
    related: list[LogEntry]
    remark: str | None
    commands: list[str]

    @model_serializer(mode="wrap")
    def _with_the_layers_fields(self, dump: SerializerFunctionWrapHandler) -> Any:
        return self.layer.model_dump() | dump(self)

    def facts(self) -> dict[str, list[str]]:
        """Say who owns the layer, where to change it, and who wrote it."""
        related = [f"{e.author}, {e.when}, in {repair(e.change.path)}" for e in self.related]
        found = {
            "owner": [self.as_edited.owner],
            "change it in": [self.as_edited.source],
            "takes effect": [self.as_edited.takes_effect],
            "written by": [f"{entry.author}, {entry.when}" for entry in self.written],
            "same words by": related,
        }
        return {name: values for name, values in found.items() if values}


class BlameReport(MessageReport):
    verdict: str | None
    why: str | None
    error: str | None
    causes: list[Cause]
    with_all: AsObject[Count] = Field(serialization_alias="with")
    without_causes: AsObject[Count] | None
    alone: dict[str, AsObject[Count]]
    chance: float | None = Field(serialization_alias="p")
    example: SampleReport | None
    blame: NotInJson[Blame]
    # Whether a trace was searched with today's layers, so that --as-recorded is left to try.
    may_use_recorded: NotInJson[bool]
    # The command that saves the finding as a test, or "".
    test_command: NotInJson[str]
    # A trial's layers are not redacted.
    mask: NotInJson[Mask]

    def dump(self) -> Any:
        return _masked(super().dump(), self.mask)

    def draw(self, screen: Screen) -> None:
        self.draw_question(screen)
        if self.example:
            reply = self.mask(self.example.reply)
            draw_samples(screen, [self.example.model_copy(update={"reply": reply})])
        screen.line()
        headline, explanation = self.conclusion()
        screen.say((headline, "bold red" if self.error else "bold"), f" {self.mask(explanation)}")
        if not self.error:
            self._draw_counts(screen)
            for cause in self.causes:
                self._draw_cause(screen, cause)
            for remark in self.other_sources()[:_MOST_LINES]:
                screen.line()
                screen.say(self.mask(remark))
            self._draw_next_step(screen)
        self.draw_bill(screen)

    def conclusion(self) -> tuple[str, str]:
        """Return a headline, and the explanation that follows it."""
        if self.error:
            return "No verdict, as a sample failed.", self.error
        if len(self.causes) > 1:
            return f"{len(self.causes)} layers cause it, and each is enough by itself.", ""
        if self.causes:
            return "One layer causes it.", ""
        if self.verdict == "not_reproduced":
            return "Not reproduced.", "No sample showed it."
        return "No clear cause.", _WHY[self.blame.search.why]

    def counts(self) -> dict[str, Count]:
        """For each set of layers that was tried, count the samples that showed the behaviour."""
        search, rows = self.blame.search, {"with every layer": self.with_all}
        if self.verdict == "found":
            others = "the others" if len(self.alone) > 2 else "the other"
            rows |= {f"with {one}, without {others}": count for one, count in self.alone.items()}
            rows[f"without {' and '.join(search.suspects)}"] = search.absent
        elif self.why == "own":
            rows[f"without all {len(self.blame.layers)}"] = search.absent
        return {label: count for label, count in rows.items() if count.samples and not self.error}

    def remark_on_counts(self) -> str:
        if self.chance is not None:
            searches = f"{1 / self.chance:,.0f} searches"
            return f"Luck alone would give such a difference in 1 of {searches}."
        if self.why == "spent" and (suspects := self.blame.search.suspects):
            return f"Next to be tried: without {', '.join(suspects)}."
        return ""

    def quoted_lines(self, layer_text: str) -> list[str]:
        """Return the lines that contain the behaviour's words or, if none does, all with prose."""
        every = [line.strip() for line in layer_text.split("\n") if line.strip()]
        prose = [line for line in every if _TAG.sub("", line)]
        return list(filter(self.blame.behaviour.is_in, every)) or prose or every

    def other_sources(self) -> list[str]:
        """Name the tool calls whose results contain the words. A tool result is not a layer."""
        calls = self.blame.read_in
        return [f"The words are also in the result of {call.name} {call.subject}" for call in calls]

    def _draw_counts(self, screen: Screen) -> None:
        rows = self.counts()
        width = min(max(map(len, rows), default=0), screen.width - _BAR - 16)
        for label, count in rows.items():
            filled = round(count.share * _BAR)
            bar = text("  ", ("█" * filled, "red"), ("·" * (_BAR - filled), "dim"), f"  {count}")
            screen.line(text("  ") + cell(label, width) + bar)
        if remark := self.remark_on_counts():
            screen.say((remark, "dim"), indent=2)

    def _draw_cause(self, screen: Screen, cause: Cause) -> None:
        screen.heading(cause.layer.id, f"{cause.layer.prompt} prompt")
        quoted = self.quoted_lines(self.mask(cause.layer.text))
        gutter, phrase = text(("  │ ", "dim")), self.blame.behaviour.values[0]
        for line in quoted[:_MOST_LINES]:
            start = max(0, span(line, phrase)[0] - _LINE_CHARS // 2)
            body = text("…" if start else "", excerpt(line[start:], _LINE_CHARS))
            body.highlight_words([phrase], "bold yellow", case_sensitive=False)
            screen.hanging(gutter, body, gutter)
        if (more := len(quoted) - _MOST_LINES) > 0:
            screen.line(gutter + text((f"and {counted(more, 'more line')}", "dim")))
        screen.pairs(cause.facts())
        if cause.remark:
            screen.say(cause.remark, indent=2)
        for command in cause.commands:
            screen.command(command)

    def _draw_next_step(self, screen: Screen) -> None:
        if self.verdict == "not_reproduced" and self.may_use_recorded:
            screen.line()
            screen.say("That used today's layers. Add --as-recorded to search the trace's layers.")
        elif self.test_command:
            screen.heading("Keep it as a test")
            screen.command(self.test_command)


def add_arguments(parser: ArgumentParser) -> None:
    trial_options.add_trace_arguments(parser)
    parser.add_argument("--message", metavar="M", help="use this message instead of a trace")
    add_task_flag(parser, "use this scheduled task instead of a trace")
    behaviour = parser.add_mutually_exclusive_group(required=True)
    for flag, (_, about, _) in _BEHAVIOURS.items():
        behaviour.add_argument(f"--{flag}", metavar="TEXT", help=about)
    trial_options.add_message_flags(parser)
    trial_options.add_trial_flags(parser)
    trial_options.add_judge_flag(parser)
    add_page_flag(parser, "also write the result as a self-contained web page")


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    behaviour, title = _behaviour(arguments)
    is_new = arguments.message is not None or arguments.task is not None
    if is_new and (arguments.trace or arguments.as_recorded):
        raise UsageError("Give a trace or a new message, not both.")
    setup = trial_options.TrialSetup(arguments, environ)
    recording = None if is_new else setup.recording()
    spec = setup.replayed(recording) if recording else setup.asked()
    if page := arguments.html:
        check_page_path(page)
    with setup.scheduler(spec) as scheduler:
        blame = Blame(scheduler, spec, behaviour)
        blame.run()
    search, mask = blame.search, setup.mask([spec])
    report = BlameReport(
        title=mask(title),
        spec=spec,
        verdict=None if blame.error else search.verdict,
        why=None if blame.error else search.why or None,
        error=blame.error or None,
        causes=_causes(blame, setup, spec, arguments),
        with_all=search.present,
        without_causes=search.absent if blame.causes else None,
        alone=search.alone,
        chance=search.chance,
        example=SampleReport.of(blame.example) if blame.example else None,
        blame=blame,
        may_use_recorded=bool(recording) and not arguments.as_recorded,
        test_command=_test_command(blame, recording, setup, arguments) if recording else "",
        mask=mask,
        notices=[notice.map_text(mask) for notice in setup.notices(scheduler)],
        bill=scheduler.bill,
    )
    print_report(report, arguments, environ)
    if page:
        scope = setup.title(recording) if recording else ""
        write_page(page, report.render("blame.html", scope, mask))
    return 1 if blame.error else 0


def _masked(value: Any, mask: Mask) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, mask) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value


def _behaviour(arguments: Namespace) -> tuple[Assertion, str]:
    flag = next(flag for flag in _BEHAVIOURS if getattr(arguments, flag) is not None)
    (kind, _, title), value = _BEHAVIOURS[flag], repair(getattr(arguments, flag))
    try:
        return Assertion(type=kind, value=value), title.format(value)
    except ValidationError as error:
        raise UsageError(f"--{flag} is unusable: {describe(error)[1]}. Correct it.") from None


def _causes(
    blame: Blame, setup: trial_options.TrialSetup, spec: RunSpec, arguments: Namespace
) -> list[Cause]:
    project, space = setup.project, spec.payload["spaceId"]
    flags = ["--project", str(arguments.project)] if arguments.project else []
    causes = []
    for layer in blame.causes:
        if arguments.as_recorded:  # A trace's layers are not today's files.
            remedy = Remedy()
        else:
            remedy = remedy_for(project, space, layer, blame.behaviour, flags)
        cause = Cause(
            layer=layer,
            as_edited=project.as_edited(layer),
            written=remedy.written,
            related=remedy.related,
            remark=remedy.remark or None,
            commands=remedy.commands,
        )
        causes.append(cause)
    return causes


def _test_command(
    blame: Blame, recording: Recording, setup: trial_options.TrialSetup, arguments: Namespace
) -> str:
    if not (blame.causes and arguments.says):
        return ""
    words = ["agent-entry", "replay", arguments.trace or recording.name, *setup.project_flags]
    # A case that kept the wrong answer in its chat could never pass.
    for layer in ("history", "recall"):
        words += ["--without", layer] if layer in blame.search.suspects else []
    file = (arguments.project or Path()) / DEFAULT_FILE
    return shlex.join([*words, "--save-test", str(file), f"--reject={arguments.says}"])
