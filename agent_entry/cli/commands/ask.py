"""`agent-entry ask`: show what the bot would say and do. No chat gets the reply."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from agent_entry.cli.commands import trial_options
from agent_entry.cli.commands.common.report import (
    print_report,
)
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.commands.common.trial_report import MessageReport, SampleReport, draw_samples
from agent_entry.cli.commands.inspect import add_reply_flag
from agent_entry.cli.project import add_task_flag

EXAMPLE = 'agent-entry ask "When do we start?" --repeat 3 --without memory'


class AskReport(MessageReport):
    samples: list[SampleReport]

    def draw(self, screen: Screen) -> None:
        self.draw_question(screen)
        draw_samples(screen, self.samples)
        self.draw_bill(screen)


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
    report = AskReport(
        title="A trial, on a copy of the space",
        spec=spec,
        samples=list(map(SampleReport.of, samples)),
        notices=setup.notices(scheduler),
        bill=scheduler.bill,
    )
    print_report(report, arguments, environ)
    return 0 if all(sample.ok for sample in samples) else 1
