"""`agent-entry inspect`: every input that a run receives, with no model call."""

import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from agent_entry.context import layers
from agent_entry.context.block import Block, Why
from agent_entry.context.snapshot import Inputs
from agent_entry.errors import EntryError, UsageError
from agent_entry.host.channel import Channel
from agent_entry.host.payload import parse_payload
from agent_entry.machine import pi_variables
from agent_entry.ops.output import can_draw, print_json
from agent_entry.ops.project import Project, add_project_flag
from agent_entry.ops.setup import ensure_pi
from agent_entry.ops.views import export, outline
from agent_entry.ops.views.page import report_page
from agent_entry.ops.views.search import search
from agent_entry.run.deadline import Deadline
from agent_entry.run.inputs import gather_inputs
from agent_entry.run.preview import Preview, preview
from agent_entry.settings import Settings
from agent_entry.text import repair
from agent_entry.trace.records import Report
from agent_entry.trace.redact import Redactor

EXAMPLE = 'agent-entry inspect --space main --grep language "When do we run?"'

_NOTHING = (
    "There is nothing to inspect. In a project, give --space or --task. "
    "For a run's own environment, set IO_DIR or pipe in its input.json."
)
_UNKNOWN_EXTENSIONS = Block(
    outline.UNKNOWN_LAYER,
    layers.EXTENSIONS,
    "before_container hooks in .mercury/extensions",
    decision="excluded",
    why=Why("Only a running host knows this text.", "A trace of a real run shows it."),
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("message", nargs="?", metavar="MESSAGE", help="with --space: what is said")
    add_project_flag(parser)
    parser.add_argument("--space", help="preview a message in this space of the project")
    parser.add_argument("--as", dest="caller", help="who says it (default: an ordinary member)")
    parser.add_argument("--task", type=int, metavar="ID", help="preview a scheduled task")
    parser.add_argument("--grep", metavar="TEXT", help="list the layers that mention this")
    export.add_format_flags(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    _check(arguments)
    redactor = Redactor(environ)
    named = (
        arguments.project,
        arguments.space,
        arguments.task,
        arguments.caller,
        arguments.message,
    )
    try:
        if any(value is not None for value in named):
            found = _of_project(arguments, environ, redactor)
        else:
            found = _of_this_environment(environ, redactor)
    except EntryError as error:
        raise type(error)(redactor.text(str(error))) from None
    report = Report.model_validate(found.report() | {"notices": redactor.value(found.notices)})
    _present(report, arguments, environ)
    return 0


def _check(arguments: Namespace) -> None:
    export.check_format_flags(arguments)
    if arguments.task is not None and (arguments.caller or arguments.message):
        raise UsageError("A task has its own caller and message. Leave out --as and MESSAGE.")
    if arguments.grep is not None and (arguments.prompt or arguments.html):
        raise UsageError("--grep is a report of its own. Leave out --prompt and --html.")
    if arguments.grep is not None and not arguments.grep.strip():
        raise UsageError("--grep needs some text to look for, as in --grep language.")


def _of_this_environment(environ: Mapping[str, str], redactor: Redactor) -> Preview:
    channel = Channel(environ)
    if not channel.io_dir and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError(_NOTHING)
    data = channel.receive()
    if not channel.io_dir and not data.strip():
        raise UsageError(_NOTHING)
    payload = parse_payload(data)
    redactor.learn(payload.extra_env)
    return _preview(gather_inputs(Settings.load(environ), payload), environ, here=True)


def _of_project(arguments: Namespace, environ: Mapping[str, str], redactor: Redactor) -> Preview:
    project = Project.open(arguments.project)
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
        found.notices,
    )


def _preview(inputs: Inputs, environ: Mapping[str, str], *, here: bool) -> Preview:
    environ = {**environ, "PI_BIN": str(ensure_pi(environ))}
    return preview(inputs, environ, Deadline.of_run(inputs.settings, time.monotonic()), here=here)


def _present(report: Report, arguments: Namespace, environ: Mapping[str, str]) -> None:
    subject = "A preview from the project's files" if report.run.project else "This environment"
    remark = f"{subject}. No model was called."
    as_json = arguments.json or not can_draw()
    if arguments.html:
        export.write_page(arguments.html, report_page(outline.from_project_root(report), remark))
    if arguments.prompt:
        export.print_prompts(report.system, report.user, arguments.only)
    elif arguments.grep:
        _print_matches(report, repair(arguments.grep), environ, as_json=as_json)
    elif arguments.json or (as_json and not arguments.html):
        print_json(report.model_dump())
    elif not arguments.html:
        from agent_entry.ops.views.terminal.layers import draw_report
        from agent_entry.ops.views.terminal.screen import Screen

        draw_report(Screen(environ), outline.from_project_root(report), remark)


def _print_matches(
    report: Report, phrase: str, environ: Mapping[str, str], *, as_json: bool
) -> None:
    if as_json:
        blocks = [
            block.model_dump() | {"lines": [line._asdict() for line in lines]}
            for block, lines in search(report.blocks, phrase)
        ]
        print_json(report.model_dump(include={"run", "notices"}) | {"blocks": blocks})
        return
    from agent_entry.ops.views.terminal.matches import draw_matches
    from agent_entry.ops.views.terminal.screen import Screen

    draw_matches(Screen(environ), outline.from_project_root(report), phrase)
