"""`agent-entry apply`: make the live spaces match a profile's folder."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from agent_entry.cli.commands.check import FindingRow, draw_findings
from agent_entry.cli.commands.common.console import (
    add_host_flag,
    add_json_flag,
    confirm,
    is_interactive,
)
from agent_entry.cli.commands.common.report import (
    CommandReport,
    NotInJson,
    ReportPart,
    print_report,
)
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.project import add_project_flag
from agent_entry.cli.project.apply_plan import Plan, Step, label
from agent_entry.cli.project.applying import Outcome, carry_out
from agent_entry.cli.project.profile_folder import SPACES, ProfileProject, open_project
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.text import counted, first_few

EXAMPLE = "agent-entry apply --profile ~/my-profile --project ~/my-bot"

_REFUSED = "The folder has mistakes."
_NOT_ASKED = "Add --yes to make these changes, or run this on a terminal."
_DECLINED = "You declined."


class ChangeRow(ReportPart):
    space: str
    section: str
    key: str
    change: str
    diff: list[str]
    done: bool
    label: NotInJson[str]

    @classmethod
    def of(cls, step: Step, outcome: Outcome) -> Self:
        return cls(**step._asdict(), done=step in outcome.done, label=label(step))


class ApplyReport(CommandReport):
    ok: bool
    dry_run: bool
    error: str | None
    # The mistakes that kept anything from being changed.
    refusals: list[FindingRow]
    changes: list[ChangeRow]
    # The differences that `apply` leaves.
    left: list[FindingRow]
    has_begun: NotInJson[bool]

    def draw_plan(self, screen: Screen) -> None:
        for row in () if self.refusals else self.changes:
            screen.say((f"{row.change:<8}{row.label}", "bold"), (f"  in {row.space}", "dim"))
            screen.diff(row.diff)
            screen.line()
        left = [one._replace(diff=[]) for one in self.left]
        draw_findings(screen, self.refusals or left, "cause" if self.refusals else "left")

    def draw(self, screen: Screen) -> None:
        done, every = sum(row.done for row in self.changes), counted(len(self.changes), "change")
        if self.error and self.has_begun:
            for row in self.changes:
                state = "done" if row.done else "not done"
                screen.pairs({f"{state:<8}": f"{row.change} {row.label} in {row.space}"}, indent=0)
            screen.say((self.error, "red"))
            screen.say(f"Made {done:,} of {every}. Remove the cause, and run this again.")
        elif self.error:
            screen.say((self.error, "red"), " Nothing was changed.")
        else:
            made = f"Would make {every}." if self.dry_run else f"Made {every}."
            screen.say(made if self.changes else "There is nothing to change.")
        if self.left and not self.error:
            screen.say(f"That leaves {counted(len(self.left), 'difference')}, listed above.")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--profile",
        type=Path,
        metavar="DIR",
        help="the profile's folder (default: the current one)",
    )
    add_project_flag(parser)
    parser.add_argument("--space", metavar="S", help="apply only this space (default: all)")
    add_host_flag(parser, "the host (default: the project's port here)")
    consent = parser.add_mutually_exclusive_group()
    consent.add_argument("--yes", action="store_true", help="make the changes without asking")
    consent.add_argument("--dry-run", action="store_true", help="only show the changes")
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    plan, screen = _plan(arguments), Screen(environ)
    refusals = plan.refusals()

    def report_of(outcome: Outcome) -> ApplyReport:
        return ApplyReport(
            ok=not outcome.error,
            dry_run=arguments.dry_run,
            error=outcome.error or None,
            refusals=refusals,
            changes=[ChangeRow.of(step, outcome) for step in plan.steps],
            left=plan.left,
            has_begun=outcome.has_begun,
        )

    outcome = Outcome(error=_REFUSED if refusals else "")
    if not arguments.json:
        report_of(outcome).draw_plan(screen)
    if plan.steps and not (refusals or arguments.dry_run):
        objection = _objection(arguments)
        outcome = Outcome(error=objection) if objection else carry_out(plan, arguments.host)
    report = report_of(outcome)
    print_report(report, arguments, environ)
    return 0 if report.ok else 1


def _plan(arguments: Namespace) -> Plan:
    profile = open_project(arguments.project or Path(), arguments.profile)
    if not (isinstance(profile, ProfileProject) and profile.live):
        raise UsageError("Give --profile the profile's folder, and --project the host's.")
    if not profile.live.data_dir.is_dir():
        raise UsageError(
            f"{profile.live.data_dir} is missing. Give --project the folder from which the host is "
            "started, and start it once."
        )
    if not (spaces := list(profile.space_files)):
        raise UsageError(
            f"{profile.folder} has no folders in {SPACES}/. `agent-entry dump` makes one."
        )
    if arguments.space not in (None, *spaces):
        raise UsageError(
            f"The profile has no space '{arguments.space}'. Choices: {first_few(spaces, 30)}."
        )
    return Plan(profile, [arguments.space] if arguments.space else spaces)


def _objection(arguments: Namespace) -> str:
    if arguments.yes:
        return ""
    if arguments.json or not is_interactive():
        return _NOT_ASKED
    return "" if confirm("Make these changes?") else _DECLINED
