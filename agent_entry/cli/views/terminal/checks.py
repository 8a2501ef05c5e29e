"""What `verify` shows."""

from collections.abc import Sequence

from agent_entry.cli.commands.common.screen import Screen, lines, text
from agent_entry.cli.image.checks import Check
from agent_entry.cli.image.engine import Image
from agent_entry.runtime.text import counted

_MOST_PROBLEMS = 10


def show(screen: Screen, image: Image, note: str | None, checks: Sequence[Check]) -> None:
    screen.say((image.name, "bold"), (f"  {image.id.removeprefix('sha256:')[:12]}", "dim"))
    if note:
        screen.say(note)
    screen.line()
    for check in checks:
        _show_check(screen, check)
    screen.line()
    if failed := sum(not check.ok for check in checks):
        screen.say((f"{failed} of {len(checks)} checks failed.", "bold red"))
    else:
        warnings = sum(len(check.warnings) for check in checks)
        but = f", with {counted(warnings, 'warning')}" if warnings else ""
        screen.say((f"All {len(checks)} checks passed{but}.", "bold green"))


def _show_check(screen: Screen, check: Check) -> None:
    lead = text(
        ("  ok    ", "green") if check.ok else ("  FAIL  ", "bold red"), f"{check.name:<10}"
    )
    shown = check.problems[:_MOST_PROBLEMS] or [check.detail]
    if (more := len(check.problems) - _MOST_PROBLEMS) > 0:
        shown.append(f"and {more:,} more, which --json lists")
    screen.hanging(lead, lines(shown))
    for remark in filter(None, (check.fix, *check.warnings)):
        screen.say((remark, "yellow"), indent=lead.cell_len)
