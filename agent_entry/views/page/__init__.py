"""One self-contained page for a report or a trace. It has no script and loads nothing."""

from collections.abc import Sequence
from pathlib import Path

from agent_entry.trace.read import Trace
from agent_entry.trace.records import Report
from agent_entry.views import bill, outline, story
from agent_entry.views.notices import unlike
from agent_entry.views.page import layer_chart
from agent_entry.views.page.elements import Html, join, prompt_text, tag

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_HEAD = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""
_SUMMARY_CHARS = 300
_OPEN_NOTICES = 10


def report_page(report: Report, remark: str) -> str:
    header = _header("Context report", report, remark, outline.facts(report.run))
    return _page(header, report, report.notices, [])


def trace_page(name: str, trace: Trace) -> str:
    report = trace.report()
    happened = [
        _section("Timeline", "rows", *map(_step, story.steps(trace))),
        _section("Opened", "", layer_chart.definitions(story.opened(trace), lines=True)),
        *map(_table, bill.tables(trace)),
    ]
    header = _header(f"Trace {name}", report, story.outcome(trace), story.facts(trace))
    return _page(header, report, trace.warnings + report.notices + story.unlisted(trace), happened)


def _header(kind: str, report: Report, remark: str, facts: dict[str, str]) -> Html:
    return tag(
        "header",
        "",
        tag("p", "kind", kind),
        tag("h1", "", outline.title(report.run)),
        tag("p", "remark", remark),
        layer_chart.definitions(facts),
    )


def _page(header: Html, report: Report, notices: Sequence[str], happened: list[Html]) -> str:
    main = tag(
        "main",
        "",
        header,
        layer_chart.overview(report.blocks) if report.blocks else "",
        _notices(notices),
        *happened,
        layer_chart.tables(report.blocks),
        tag("footer", "", "Made by agent-entry. This page holds chat text in the clear."),
    )
    style = Html(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))
    title = tag("title", "", f"{outline.title(report.run)} · agent-entry")
    return f"{_HEAD}{title}\n{tag('style', '', style)}\n{main}\n"


def _section(title: str, classes: str, *children: Html) -> Html:
    return tag("section", "", tag("h2", "", title), tag("div", f"card {classes}", *children))


def _notices(notices: Sequence[str]) -> Html:
    shown = unlike(notices)[:_OPEN_NOTICES]
    items = [tag("p", "", notice) for notice in shown]
    if rest := [tag("p", "", notice) for notice in notices if notice not in shown]:
        items.append(tag("details", "", tag("summary", "", f"{len(rest):,} more notices"), *rest))
    return tag("aside", "", *items) if items else join()


def _step(step: story.Step) -> Html:
    summary = tag(
        "summary",
        "",
        tag("span", "at", "" if step.seconds is None else f"{step.seconds:.2f} s"),
        tag("span", "name", step.kind),
        tag(
            "span",
            "what",
            tag("b", "", step.subagent) if step.subagent else "",
            tag("bdi", "", step.summary[:_SUMMARY_CHARS].replace("\n", " ")),
        ),
        tag("span", "number", story.duration(step.duration_ms)),
    )
    texts = [join(tag("h3", "", name), prompt_text(text)) for name, text in step.texts]
    inside = tag("div", "inside", *texts or [prompt_text(step.summary)])
    return tag("details", f"step {step.tone}{' nested' * bool(step.subagent)}", summary, inside)


def _table(table: bill.Table) -> Html:
    rows = [tag("tr", "", *(tag("td", "", cell) for cell in row)) for row in table.rows]
    head = tag("tr", "", *(tag("th", "", name) for name in table.columns))
    return _section(table.title, "", tag("table", "", head, *rows), tag("p", "remark", table.note))
