"""`agent-entry test`: whether the bot still behaves as its cases say."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from agent_entry.cli.commands import trial_options
from agent_entry.cli.commands.common.page import (
    add_page_flag,
    check_page_path,
    is_writable,
    write_page,
)
from agent_entry.cli.commands.common.report import print_report
from agent_entry.cli.commands.test.junit import junit
from agent_entry.cli.commands.test.report import CaseReport, SuiteReport
from agent_entry.cli.project.config import read_text
from agent_entry.cli.project.profile_folder import ProfileProject
from agent_entry.cli.project.project import OptionNames, Project
from agent_entry.cli.trials.cases import DEFAULT_FILE, Case, read_cases
from agent_entry.cli.trials.suite import PlannedCase, run_cases
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.notices import Notice

EXAMPLE = "agent-entry test --repeat 5 --junit report.xml"

_OF_A_CASE = ("unknown_caller", "unknown_role", "unknown_attachment")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help=f"the test file (default: {DEFAULT_FILE})",
    )
    parser.add_argument(
        "--filter",
        default="",
        metavar="TEXT",
        help="run only cases whose description contains TEXT",
    )
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write a JUnit report")
    add_page_flag(parser, "also write the results as a self-contained web page")
    trial_options.add_repeat_flag(parser, default=3)
    trial_options.add_trial_flags(parser)
    trial_options.add_judge_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    setup = trial_options.TrialSetup(arguments, environ)
    setup.project.options = OptionNames("space", "caller", "task")
    folder = arguments.profile or arguments.project or Path()
    if isinstance(setup.project, ProfileProject) and setup.project.folder == Path.cwd():
        folder = Path()
    file = arguments.file or folder.expanduser() / DEFAULT_FILE
    wanted = arguments.filter.casefold()
    cases = [case for case in read_cases(file) if wanted in case.title.casefold()]
    if not cases:
        raise UsageError(f"No description in {file} has '{arguments.filter}'. Change --filter.")
    code = _extensions_code(setup.project)
    planned = [_planned(setup, file, case)._replace(extensions=code) for case in cases]
    if arguments.junit:
        _check_report_path(arguments.junit)
    if page := arguments.html:
        check_page_path(page)
        if arguments.junit and page.resolve() == arguments.junit.resolve():
            raise UsageError("--html and --junit name the same file. Give each its own.")
    with setup.scheduler() as scheduler:
        outcomes = run_cases(scheduler, planned, arguments.repeat)
    report = SuiteReport(
        file=str(file),
        ok=all(outcome.status == "passed" for outcome in outcomes),
        tests=list(map(CaseReport.of, outcomes)),
        notices=setup.notices(scheduler),
        bill=scheduler.bill,
    )
    if arguments.junit:
        arguments.junit.write_text(junit(report), encoding="utf-8")
    print_report(report, arguments, environ)
    if page:
        scope = f"only cases with “{arguments.filter}”" if arguments.filter else ""
        mask = setup.mask(spec for outcome in outcomes for spec in outcome.specs)
        write_page(page, report.page(scope, mask))
    return 0 if report.ok else 1


def _planned(setup: trial_options.TrialSetup, file: Path, case: Case) -> PlannedCase:
    place, project = f"{file}, line {case.line}", setup.project
    turns = [case.in_isolation, *(turn.situation for turn in case.turns[1:])]
    try:
        specs = list(map(setup.spec, turns))
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
    # Each turn carries the notices of them all, as the later ones may never run.
    notices = case.notices + [
        one.about(place) if one.code in _OF_A_CASE else one
        for spec in specs
        for one in spec.notices
    ]
    space = project.space(specs[0].payload["spaceId"])
    window = space.window(project.config.get("CONTEXT_WINDOW_SIZE"))
    if not window and (case.situation.history or case.turns[1:]):
        cause = f"The live bot gets no history in {space.id}, as its context.mode is not context."
        notices.append(Notice(cause, code="no_history", source=place))
    return PlannedCase(case, [replace(spec, notices=notices) for spec in specs], window)


def _extensions_code(project: Project) -> dict[str, str]:
    return {
        name: "\n".join(map(read_text, sorted(folder.glob("*.[jt]s"))))
        for name, folder in project.extensions.items()
        if folder != project.companion_dir
    }


def _check_report_path(path: Path) -> None:
    """Refuse a bad --junit path before any money is spent."""
    if path.is_file() and path.stat().st_size and b"<testsuite" not in path.read_bytes():
        raise UsageError(f"{path} is not a JUnit report, and is kept. Give --junit a new file.")
    if not is_writable(path):
        raise UsageError(f"Cannot write {path}. Give --junit a file in a folder of yours.")
