"""What `ask` and `replay` show, and the beginning and end of every trial's report."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from rich.console import Console
from rich.text import Text

from agent_entry.cli.commands.common.screen import Screen, cell, dollars, excerpt, lines, text
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.traces.compare import Change
from agent_entry.cli.trials.recording import Recording
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.scheduler import Bill, Scheduler
from agent_entry.cli.views.outcomes import actions, conditions, effects
from agent_entry.cli.views.terminal.changes import draw_change
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.text import counted, first_few

_NAME_WIDTH = 12
_MESSAGE_CHARS = 600
_SUBJECT_CHARS = 120
_MOST_CALLS = 12
_MOST_CHANGES = 20
_REMARK_STYLES = {"failed": "red", "recorded result": "dim"}


def bill_text(bill: Bill) -> str:
    requests = counted(bill.requests, "request")
    if not bill.cost:
        return f"{requests}, cost unknown" if bill.unpriced else requests
    return f"{requests}, {dollars(bill.cost, partial=bill.unpriced)}"


def draw_said(screen: Screen, who: str, style: str, body: Text) -> None:
    screen.hanging(text("  ") + cell(who, _NAME_WIDTH - 1, style) + " ", body)


def draw_question(screen: Screen, title: str, spec: RunSpec) -> None:
    payload = spec.payload
    screen.say((title, "bold"))
    screen.say((conditions(spec), "dim"))
    screen.line()
    message = text(excerpt(payload["prompt"], _MESSAGE_CHARS))
    draw_said(screen, payload.get("authorName") or "caller", "cyan", message)


def draw_sample(screen: Screen, sample: Sample, mark: str = "") -> None:
    who = (sample.report.run.bot.capitalize() or "bot") if sample.ok else "error"
    draw_said(screen, f"{who} {mark}", "green" if sample.ok else "red", sample_text(sample))


def draw_samples(screen: Screen, samples: list[Sample]) -> None:
    """Print equal samples once with their count, the commonest first."""
    for sample, count in _grouped(samples):
        if len(samples) > 1:
            screen.line()
        draw_sample(screen, sample, f"×{count}" if samples[1:] else "")


def draw_replay(
    screen: Screen, recording: Recording, changes: list[Change], samples: list[Sample]
) -> None:
    if samples[0].report.user:
        screen.heading(
            f"{counted(len(changes), 'layer')} changed" if changes else "No layer changed"
        )
    for change in changes[:_MOST_CHANGES]:
        draw_change(screen, change)
    if hidden := [change.id for change in changes[_MOST_CHANGES:]]:
        screen.say((f"and {first_few(hidden, 10)}; --json gives them", "dim"), indent=2)
    then = recording.sample
    old = [text(("Then", "bold"), (_model_of(then), "dim")), sample_text(then)]
    new = [text(("Now", "bold"), (_model_of(samples[0]), "dim"))]
    for sample, count in _grouped(samples):
        new += [text((f"{count} of {len(samples)}:", "dim"))] if samples[1:] else []
        new += [sample_text(sample), Text()]
    width, console = (screen.width - 3) // 2, Console()
    columns = (Text("\n").join(c).wrap(console, width, overflow="fold") for c in (old, new[:-1]))
    screen.line()
    for left, right in zip_longest(*columns):
        (left := left or Text()).truncate(width, pad=True)
        screen.line(left + text((" │ ", "dim")) + (right or Text()))


def draw_bill(screen: Screen, scheduler: Scheduler, notices: Sequence[Notice]) -> None:
    screen.notices(notices)
    screen.line()
    if scheduler.bill.stopped:
        limit = f"--max-cost {scheduler.bill.max_cost:g}"
        screen.say((f"Stopped at {limit}. Raise the limit to run the rest.", "yellow"))
    screen.say((bill_text(scheduler.bill), "dim"))


def sample_text(sample: Sample) -> Text:
    """Return the reply, followed by the tool calls and their effects."""
    if not sample.ok:
        said = lines(sample.error.split("\n"), "red")
    else:
        said = lines(sample.reply.split("\n")) if sample.reply else text(("(no reply)", "dim"))
    every, calls = actions(sample), len(sample.tools)
    done = [_action_text(*action) for action in every[:calls][:_MOST_CALLS]]
    if (more := calls - _MOST_CALLS) > 0:
        done.append(text((f"· and {counted(more, 'more call')}", "dim")))
    # Requests to the host have their own limit, so that many tool calls cannot hide them.
    done += [_action_text(*action) for action in every[calls:][:_MOST_CALLS]]
    done += [text((f"· {effect}", "dim")) for effect in effects(sample)]
    return Text("\n").join([said, *done])


def _action_text(action: str, remark: str) -> Text:
    note = (f"  ({remark})", _REMARK_STYLES.get(remark, "yellow")) if remark else ""
    return text((f"· {excerpt(action, _SUBJECT_CHARS)}", "dim"), note)


def _grouped(samples: list[Sample]) -> list[tuple[Sample, int]]:
    shown = [sample_text(sample).plain for sample in samples]
    return [(samples[shown.index(one)], count) for one, count in Counter(shown).most_common()]


def _model_of(sample: Sample) -> str:
    return f"  {sample.usage.provider}/{sample.usage.model}" if sample.usage.model else ""
