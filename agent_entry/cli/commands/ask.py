"""`agent-entry ask`: show what the bot would say and do. No chat gets the reply."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from agent_entry.cli.commands import trial_options
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.commands.inspect import add_reply_flag
from agent_entry.cli.project import add_task_flag
from agent_entry.cli.views.terminal.samples import draw_bill, draw_question, draw_samples
from agent_entry.cli.views.trial_json import bill_json, sample_json, spec_json
from agent_entry.runtime.text import print_json

EXAMPLE = 'agent-entry ask "When do we start?" --repeat 3 --without memory'


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("message", nargs="?", metavar="MESSAGE", help="the message to the bot")
    add_task_flag(parser, "run the scheduled task with this id or name")
    add_reply_flag(parser)
    trial_options.add_message_flags(parser)
    trial_options.add_repeat_flag(parser, default=1)
    trial_options.add_trial_flags(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    setup = trial_options.TrialSetup(arguments, environ)
    spec = setup.asked()
    with setup.scheduler(spec) as scheduler:
        samples = scheduler.repeat(spec, arguments.repeat)
    notices = setup.notices(scheduler)
    if arguments.json:
        found = {"samples": list(map(sample_json, samples))}
        print_json(spec_json(spec) | found | bill_json(scheduler, notices))
    else:
        screen = Screen(environ)
        draw_question(screen, "A trial, on a copy of the space", spec)
        draw_samples(screen, samples)
        draw_bill(screen, scheduler, notices)
    return 0 if all(sample.ok for sample in samples) else 1
