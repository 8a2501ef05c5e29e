"""What `check` found, and what it advises."""

from agent_entry.cli.commands.common.screen import Screen, text
from agent_entry.cli.project.advice import Advice
from agent_entry.cli.project.findings import Finding
from agent_entry.runtime.text import counted, first_few

_NAMED_SPACES = 10


def draw_findings(
    screen: Screen, findings: list[Finding], advice: list[Advice], spaces: int
) -> None:
    for finding in findings:
        _draw(screen, finding, "cause")
    draw_advice(screen, advice)
    total = counted(len(findings), "finding") if findings else "No findings"
    screen.say(f"{total} in {counted(spaces, 'space')}.")


def draw_advice(screen: Screen, advice: list[Advice]) -> None:
    for one in advice:
        _draw(screen, one, "advice", one.line)


def _draw(screen: Screen, finding: Finding, label: str, line: str = "") -> None:
    screen.say((finding.file, "bold"))
    spaces = {"space": first_few(finding.spaces, _NAMED_SPACES)} if finding.spaces else {}
    screen.pairs(spaces | {label: finding.cause, "fix": finding.fix})
    if line:  # Never wrapped, so that it can be pasted.
        screen.line(text("    ", (line, "bold")))
    screen.diff(finding.diff)
    screen.line()
