"""The pages for a preview and a trace. Each is one file, has no script and loads nothing."""

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.traces import timeline
from agent_entry.cli.traces.read import Trace
from agent_entry.cli.traces.schema import Report
from agent_entry.cli.views import bill
from agent_entry.cli.views.page import layer_chart
from agent_entry.cli.views.page.elements import (
    Html,
    bar,
    column_heads,
    document,
    gist,
    join,
    notice_box,
    prompt_text,
    said,
    section,
    table,
    tag,
)


def report_page(report: Report, remark: str) -> str:
    refusals = outline.refusals(report)
    return document(
        "Context report",
        outline.title(report.run),
        remark,
        *(tag("p", "card failure", refusal) for refusal in refusals),
        layer_chart.definitions(outline.facts(report.run)),
        layer_chart.overview(report.layers) if report.layers else "",
        notice_box([notice for notice in report.notices if notice.code != outline.REFUSAL]),
        layer_chart.tables(report.layers),
    )


def trace_page(name: str, trace: Trace) -> str:
    report, facts = trace.report(), outline.facts(trace.run)
    return document(
        f"Trace {name}",
        outline.title(report.run),
        timeline.outcome(trace),
        _exchange(trace),
        _timeline(timeline.nested_steps(trace)),
        notice_box(trace.warnings + report.notices + timeline.unlisted(trace)),
        *(
            section(one.title, "", table(one.columns, one.rows), tag("p", "remark", one.note))
            for one in bill.tables(trace)
        ),
        section("Opened", "", layer_chart.definitions(timeline.opened(trace), lines=True)),
        section("Run", "", layer_chart.definitions(facts)) if facts else "",
        layer_chart.overview(report.layers) if report.layers else "",
        layer_chart.tables(report.layers),
    )


def _exchange(trace: Trace) -> Html:
    run, result = trace.run, trace.result
    if result and result.ok:
        answer = said("Reply", result.reply or timeline.NO_REPLY, "good")
    else:
        answer = said("No reply", result.error if result else timeline.NO_RESULT, "bad")
    who = f"Message from {run.caller_name or run.caller or 'an unknown caller'}"
    message = said(who, trace.message, "message") if trace.message else ""
    return tag("section", "card exchange", message, answer)


def _timeline(steps: list[timeline.Step]) -> Html:
    end = max(((one.seconds or 0) + (one.duration_ms or 0) / 1000 for one in steps), default=0)
    heads = column_heads(
        "step", at="start", name="step", what="detail", bar=f"0 to {end:,.1f} s", number="took"
    )
    rows, agent = [], None
    for step in steps:
        if step.subagent and step.subagent != agent:
            rows.append(tag("p", "agent", "subagent ", tag("bdi", "", step.subagent)))
        rows.append(_step(step, end or 1))
        agent = step.subagent
    return section("Timeline", "rows", heads, *rows)


def _step(step: timeline.Step, end: float) -> Html:
    seconds = step.seconds
    summary = tag(
        "summary",
        "",
        tag("span", "at", "" if seconds is None else f"{seconds:.2f} s"),
        tag("span", "name", step.kind),
        gist(step.summary),
        tag("span", "bar")
        if seconds is None
        else bar(max(0, seconds) / end, (step.duration_ms or 0) / 1000 / end),
        tag("span", "number", timeline.duration(step.duration_ms)),
    )
    texts = [join(tag("h3", "", name), prompt_text(text)) for name, text in step.texts]
    inside = tag("div", "inside", *texts or [prompt_text(step.summary)])
    return tag("details", f"step {step.tone} {'nested' if step.subagent else ''}", summary, inside)
