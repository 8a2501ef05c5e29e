"""`agent-entry verify`: prove that an image holds this code and works."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from agent_entry import IMAGE
from agent_entry.cli.commands.common.console import add_host_flag, add_json_flag
from agent_entry.cli.commands.common.report import CommandReport, print_report
from agent_entry.cli.commands.common.screen import Screen, lines, text
from agent_entry.cli.image import manifest, probe, safety
from agent_entry.cli.image.checks import (
    Check,
    check_derived,
    check_extensions,
    check_image,
    check_runtime,
    check_selected,
    check_started,
)
from agent_entry.cli.image.engine import open_image
from agent_entry.cli.image.running_host import derived_image, derived_repository
from agent_entry.cli.project import Project, skill_access, startup
from agent_entry.runtime.early_settings import PREFIX
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.text import counted, inert

# No real heading here, or a search of the image would find it in this very file.
EXAMPLE = 'agent-entry verify mercury-agent:python --marker "words that you added"'

_MOST_PROBLEMS = 10


class VerifyReport(CommandReport):
    ok: bool
    image: str
    id: str
    note: str | None
    checks: list[Check]

    def draw(self, screen: Screen) -> None:
        screen.say((self.image, "bold"), (f"  {self.id.removeprefix('sha256:')[:12]}", "dim"))
        if self.note:
            screen.say(self.note)
        screen.line()
        for check in self.checks:
            _draw_check(screen, check)
        screen.line()
        if failed := sum(not check.ok for check in self.checks):
            screen.say((f"{failed} of {len(self.checks)} checks failed.", "bold red"))
        else:
            warnings = sum(len(check.warnings) for check in self.checks)
            but = f", with {counted(warnings, 'warning')}" if warnings else ""
            screen.say((f"All {len(self.checks)} checks passed{but}.", "bold green"))


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "image",
        nargs="?",
        metavar="IMAGE",
        help=f"the image (default: that of --project, else $MERCURY_AGENT_IMAGE, else {IMAGE})",
    )
    parser.add_argument(
        "--marker",
        action="append",
        default=[],
        metavar="TEXT",
        help="also check that the image's code or prompts contain TEXT; may be repeated",
    )
    add_host_flag(parser, "check the image that the running host at URL uses")
    parser.add_argument(
        "--project",
        type=Path,
        metavar="DIR",
        help="check this project's image and safety settings (with --host: the current folder)",
    )
    parser.add_argument(
        "--privileged", action="store_true", help="start the container privileged, as some hosts do"
    )
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    if not all(marker.strip() for marker in arguments.marker):
        raise UsageError("A blank --marker would match any image. Give it some text.")
    project = _project(arguments)
    selected = project.config.get("AGENT_IMAGE") if project else ""
    named = None if arguments.host is None else derived_image(arguments.host)
    name = named or arguments.image or selected or environ.get("MERCURY_AGENT_IMAGE") or IMAGE
    note = None if arguments.host is None else _note(name, bool(named), bool(project))
    _warn_of_another_copy()
    setup = setup_of(project) if project else None
    uses_gvisor = project and project.config.get("CONTAINER_RUNTIME").strip() == probe.GVISOR
    runtime = probe.GVISOR if uses_gvisor else None
    with open_image(name, environ, privileged=arguments.privileged, runtime=runtime) as image:
        needs_list = bool(setup and setup.lists_destinations)
        checks = check_image(image, arguments.marker, needs_list=needs_list)
        if runtime:
            checks.append(check_runtime(runtime, image))
        if setup:
            checks.append(safety.check_settings(setup))
        if project and not named:
            checks.append(check_selected(name, selected, project.config.env_file))
        repository = derived_repository(project.config.get("AGENT_ID") if project else "")
        derived = image.others(repository) if arguments.host and not named else []
        checks += [check_derived(other, image) for other in derived]
        if arguments.host and project and (programs := startup.extension_programs(project)):
            # After a failed build, the host uses the base image and still reports good health.
            in_use = [other for other in derived if other.is_built_on(image)] or [image]
            checks.append(check_extensions(programs, in_use))
    if arguments.host and project and project.has_companion:
        waiting = [project.shorten(str(one.file)) for one in startup.waiting(project)]
        checks.append(check_started(startup.loaded(project) is not None, waiting))
    ok = all(check.ok for check in checks)
    report = VerifyReport(ok=ok, image=name, id=image.id, note=note, checks=checks)
    print_report(report, arguments, environ)
    return 0 if ok else 1


def setup_of(project: Project) -> safety.Setup:
    config, profile = project.config, project.profile
    own = {PREFIX + name: config.get(name) for name in (*config.from_yaml, *config.from_env)}
    sources = own, skill_access.passed_by_extensions(project)
    permissions = {"the profile": profile.member_permissions or []} | {
        space: project.space(space).permissions("member", profile)[0]
        for space in project.space_ids()
    }
    variables = {name: value.strip() for one in sources for name, value in one.items() if value}
    return safety.Setup(variables, permissions)


def _warn_of_another_copy() -> None:
    """Warn if this installed copy differs from the checkout, from which build.sh builds."""
    here = Path("agent_entry")
    if here.is_dir() and manifest.installed_files(here) != manifest.installed_files():
        warning = (
            f"The image is compared with {manifest.PACKAGE}, which differs from ./agent_entry. "
            "To compare it with this checkout, run `pip install .` first."
        )
        print(inert(warning), file=sys.stderr)


def _project(arguments: Namespace) -> Project | None:
    """Open --project or, with --host, the current folder if it is a project."""
    if arguments.project:
        return Project.open(arguments.project)
    with suppress(UsageError):
        return Project.open(None) if arguments.host else None
    return None


def _note(name: str, named_by_host: bool, has_project: bool) -> str:
    if named_by_host:
        return "The host uses this derived image. It takes up a rebuilt base only when it restarts."
    unknown = "The host does not tell which image it uses."
    if has_project:
        return f"{unknown} This check assumes that it was restarted after .env last changed."
    return f"{unknown} This check assumes {name}; give --project to read the host's setting."


def _draw_check(screen: Screen, check: Check) -> None:
    lead = text(
        ("  ok    ", "green") if check.ok else ("  FAIL  ", "bold red"), f"{check.name:<10}"
    )
    shown = check.problems[:_MOST_PROBLEMS] or [check.detail]
    if (more := len(check.problems) - _MOST_PROBLEMS) > 0:
        shown.append(f"and {more:,} more, which --json lists")
    screen.hanging(lead, lines(shown))
    for remark in filter(None, (check.fix, *check.warnings)):
        screen.say((remark, "yellow"), indent=lead.cell_len)
