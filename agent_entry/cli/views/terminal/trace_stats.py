"""Where the tokens of many runs went."""

from datetime import UTC, tzinfo

from agent_entry.cli.commands.common.screen import Screen, dollars, number, share, text
from agent_entry.cli.traces import stats
from agent_entry.cli.traces.index import TraceFile
from agent_entry.cli.traces.stats import Destination
from agent_entry.runtime.text import counted, first_few

_COLUMNS = ("runs", "failed", "tokens in", "cached", "tokens out", "cost")
_MOST_LAYERS = 10
_MOST_SKILLS = 40


def draw_stats(screen: Screen, files: list[TraceFile], by: str, zone: tzinfo = UTC) -> None:
    days = dict.fromkeys(
        f"{file.started.astimezone(zone):%Y-%m-%d}" for file in (files[-1], files[0])
    )
    screen.say((counted(len(files), "run"), "bold"), (f"  {' to '.join(days)}, {zone}", "dim"))
    screen.line()
    groups = stats.groups(files, by, zone)
    total = stats.total(groups)
    unpriced = [file for file in files if file.unpriced]
    # By model, a group has prices for all its tokens or for none.
    partial = [] if by == "model" else [one.group for one in stats.groups(unpriced, by, zone)]
    rows = [_row(group, by, partial=group.group in partial) for group in groups]
    rows += [_row(total, by, partial=bool(unpriced))] if groups[1:] else []
    bars = [group.cost if total.cost else group.prompt_tokens for group in groups]
    screen.table((by, *_COLUMNS), rows, bars)
    note = f"Bars show {'cost' if total.cost else 'tokens in'}. Tokens in include cached ones."
    screen.say((note, "dim"), indent=2)
    if unpriced:
        unknown = (
            f"{counted(len(unpriced), 'run')} used a model without prices, at an unknown cost."
        )
        screen.say((unknown, "yellow"), indent=2)
    _draw_layers(screen, stats.layer_weights(files))
    screen.heading("Skills never opened", "each with the number of runs that listed it")
    skills = [f"{name} ({runs:,})" for name, runs in stats.unopened_skills(files).items()]
    screen.say(first_few(skills, _MOST_SKILLS) or "none", indent=2)


def draw_network(screen: Screen, found: list[Destination], runs: int, setting: str) -> None:
    screen.say((counted(runs, "run"), "bold"), f", {counted(len(found), 'destination')}")
    if found:
        screen.line()
        rows = [
            (one.destination, one.verdict, number(one.runs), number(len(one.callers)))
            for one in found
        ]
        screen.table(("destination", "verdict", "runs", "callers"), rows)
    screen.heading("To allow what was used, put this in .env")
    screen.line(text(f"  {setting}"))  # Never wrapped, so that it can be pasted.
    screen.say(("Check each entry first: any member may have sent the bot there.", "dim"), indent=2)


def _row(group: stats.Group, by: str, *, partial: bool) -> tuple[str, ...]:
    return (
        group.group or ("(no task)" if by == "task" else "(unknown)"),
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
