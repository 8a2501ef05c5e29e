"""What `ask` and `replay` show, and the beginning and end of every trial's report."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from rich.console import Console
from rich.text import Text

from agent_entry.text import counted, first_few
from agent_entry.trace.compare import Change
from agent_entry.trial.recording import Recording
from agent_entry.trial.sample import Call, Sample
from agent_entry.trial.scene import Scene
from agent_entry.trial.scheduler import Bill, Lab
from agent_entry.views.bill import dollars
from agent_entry.views.terminal.changes import draw_change
from agent_entry.views.terminal.screen import Screen, cell, excerpt, lines, text

_NAME_WIDTH = 12
_MESSAGE_CHARS = 600
_SUBJECT_CHARS = 120
_MOST_CALLS = 12
_MOST_CHANGES = 20
_HANDLING = {
    "ran": ("", ""),
    "recorded": ("  (recorded result)", "dim"),
    "not_run": ("  (not run)", "yellow"),
    "refused": ("  (refused: outside the copy)", "yellow"),
}


def bill_text(bill: Bill) -> str:
    return f"{counted(bill.requests, 'request')}, {dollars(bill.cost) if bill.cost else '$0'}"


def draw_said(screen: Screen, who: str, style: str, body: Text) -> None:
    screen.hanging(text("  ") + cell(who, _NAME_WIDTH - 1, style) + " ", body)


def draw_question(screen: Screen, title: str, scene: Scene) -> None:
    payload, without = scene.payload, ", ".join(scene.orders.without)
    screen.say((title, "bold"))
    facts = [
        f"{payload['callerId']} ({payload['callerRole']}) in {payload['spaceId']}",
        ", then ".join(scene.models),
        without and f"without {without}",
    ]
    screen.say((" · ".join(filter(None, facts)), "dim"))
    screen.line()
    message = text(excerpt(payload["prompt"], _MESSAGE_CHARS))
    draw_said(screen, payload.get("authorName") or "caller", "cyan", message)


def draw_sample(screen: Screen, sample: Sample, mark: str = "") -> None:
    who = (sample.report.run.bot.capitalize() or "bot") if sample.ok else "error"
    draw_said(screen, f"{who} {mark}", "green" if sample.ok else "red", sample_text(sample))


def draw_samples(screen: Screen, samples: list[Sample]) -> None:
    """Like samples are shown once, the commonest first."""
    for sample, count in _grouped(samples):
        if len(samples) > 1:
            screen.line()
        draw_sample(screen, sample, f"×{count}" * (len(samples) > 1))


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
        new += [text((f"{count} of {len(samples)}:", "dim"))] * (len(samples) > 1)
        new += [sample_text(sample), Text()]
    width, console = (screen.width - 3) // 2, Console()
    columns = (Text("\n").join(c).wrap(console, width, overflow="fold") for c in (old, new[:-1]))
    screen.line()
    for left, right in zip_longest(*columns):
        (left := left or Text()).truncate(width, pad=True)
        screen.line(left + text((" │ ", "dim")) + (right or Text()))


def draw_bill(screen: Screen, lab: Lab, notices: Sequence[str]) -> None:
    screen.notices(notices)
    screen.line()
    if lab.bill.stopped:
        limit = f"--max-cost {lab.bill.max_cost:g}"
        screen.say((f"Stopped at {limit}. Raise it to have the rest.", "yellow"))
    screen.say((bill_text(lab.bill), "dim"))


def sample_text(sample: Sample) -> Text:
    """The reply, and below it what was done on the way."""
    if not sample.ok:
        said = lines(sample.error.split("\n"), "red")
    else:
        said = lines(sample.reply.split("\n")) if sample.reply else text(("(no reply)", "dim"))
    done = [_call_text(call) for call in sample.tools[:_MOST_CALLS]]
    if (more := len(sample.tools) - _MOST_CALLS) > 0:
        done.append(text((f"· and {counted(more, 'more call')}", "dim")))
    done += [
        text((f"· host {call['method']} {call['path']}", "dim"), ("  (not carried out)", "yellow"))
        for call in sample.host_calls[:_MOST_CALLS]
    ]
    if sample.files_changed:
        done.append(text(("· changes ", "dim"), (first_few(sample.files_changed, 8), "yellow")))
    if sample.answered_by:
        done.append(text((f"· answered by {sample.answered_by}", "dim")))
    return Text("\n").join([said, *done])


def _call_text(call: Call) -> Text:
    name = f"{call.subagent}: {call.name}" if call.subagent else call.name
    failed = call.is_error and call.handling == "ran"
    remark = ("  (failed)", "red") if failed else _HANDLING[call.handling]
    return text((f"· {name} {excerpt(call.subject, _SUBJECT_CHARS)}", "dim"), remark)


def _grouped(samples: list[Sample]) -> list[tuple[Sample, int]]:
    shown = [sample_text(sample).plain for sample in samples]
    return [(samples[shown.index(one)], count) for one, count in Counter(shown).most_common()]


def _model_of(sample: Sample) -> str:
    return f"  {sample.usage.provider}/{sample.usage.model}" if sample.usage.model else ""
