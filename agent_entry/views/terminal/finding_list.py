"""What `check` found, and what it advises."""

from agent_entry.project.findings import Finding
from agent_entry.text import counted, first_few
from agent_entry.views.terminal.screen import Screen

_NAMED_SPACES = 10


def draw_findings(
    screen: Screen, findings: list[Finding], advice: list[Finding], spaces: int
) -> None:
    for finding in findings:
        _draw(screen, finding, "cause")
    for one in advice:
        _draw(screen, one, "advice")
    total = counted(len(findings), "finding") if findings else "No findings"
    screen.say(f"{total} in {counted(spaces, 'space')}.")


def _draw(screen: Screen, finding: Finding, label: str) -> None:
    screen.say((finding.file, "bold"))
    spaces = {"space": first_few(finding.spaces, _NAMED_SPACES)} if finding.spaces else {}
    screen.pairs(spaces | {label: finding.cause, "fix": finding.fix})
    screen.diff(finding.diff)
    screen.line()
