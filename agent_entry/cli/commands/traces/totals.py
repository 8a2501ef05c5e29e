"""`agent-entry traces stats` and `network`: where many runs spent tokens, and connected to."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from datetime import UTC, tzinfo

from pydantic import model_serializer

from agent_entry.cli.commands.common.console import warn
from agent_entry.cli.commands.common.report import AsObject, CommandReport, NotInJson, print_report
from agent_entry.cli.commands.common.screen import Screen, dollars, number, share, text
from agent_entry.cli.commands.traces.filters import add_filters, runs_among, selected, why_none
from agent_entry.cli.project.trace_folder import TraceFolder
from agent_entry.cli.traces import stats
from agent_entry.cli.traces.index import TraceFile
from agent_entry.runtime.text import counted, first_few

_COLUMNS = ("runs", "failed", "tokens in", "cached", "tokens out", "cost")
_MOST_LAYERS = 10
_MOST_SKILLS = 40


class StatsReport(CommandReport):
    groups: list[AsObject[stats.Group]]
    by: str
    zone: NotInJson[tzinfo]
    # Newest first.
    files: NotInJson[list[TraceFile]]
    why_none: str

    @model_serializer
    def _as_list(self) -> list[AsObject[stats.Group]]:
        return self.groups

    def draw(self, screen: Screen) -> None:
        files, zone = self.files, self.zone
        if not files:
            screen.say(self.why_none)
            return
        ends = (f"{file.started.astimezone(zone):%Y-%m-%d}" for file in (files[-1], files[0]))
        period = " to ".join(dict.fromkeys(ends))
        screen.say((counted(len(files), "run"), "bold"), (f"  {period}, {zone}", "dim"))
        screen.line()
        self._draw_groups(screen)
        if not any(file.is_traced for file in files):
            return  # A record knows nothing of layers and skills.
        _draw_layers(screen, stats.layer_weights(files))
        screen.heading("Skills never opened", "each with the number of runs that listed it")
        skills = [f"{name} ({runs:,})" for name, runs in stats.unopened_skills(files).items()]
        screen.say(first_few(skills, _MOST_SKILLS) or "none", indent=2)

    def _draw_groups(self, screen: Screen) -> None:
        groups, by, total = self.groups, self.by, stats.total(self.groups)
        unpriced = [file for file in self.files if file.summary.unpriced]
        # By model, a group has prices for all its tokens or for none.
        partial = [] if by == "model" else [g.group for g in stats.groups(unpriced, by, self.zone)]
        names = stats.callers_names(self.files) if by == "caller" else {}
        nameless = "(no task)" if by == "task" else "(unknown)"
        rows = [
            _row(names.get(one.group, one.group or nameless), one, partial=one.group in partial)
            for one in groups
        ]
        if len(groups) > 1:
            rows.append(_row(total.group, total, partial=bool(unpriced)))
        bars = [group.cost if total.cost else group.prompt_tokens for group in groups]
        screen.table((by, *_COLUMNS), rows, bars)
        note = f"Bars show {'cost' if total.cost else 'tokens in'}. Tokens in include cached ones."
        screen.say((note, "dim"), indent=2)
        if unpriced:
            runs = counted(len(unpriced), "run")
            warning = f"{runs} used a model without prices, at an unknown cost."
            screen.say((warning, "yellow"), indent=2)


class NetworkReport(CommandReport):
    # Only the runs that recorded their connections.
    runs: int
    destinations: list[AsObject[stats.Destination]]
    setting: str | None
    why_none: NotInJson[str]

    def draw(self, screen: Screen) -> None:
        if self.setting is None:
            screen.say(self.why_none)
            return
        found = counted(len(self.destinations), "destination")
        screen.say((counted(self.runs, "run"), "bold"), f", {found}")
        if self.destinations:
            screen.line()
            rows = [
                (one.destination, one.verdict, number(one.runs), number(len(one.callers)))
                for one in self.destinations
            ]
            screen.table(("destination", "verdict", "runs", "callers"), rows)
        screen.heading("To allow what was used, put this in .env")
        screen.line(text(f"  {self.setting}"))  # Never wrapped, so that it can be pasted.
        warning = "Check each entry first: any member may have sent the bot there."
        screen.say((warning, "dim"), indent=2)


def add_stats_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        choices=stats.GROUPINGS,
        default="space",
        help="group the runs by this (default: space)",
    )
    add_filters(parser)


def run_stats(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    files = runs_among(selected(arguments, traces, records=True)[: arguments.limit])
    zone = traces.zone(environ) if arguments.by == "day" else UTC
    report = StatsReport(
        groups=stats.groups(files, arguments.by, zone),
        by=arguments.by,
        zone=zone,
        files=files,
        why_none=why_none(arguments, traces),
    )
    print_report(report, arguments, environ)


def run_network(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    files = runs_among(selected(arguments, traces)[: arguments.limit])
    watched = [file for file in files if file.run.network not in ("", "open")]
    if unwatched := len(files) - len(watched):
        warn(
            f"No connections were recorded in {counted(unwatched, 'run')} that had "
            "AGENT_NETWORK=open. Any other value records them, even public,private."
        )
    if partial := sum("network_unrecorded" in file.notices for file in watched):
        warn(f"{counted(partial, 'run')} had too many destinations to record them all.")
    found = stats.destinations(watched)
    unrecorded = "No run has a record of its connections."
    report = NetworkReport(
        runs=len(watched),
        destinations=found,
        setting=stats.setting_for(found) if watched else None,
        why_none=unrecorded if files else why_none(arguments, traces),
    )
    print_report(report, arguments, environ)


def _row(name: str, group: stats.Group, *, partial: bool) -> tuple[str, ...]:
    return (
        name,
        *map(number, (group.runs, group.failed)),
        _short(group.prompt_tokens),
        share(group.cache_read_tokens, group.prompt_tokens),
        _short(group.output_tokens),
        dollars(group.cost, partial=partial) if group.prompt_tokens or group.cost else "-",
    )


def _draw_layers(screen: Screen, weights: list[stats.Weight]) -> None:
    if not weights:
        return
    whole = sum(weight.tokens_estimated for weight in weights)
    rows = [
        (name, number(runs), f"~{tokens // runs:,}", share(tokens, whole))
        for name, runs, tokens in weights[:_MOST_LAYERS]
    ]
    screen.heading("Heaviest layers", "estimated, in each run's first prompt")
    bars = [weight.tokens_estimated for weight in weights[:_MOST_LAYERS]]
    screen.table(("layer", "runs", "tokens a run", "share"), rows, bars)


def _short(tokens: int) -> str:
    return number(tokens) if tokens < 10**6 else f"{tokens / 10**6:,.1f}M"
