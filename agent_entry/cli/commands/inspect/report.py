"""The reports of `inspect`: all the layers of a preview, or those that contain a phrase."""

from argparse import Namespace
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field
from rich.text import Text

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.common.layer_table import draw_table
from agent_entry.cli.commands.common.page import render
from agent_entry.cli.commands.common.report import NotInJson, ReportWithNotices, dumped_by
from agent_entry.cli.commands.common.screen import Screen, text
from agent_entry.cli.project import Project
from agent_entry.cli.traces.schema import Header, LayerRecord, Report
from agent_entry.runtime.inspect import searchable
from agent_entry.runtime.matching import matching_lines, span
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.preview import Preview
from agent_entry.runtime.prompt.kinds import WRAPPER
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.text import counted, repair

_REFUSAL = "would_be_refused"
_MOST_ALIKE = 10
# Most runs send none of these, so a row for each would only hide the layers that matter.
_PLACEHOLDERS = ("preamble", "platform.reply_anchor", outline.UNKNOWN_LAYER)
# By the code of its notice, each argument for which `inspect` has a default.
_DEFAULTS = {"default_space": "--space", "default_caller": "--as", "no_message": "MESSAGE"}
_MARKS = {"included": "", "clipped": "clipped", "excluded": "NOT SENT"}
_MOST_LINES = 5
_CONTEXT_CHARS = 70


class SkillBody(LayerRecord):
    """The instructions of a skill. No prompt holds them: the model opens the file if it likes."""

    on_demand: bool = True


class Line(NamedTuple):
    number: int
    text: str


class Match(NamedTuple):
    layer: LayerRecord
    lines: list[Line]

    def dump(self) -> dict[str, Any]:
        return self.layer.model_dump() | {"lines": [line._asdict() for line in self.lines]}


class _InspectReport(ReportWithNotices):
    run: Header
    # None for a preview of a run's own environment.
    project: NotInJson[Project | None]
    # Whether the terminal shows every layer, matching line and notice.
    unfolded: NotInJson[bool]

    def refusals(self) -> list[str]:
        return [str(notice) for notice in self.notices if notice.code == _REFUSAL]

    def other_notices(self) -> list[Notice]:
        return [notice for notice in self.notices if notice.code != _REFUSAL]

    def as_edited(self, layer: LayerRecord) -> LayerRecord:
        """Return the layer with the file that a person should edit as its source."""
        return self.project.as_edited(layer) if self.project else layer

    def _draw_refusals(self, screen: Screen) -> None:
        for refusal in self.refusals():
            screen.say((refusal, "bold red"))
            screen.line()

    def _draw_notices(self, screen: Screen) -> None:
        notices = self.other_notices()
        if self.unfolded:
            screen.notices(notices, most=None)
            return
        shown = [notice for notice in notices if notice.code not in _DEFAULTS]
        if missing := ", ".join(_DEFAULTS[one.code] for one in notices if one.code in _DEFAULTS):
            shown.append(Notice(f"Using the default for {missing}.", "--all says more."))
        screen.notices(shown)


class PreviewReport(_InspectReport):
    layers: list[LayerRecord] = Field(serialization_alias="blocks")
    system: str
    user: str

    @classmethod
    def of(cls, preview: Preview, project: Project | None, arguments: Namespace) -> Self:
        prompt = Report.model_validate(preview.report())
        return cls(**dict(prompt), project=project, unfolded=arguments.all)

    @property
    def remark(self) -> str:
        subject = "From the project's files" if self.project else "This environment"
        return f"{subject}. No model was called."

    def draw(self, screen: Screen) -> None:
        self._draw_refusals(screen)
        screen.say((outline.title(self.run), "bold"))
        screen.say((self.remark, "dim"))
        screen.line()
        screen.pairs(outline.facts(self.run))
        arrange = partial(outline.rows, most=None) if self.unfolded else _folded_rows
        draw_table(screen, list(map(self.as_edited, self.layers)), arrange, "--all")
        if not self.unfolded:
            screen.say(("--all gives every layer a row of its own.", "dim"))
        self._draw_notices(screen)

    def page(self, redactor: Redactor) -> str:
        """A page gets passed around, so its secrets are masked."""
        masked = (LayerRecord(**redactor.value(layer.model_dump())) for layer in self.layers)
        return render("inspect.html", report=self, edited=list(map(self.as_edited, masked)))


