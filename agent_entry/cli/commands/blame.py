"""`agent-entry blame`: the layers without which a behaviour goes away."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from agent_entry.cli.commands import trial_options
from agent_entry.cli.commands.common import formats
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.project import add_task_flag
from agent_entry.cli.trials.assertions import RUBRIC, Assertion
from agent_entry.cli.trials.blame import Blame, remedy_for
from agent_entry.cli.trials.cases import DEFAULT_FILE
from agent_entry.cli.trials.recording import Recording
from agent_entry.cli.views.terminal.samples import draw_bill, draw_question
from agent_entry.cli.views.terminal.verdict import draw_verdict
from agent_entry.cli.views.trial_json import bill_json, blame_json, spec_json
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.settings import describe
from agent_entry.runtime.text import print_json, repair

EXAMPLE = 'agent-entry blame --message "When do we start?" --says 18:30'

# Each flag's type of assertion, its help, and the report's title.
_BEHAVIOURS = {
    "says": (
        "icontains",
        "explain why the reply contains TEXT (in any letter case)",
        "Why does the bot say “{}”?",
    ),
    "regex": (
        "regex",
        "explain why the reply matches the regular expression TEXT",
        "Why does the reply match {}?",
    ),
    "rubric": (RUBRIC, "explain why a judge finds TEXT true of the reply", "Why is this so? “{}”"),
}


def add_arguments(parser: ArgumentParser) -> None:
    trial_options.add_trace_arguments(parser)
    parser.add_argument("--message", metavar="M", help="use this message instead of a trace")
    add_task_flag(parser, "use this scheduled task instead of a trace")
    behaviour = parser.add_mutually_exclusive_group(required=True)
    for flag, (_, about, _) in _BEHAVIOURS.items():
        behaviour.add_argument(f"--{flag}", metavar="TEXT", help=about)
    trial_options.add_message_flags(parser)
    trial_options.add_trial_flags(parser)
    trial_options.add_judge_flag(parser)
    formats.add_page_flag(parser, "also write the result as a self-contained web page")


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    behaviour, title = _behaviour(arguments)
    is_new = arguments.message is not None or arguments.task is not None
    if is_new and (arguments.trace or arguments.as_recorded):
        raise UsageError("Give a trace or a new message, not both.")
    setup = trial_options.TrialSetup(arguments, environ)
    recording = None if is_new else setup.recording()
    spec = setup.replayed(recording) if recording else setup.asked()
    if page := arguments.html:
        formats.check_page_path(page)
    with setup.scheduler(spec) as scheduler:
        blame = Blame(scheduler, spec, behaviour)
        blame.run()
    notices = setup.notices(scheduler)
    flags = ["--project", str(arguments.project)] if arguments.project else []
    space = spec.payload["spaceId"]
    # A trace's layers are not today's files.
    remedies = {
        layer.id: remedy_for(setup.project, space, layer, behaviour, flags)
        for layer in ([] if arguments.as_recorded else blame.causes)
    }
    if arguments.json:
        print_json(spec_json(spec) | blame_json(blame, remedies) | bill_json(scheduler, notices))
    else:
        screen = Screen(environ)
        draw_question(screen, title, spec)
        draw_verdict(screen, blame, setup.project.as_edited, remedies)
        if recording and not blame.error:
            _draw_next(screen, blame, recording, arguments, setup.project_flags)
        draw_bill(screen, scheduler, notices)
    if page:
        causes = list(map(setup.project.as_edited, blame.causes))
        pages = setup.pages(scheduler, [spec], setup.title(recording) if recording else "")
        formats.write_page(page, pages.blame(title, spec, blame, causes, remedies))
    return 1 if blame.error else 0


def _behaviour(arguments: Namespace) -> tuple[Assertion, str]:
    flag = next(flag for flag in _BEHAVIOURS if getattr(arguments, flag) is not None)
    (kind, _, title), value = _BEHAVIOURS[flag], repair(getattr(arguments, flag))
    try:
        return Assertion(type=kind, value=value), title.format(value)
    except ValidationError as error:
        raise UsageError(f"--{flag} is unusable: {describe(error)[1]}. Correct it.") from None


def _draw_next(
    screen: Screen, blame: Blame, recording: Recording, given: Namespace, flags: list[str]
) -> None:
    if blame.search.verdict == "not_reproduced" and not given.as_recorded:
        screen.line()
        screen.say("That used today's layers. Add --as-recorded to search the trace's layers.")
    elif blame.causes and given.says:
        file = (given.project or Path()) / DEFAULT_FILE
        words = ["agent-entry", "replay", given.trace or recording.name, *flags]
        # A case that kept the wrong answer in its history could never pass.
        words += ["--without", "history"] if "history" in blame.search.suspects else []
        screen.heading("Keep it as a test")
        words += ["--save-test", str(file), f"--reject={given.says}"]
        screen.command(shlex.join(words))
