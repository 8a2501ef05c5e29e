"""The page for a preview."""

from agent_entry.cli.commands.common.page import render
from agent_entry.cli.traces.schema import Report


def report_page(report: Report, remark: str) -> str:
    return render("inspect.html", report=report, remark=remark)