class MatchReport(_InspectReport):
    matches: list[Annotated[Match, dumped_by(Match.dump)]] = Field(serialization_alias="blocks")
    phrase: NotInJson[str]
    # The layers whose text a preview cannot know.
    unsearched: NotInJson[list[LayerRecord]]

    @classmethod
    def of(cls, preview: Preview, project: Project | None, arguments: Namespace) -> Self:
        phrase = repair(arguments.grep)
        layers = [
            (SkillBody if "on_demand" in record else LayerRecord).model_validate(record)
            for record in searchable(preview.layers)
        ]
        return cls(
            run=Header.model_validate(preview.run),
            notices=preview.notices,
            project=project,
            unfolded=arguments.all,
            matches=search(layers, phrase),
            phrase=phrase,
            unsearched=[layer for layer in layers if outline.state(layer) == "unknown"],
        )

    def draw(self, screen: Screen) -> None:
        self._draw_refusals(screen)
        count = len(self.matches)
        found = f"{counted(count, 'layer')}, in prompt order" if count else "no layer"
        screen.say((f"“{self.phrase}”", "bold"), f" is in {found}.")
        lines_of = {match.layer.id: match.lines for match in self.matches}
        most = None if self.unfolded else outline.MOST_ALIKE
        for row in outline.rows([self.as_edited(match.layer) for match in self.matches], most):
            if len(row) > 1:
                remark = "more like those above; --all lists each of them"
                screen.heading(outline.label(row), remark)
            else:
                match = Match(row[0], lines_of[row[0].id])
                _draw_match(screen, match, self.phrase, None if self.unfolded else _MOST_LINES)
        for layer in self.unsearched:
            screen.line()
            screen.say((f"{layer.id} was not searched. {layer.reason}", "dim"))
        self._draw_notices(screen)


def search(layers: list[LayerRecord], phrase: str) -> list[Match]:
    found = ((layer, matching_lines(layer.text, phrase)) for layer in layers)
    return [Match(layer, [Line(*row) for row in lines.items()]) for layer, lines in found if lines]


def _folded_rows(layers: list[LayerRecord]) -> list[list[LayerRecord]]:
    """Leave out unsent placeholders, and put all the wrappers in one last row."""
    wrappers = [layer for layer in layers if layer.kind == WRAPPER.name and layer.sent]
    others = [
        layer
        for layer in layers
        if layer.kind != WRAPPER.name and (layer.sent or layer.id not in _PLACEHOLDERS)
    ]
    return outline.rows(others, _MOST_ALIKE) + ([wrappers] if wrappers else [])


def _draw_match(screen: Screen, match: Match, phrase: str, most_lines: int | None) -> None:
    layer = match.layer
    on_demand = isinstance(layer, SkillBody) and layer.on_demand
    mark = "" if on_demand else _MARKS[layer.decision]
    place = "read on demand" if on_demand else outline.TITLES[layer.prompt].lower()
    screen.line()
    screen.say(
        (layer.id, "bold"),
        (f"  {place}  ", "dim"),
        (mark, "yellow"),
    )
    gutter = text(("  │ ", "dim"))
    shown = match.lines[:most_lines]
    for line in shown:
        screen.hanging(gutter, _highlighted(line.text.strip(), phrase.strip()), gutter)
    if more := len(match.lines) - len(shown):
        screen.line(gutter + text((f"and {counted(more, 'more line')}", "dim")))
    facts = {"owner": layer.owner, "change it in": layer.source, "takes effect": layer.takes_effect}
    screen.pairs(facts | ({"why": layer.reason} if mark else {}))


def _highlighted(line: str, phrase: str) -> Text:
    start, end = span(line, phrase)
    before, after = line[:start], line[end:]
    if len(before) > _CONTEXT_CHARS:
        before = f"…{before[-_CONTEXT_CHARS:]}"
    if len(after) > _CONTEXT_CHARS:
        after = f"{after[:_CONTEXT_CHARS]}…"
    return text(before, (line[start:end], "bold yellow"), after)
