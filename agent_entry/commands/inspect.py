"""`agent-entry inspect`: every input that a run receives, with no model call."""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

from agent_entry.commands import formats
from agent_entry.context import kinds
from agent_entry.context.block import Block, Why
from agent_entry.context.snapshot import Inputs
from agent_entry.errors import EntryError, UsageError
from agent_entry.host.channel import Channel
from agent_entry.host.payload import Payload, parse_payload
from agent_entry.machine import pi_variables
from agent_entry.pi.install import ensure_pi
from agent_entry.project import Project, add_project_flag
from agent_entry.run.deadline import Deadline
from agent_entry.run.inputs import gather_inputs
from agent_entry.run.preview import Preview, preview
from agent_entry.settings import Settings
from agent_entry.text import repair
from agent_entry.trace.records import Report
from agent_entry.trace.redact import Redactor
from agent_entry.views import outline
from agent_entry.views.output import print_json
from agent_entry.views.page import report_page
from agent_entry.views.search import search
from agent_entry.views.terminal import open_screen

EXAMPLE = 'agent-entry inspect --space main --grep language "When do we run?"'

_OR_A_RUN = "For a run's own environment, set IO_DIR or pipe in its input.json."
_NO_MESSAGE = "No message was given, so no episode can match. Add one, in quotes."
_UNKNOWN_EXTENSIONS = Block(
    outline.UNKNOWN_LAYER,
    kinds.EXTENSIONS,
    "before_container hooks in .mercury/extensions",
    decision="excluded",
    why=Why("Only a running host knows this text.", "A trace of a real run shows it."),
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("message", nargs="?", metavar="MESSAGE", help="what the caller says")
    add_project_flag(parser)
    parser.add_argument("--space", metavar="S", help="the project's space (default: main)")
    parser.add_argument("--as", dest="caller", help="who says it (default: an ordinary member)")
    parser.add_argument("--task", type=int, metavar="ID", help="preview a scheduled task")
    parser.add_argument("--grep", metavar="TEXT", help="list the layers that mention this")
    formats.add_format_flags(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    _check(arguments)
    redactor = Redactor(environ)
    try:
        if (payload := _payload_at_hand(arguments, environ)) is None:
            found = _of_project(arguments, environ, redactor)
        else:
            redactor.learn(payload.extra_env)
            found = _preview(gather_inputs(Settings.load(environ), payload), environ, here=True)
    except EntryError as error:
        raise type(error)(redactor.text(str(error))) from None
    report = Report.model_validate(found.report() | {"notices": redactor.value(found.notices)})
    _present(report, arguments, environ)
    return 0


def _check(arguments: Namespace) -> None:
    formats.check_format_flags(arguments)
    if arguments.task is not None and (arguments.caller or arguments.message):
        raise UsageError("A task has its own caller and message. Leave out --as and MESSAGE.")
    if arguments.grep is not None and (arguments.prompt or arguments.html):
        raise UsageError("--grep is a report of its own. Leave out --prompt and --html.")
    if arguments.grep is not None and not arguments.grep.strip():
        raise UsageError("--grep needs some text to look for, as in --grep language.")


def _payload_at_hand(arguments: Namespace, environ: Mapping[str, str]) -> Payload | None:
    """A run's own input, unless there is none or the arguments speak of a project."""
    named = ("project", "space", "task", "caller", "message")
    if any(getattr(arguments, name) is not None for name in named):
        return None
    channel = Channel(environ)
    if not channel.io_dir and (sys.stdin is None or sys.stdin.isatty()):
        return None
    data = channel.receive()
    return parse_payload(data) if channel.io_dir or data.strip() else None


def _of_project(arguments: Namespace, environ: Mapping[str, str], redactor: Redactor) -> Preview:
    try:
        project = Project.open(arguments.project)
    except UsageError as error:
        raise UsageError(f"{error} {_OR_A_RUN}") from None
    launch = project.launch(
        arguments.space,
        caller=arguments.caller,
        message=arguments.message or "",
        task=arguments.task,
    )
    redactor.learn(launch.environ)
    # The container would get none of this shell's variables. These only let pi start.
    found = _preview(launch.inputs, pi_variables(environ) | launch.environ, here=False)
    after = max(i for i, block in enumerate(found.blocks) if block.id.startswith("platform.")) + 1
    return Preview(
        found.run | {"project": repair(os.fspath(project.root))},
        [*found.blocks[:after], _UNKNOWN_EXTENSIONS, *found.blocks[after:]],
        found.notices if launch.payload["prompt"] else [*found.notices, _NO_MESSAGE],
    )


def _preview(inputs: Inputs, environ: Mapping[str, str], *, here: bool) -> Preview:
    environ = {**environ, "PI_BIN": str(ensure_pi(environ))}
    return preview(inputs, environ, Deadline.of_run(inputs.settings, time.monotonic()), here=here)


def _present(report: Report, arguments: Namespace, environ: Mapping[str, str]) -> None:
    subject = "A preview from the project's files" if report.run.project else "This environment"
    remark = f"{subject}. No model was called."
    shown, phrase = outline.from_project_root(report), repair(arguments.grep or "")
    if arguments.html:
        formats.write_page(arguments.html, report_page(shown, remark))
    if arguments.prompt:
        formats.print_prompts(report.system, report.user, arguments.only)
    elif arguments.html and not arguments.json:
        return
    elif screen := open_screen(environ, as_json=arguments.json):
        from agent_entry.views.terminal.layer_table import draw_report
        from agent_entry.views.terminal.matches import draw_matches

        if phrase:
            draw_matches(screen, shown, phrase)
        else:
            draw_report(screen, shown, remark)
    else:
        print_json(_matches_json(report, phrase) if phrase else report.model_dump())


def _matches_json(report: Report, phrase: str) -> dict[str, Any]:
    blocks = [
        block.model_dump() | {"lines": [line._asdict() for line in lines]}
        for block, lines in search(report.blocks, phrase)
    ]
    return report.model_dump(include={"run", "notices"}) | {"blocks": blocks}
