"""What the reports of `ask`, `replay`, `blame` and `test` share: samples, and the bill."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Self

from pydantic import computed_field
from rich.text import Text

from agent_entry.cli.commands.common.page import render
from agent_entry.cli.commands.common.report import (
    AsObject,
    NotInJson,
    ReportPart,
    ReportWithNotices,
    dumped_by,
)
from agent_entry.cli.commands.common.screen import Screen, cell, dollars, excerpt, lines, text
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.traces.schema import UsageRecord
from agent_entry.cli.trials.sample import Call, Sample
from agent_entry.cli.trials.scheduler import Bill
from agent_entry.runtime.text import counted, first_few

# Replaces the secrets in a text.
Mask = Callable[[str], str]

_NAME_WIDTH = 12
_MESSAGE_CHARS = 600
_SUBJECT_CHARS = 120
_MOST_CALLS = 12
_REMARK_STYLES = {"failed": "red", "recorded result": "dim"}
_HANDLING = {
    "ran": "",
    "recorded": "recorded result",
    "not_run": "not run",
    "refused": "refused: outside the copy",
}


class SampleReport(ReportPart):
    ok: bool
    reply: str
    error: str | None
    tools: list[AsObject[Call]]
    files_changed: list[str]
    host_calls: list[dict[str, str]]
    usage: Annotated[UsageRecord, dumped_by(partial(UsageRecord.model_dump, by_alias=True))]
    bot: NotInJson[str]
    # The model that answered, if there was a choice.
    answered_by: NotInJson[str]

    @classmethod
    def of(cls, sample: Sample, **more: Any) -> Self:
        """`more` are the fields that a subclass adds."""
        return cls(
            ok=sample.ok,
            reply=sample.reply,
            error=sample.error or None,
            tools=sample.tools,
            files_changed=sample.files_changed,
            host_calls=sample.host_calls,
            usage=sample.usage,
            bot=sample.report.run.bot,
            answered_by=sample.answered_by,
            **more,
        )

    def actions(self) -> list[tuple[str, str]]:
        """List the tool calls and then the requests to the host, each with a remark or ""."""
        to_the_host = [f"host {call['method']} {call['path']}" for call in self.host_calls]
        return [*map(_action, self.tools), *((call, "not carried out") for call in to_the_host)]

    def effects(self) -> list[str]:
        changed = [f"changes {first_few(self.files_changed, 8)}"] if self.files_changed else []
        return changed + ([f"answered by {self.answered_by}"] if self.answered_by else [])

    def as_text(self) -> Text:
        """Return the reply, followed by the tool calls and their effects."""
        if not self.ok:
            said = lines((self.error or "").split("\n"), "red")
        else:
            said = lines(self.reply.split("\n")) if self.reply else text(("(no reply)", "dim"))
        every, calls = self.actions(), len(self.tools)
        done = [_action_text(*action) for action in every[:calls][:_MOST_CALLS]]
        if (more := calls - _MOST_CALLS) > 0:
            done.append(text((f"· and {counted(more, 'more call')}", "dim")))
        # Requests to the host have their own limit, so that many tool calls cannot hide them.
        done += [_action_text(*action) for action in every[calls:][:_MOST_CALLS]]
        done += [text((f"· {effect}", "dim")) for effect in self.effects()]
        return Text("\n").join([said, *done])


class TrialReport(ReportWithNotices):
    bill: NotInJson[Bill]

    @computed_field
    def requests(self) -> int:
        return self.bill.requests

    @computed_field
    def cost(self) -> float:
        return self.bill.cost

    @computed_field
    def stopped(self) -> bool:
        return self.bill.stopped

    def draw_bill(self, screen: Screen) -> None:
        screen.notices(self.notices)
        screen.line()
        if self.bill.stopped:
            limit = f"--max-cost {self.bill.max_cost:g}"
            screen.say((f"Stopped at {limit}. Raise the limit to run the rest.", "yellow"))
        screen.say((bill_text(self.bill), "dim"))

    def render(self, template: str, scope: str, mask: Mask, **values: Any) -> str:
        """Render a trial's page. `scope` says what was run.

        A trial's layers are not redacted, and a page is made to be passed on. So the template
        must apply `mask` to every text that may come from the project.
        """
        stopped = f"stopped at --max-cost {self.bill.max_cost:g}" if self.bill.stopped else ""
        return render(
            template,
            report=self,
            about=" · ".join(filter(None, (scope, bill_text(self.bill), stopped))),
            notices=[notice.map_text(mask) for notice in self.notices],
            mask=mask,
            conditions=conditions,
            **values,
        )


class MessageReport(TrialReport):
    """The report of a trial of one message."""

    title: NotInJson[str]
    spec: NotInJson[RunSpec]

    @computed_field
    def space(self) -> str:
        return str(self.spec.payload["spaceId"])

    @computed_field
    def caller(self) -> str:
        return str(self.spec.payload["callerId"])

    @computed_field
    def message(self) -> str:
        return str(self.spec.payload["prompt"])

    @computed_field
    def models(self) -> list[str]:
        return self.spec.models

    @computed_field
    def without(self) -> list[str]:
        return self.spec.overrides.without

    def draw_question(self, screen: Screen) -> None:
        payload = self.spec.payload
        screen.say((self.title, "bold"))
        screen.say((conditions(self.spec), "dim"))
        screen.line()
        message = text(excerpt(payload["prompt"], _MESSAGE_CHARS))
        _draw_said(screen, payload.get("authorName") or "caller", "cyan", message)


def conditions(spec: RunSpec) -> str:
    """Name the caller, the space, the models and the layers that were left out."""
    payload, without = spec.payload, ", ".join(spec.overrides.without)
    facts = [
        f"{payload['callerId']} ({payload['callerRole']}) in {payload['spaceId']}",
        ", then ".join(spec.models),
        without and f"without {without}",
    ]
    return " · ".join(filter(None, facts))


def bill_text(bill: Bill) -> str:
    requests = counted(bill.requests, "request")
    if not bill.cost:
        return f"{requests}, cost unknown" if bill.unpriced else requests
    return f"{requests}, {dollars(bill.cost, partial=bill.unpriced)}"


def draw_samples(screen: Screen, samples: list[SampleReport]) -> None:
    """Print equal samples once with their count, the commonest first."""
    for sample, count in grouped(samples):
        who = (sample.bot.capitalize() or "bot") if sample.ok else "error"
        if len(samples) > 1:
            screen.line()
            who += f" ×{count}"
        _draw_said(screen, who, "green" if sample.ok else "red", sample.as_text())


def grouped(samples: list[SampleReport]) -> list[tuple[SampleReport, int]]:
    shown = [sample.as_text().plain for sample in samples]
    return [(samples[shown.index(one)], count) for one, count in Counter(shown).most_common()]


def _draw_said(screen: Screen, who: str, style: str, body: Text) -> None:
    screen.hanging(text("  ") + cell(who, _NAME_WIDTH - 1, style) + " ", body)


def _action(call: Call) -> tuple[str, str]:
    name = f"{call.subagent}: {call.name}" if call.subagent else call.name
    failed = call.is_error and call.handling == "ran"
    return f"{name} {call.subject}", "failed" if failed else _HANDLING[call.handling]


def _action_text(action: str, remark: str) -> Text:
    note = (f"  ({remark})", _REMARK_STYLES.get(remark, "yellow")) if remark else ""
    return text((f"· {excerpt(action, _SUBJECT_CHARS)}", "dim"), note)
