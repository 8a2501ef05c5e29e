"""`agent-entry inspect`: every input that a run receives, with no model call."""

import os
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping
from contextlib import suppress
from io import UnsupportedOperation
from pathlib import Path
from select import select

from agent_entry.cli.commands.common.console import warn
from agent_entry.cli.commands.common.page import write_page
from agent_entry.cli.commands.common.report import (
    add_format_flags,
    check_format_flags,
    print_report,
)
from agent_entry.cli.commands.inspect.report import (
    MatchReport,
    PreviewReport,
)
from agent_entry.cli.image.pi.install import ensure_pi
from agent_entry.cli.project import (
    Project,
    add_profile_flag,
    add_project_flag,
    add_task_flag,
    extension_text,
)
from agent_entry.cli.project.database import HOST_VERSION, Version
from agent_entry.cli.project.profile_folder import MANIFEST, open_project
from agent_entry.cli.project.run_spec import build_spec
from agent_entry.cli.project.run_vars import Said, Variables
from agent_entry.cli.trials.sampler import open_sampler
from agent_entry.runtime.channel import Channel
from agent_entry.runtime.errors import EntryError, UsageError
from agent_entry.runtime.inspect import preview_here, redacting
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Payload, parse_payload
from agent_entry.runtime.preview import Preview
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.text import first_few, print_prompts, repair

EXAMPLE = 'agent-entry inspect --space main --grep language "When do we run?"'

_OR_A_RUN = "For a run's own environment, set IO_DIR or pipe in its input.json."
_NO_MESSAGE = Notice(
    "No message was given, so no episode can match. Add one, in quotes.", code="no_message"
)
_STDIN_SECONDS = 1


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("message", nargs="?", metavar="MESSAGE", help="the message to the bot")
    add_project_flag(parser)
    add_profile_flag(parser)
    parser.add_argument("--space", metavar="S", help="the space's id (default: main)")
    parser.add_argument("--as", dest="caller", help="the sender's id (default: an ordinary member)")
    add_task_flag(parser, "inspect the scheduled task with this id or name")
    add_reply_flag(parser)
    parser.add_argument("--grep", metavar="TEXT", help="list only the layers that contain TEXT")
    parser.add_argument(
        "--all", action="store_true", help="show every layer, matching line and notice"
    )
    parser.add_argument(
        "--host-version",
        type=_version,
        metavar="V",
        help="select the history as this version of Mercury does (default: 0.9.0)",
    )
    add_format_flags(parser)


def _version(text: str) -> Version:
    if not re.fullmatch(r"v?\d{1,9}(\.\d{1,9}){1,2}", text):
        raise ArgumentTypeError("give a version such as 0.9.0 or 0.16")
    return tuple(map(int, text.removeprefix("v").split(".")))


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    _check(arguments)
    with redacting(environ) as redactor:
        if (payload := _payload_at_hand(arguments, environ)) is None:
            project = _open(arguments)
            found = _of_project(project, arguments, environ, redactor)
        else:
            redactor.learn(payload.extra_env)
            project = None
            found = preview_here(payload, {**environ, "PI_BIN": str(ensure_pi(environ))})
    if arguments.grep:
        print_report(MatchReport.of(found, project, arguments), arguments, environ)
        return 0
    report = PreviewReport.of(found, project, arguments)
    if arguments.html:
        write_page(arguments.html, report.page(redactor))
    _present(report, project, arguments, environ)
    return 0


def _check(arguments: Namespace) -> None:
    check_format_flags(arguments)
    if arguments.task is not None and (arguments.caller or arguments.message):
        raise UsageError("A task has its own caller and message. Leave out --as and MESSAGE.")
    if arguments.grep is not None and (arguments.prompt or arguments.html):
        raise UsageError("--grep is a report of its own. Leave out --prompt and --html.")
    if arguments.grep is not None and not arguments.grep.strip():
        raise UsageError("--grep needs some text to look for, as in --grep language.")


def _payload_at_hand(arguments: Namespace, environ: Mapping[str, str]) -> Payload | None:
    """Read a run's own input. Return None if there is none, or an argument implies a project."""
    named = ("project", "profile", "space", "task", "caller", "message", "host_version", "reply_to")
    if any(getattr(arguments, name) is not None for name in named):
        return None
    channel = Channel(environ)
    if not channel.io_dir and _stdin_is_idle():
        return None
    data = channel.receive()
    return parse_payload(data) if channel.io_dir or data.strip() else None


def _stdin_is_idle() -> bool:
    """Return whether no payload is coming on stdin.

    Under ssh, stdin is a pipe that stays open, so in a project the wait for it is short.
    """
    if sys.stdin is None or sys.stdin.isatty():
        return True
    with suppress(UnsupportedOperation):
        return not select([sys.stdin], [], [], _STDIN_SECONDS)[0] and _in_a_project()
    return False


def _in_a_project() -> bool:
    with suppress(UsageError):
        return bool(open_project(None, None))
    return False


def _open(arguments: Namespace) -> Project:
    try:
        return open_project(arguments.project, arguments.profile)
    except UsageError as error:
        if arguments.profile or Path(arguments.project or "", MANIFEST).exists():
            raise
        raise UsageError(f"{error} {_OR_A_RUN}") from None


def _of_project(
    project: Project, arguments: Namespace, environ: Mapping[str, str], redactor: Redactor
) -> Preview:
    given = Variables.model_construct(
        message=arguments.message,
        task=arguments.task,
        space=arguments.space,
        caller=arguments.caller,
        reply_to=replied_to(arguments),
    )
    spec = build_spec(project, given, host_version=arguments.host_version or HOST_VERSION)
    redactor.learn(project.config.variables | spec.environ)
    with open_sampler(environ) as sampler:
        sample = sampler.preview(spec)
    if not sample.layers:
        raise EntryError(sample.error)
    extensions, notices = extension_text.UNKNOWN, list[Notice]()
    if arguments.grep:
        extensions, notices = extension_text.from_newest_trace(project, spec.payload["spaceId"])
    notices = [
        one.map_text(redactor.text) for one in spec.notices + sample.report.notices + notices
    ]
    return Preview(
        sample.report.run.model_dump() | {"project": repair(os.fspath(project.root))},
        extension_text.placed(sample.layers, extensions),
        notices + ([] if spec.payload["prompt"] else [_NO_MESSAGE]),
    )


def _present(
    report: PreviewReport, project: Project | None, arguments: Namespace, environ: Mapping[str, str]
) -> None:
    if arguments.prompt:
        warn(*report.refusals())
        others = [name for name in project.extensions if name != "agent-entry"] if project else []
        if others and arguments.only != "user":
            warn(
                f"Any text that extensions add ({first_few(others, 5)}) is missing here, as only "
                "a running host knows it. `traces show --prompt` has it."
            )
        print_prompts(report.system, report.user, arguments.only)
    elif arguments.json or not arguments.html:
        print_report(report, arguments, environ)


def add_reply_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--reply-to",
        type=repair,
        metavar="TEXT",
        help="make the message a reply to the bot's message TEXT",
    )


def replied_to(arguments: Namespace) -> list[Said]:
    if (text := getattr(arguments, "reply_to", None)) is None:
        return []
    if not text.strip():
        raise UsageError("--reply-to is empty. Give the words that the message replies to.")
    if arguments.task is not None:
        raise UsageError("A task replies to nothing. Leave out --reply-to.")
    return [Said(role="assistant", content=text)]
