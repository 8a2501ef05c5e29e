"""`inspect` inside the image: what a run in this very environment would send, as JSON or text."""

import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from agent_entry.runtime.channel import Channel
from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.loop.deadline import Deadline
from agent_entry.runtime.matching import matching_lines
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Payload, parse_payload
from agent_entry.runtime.preview import Preview, preview
from agent_entry.runtime.prompt import frontmatter
from agent_entry.runtime.prompt.files import Unreadable
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.prompt.snapshot import gather_inputs
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.settings import Settings
from agent_entry.runtime.text import escape_line, print_json, print_prompts, repair

_ON_DEMAND = Notice("It is read on demand.", "A trace shows whether the model opened it.")


def main(flags: list[str], environ: Mapping[str, str]) -> None:
    parser = ArgumentParser(
        prog="agent-entry inspect",
        description="Show the prompt for the message in $IO_DIR/input.json or on stdin.",
        epilog="Outside the image, inspect also reads a project, and draws tables and pages.",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the report as JSON (the default)")
    form.add_argument("--prompt", action="store_true", help="print the exact text of both prompts")
    parser.add_argument(
        "--only", choices=("system", "user"), help="with --prompt, print only this prompt"
    )
    parser.add_argument("--grep", metavar="TEXT", help="list only the layers that contain TEXT")
    arguments = parser.parse_args(flags)
    if arguments.grep is not None and (arguments.prompt or not arguments.grep.strip()):
        parser.error("--grep needs some text to look for, and cannot go with --prompt")
    if arguments.only and not arguments.prompt:
        parser.error("--only chooses what --prompt prints. Add --prompt")
    found = preview_here(parse_payload(Channel(environ).receive()), environ)
    report = found.report()
    if arguments.prompt:
        for notice in found.notices:
            print(escape_line(f"agent-entry: {notice}"), file=sys.stderr)
        print_prompts(report["system"], report["user"], arguments.only)
        return
    if arguments.grep:
        del report["system"], report["user"]
        report["blocks"] = [
            record | {"lines": [{"number": number, "text": text} for number, text in lines.items()]}
            for record in searchable(found.layers)
            if (lines := matching_lines(record["text"], repair(arguments.grep)))
        ]
    print_json(report)


def preview_here(payload: Payload, environ: Mapping[str, str]) -> Preview:
    """Preview a run in this environment. No secret is left in a notice or an error."""
    with redacting(environ) as redactor:
        redactor.learn(payload.extra_env)
        settings, notices = Settings.for_run(EarlySettings(environ))
        deadline = Deadline.of_run(settings, time.monotonic())
        found = preview(gather_inputs(settings, payload), environ, deadline, here=True)
    return replace(found, notices=[one.map_text(redactor.text) for one in notices + found.notices])


@contextmanager
def redacting(environ: Mapping[str, str]) -> Iterator[Redactor]:
    """Yield a redactor, and mask the secrets that it knows in any error that is raised."""
    redactor = Redactor(environ)
    try:
        yield redactor
    except EntryError as error:
        error.args = (redactor.text(str(error)),)
        raise


def searchable(layers: list[Layer]) -> Iterator[dict[str, Any]]:
    """Yield the layers' records, and after each skill's a record of its body."""
    for layer in layers:
        yield layer.record()
        if layer.on_demand:
            body = replace(layer, id=f"{layer.id}.body", text=_without_header(layer.on_demand))
            record = body.excluded(_ON_DEMAND if layer.sent else layer.why).record()
            yield record | {"on_demand": layer.sent}


def _without_header(content: str) -> str:
    """Blank the header, which the skill's own layer has, and keep the line numbers."""
    try:
        body = frontmatter.parse(content).body.strip()
    except Unreadable:
        return content
    return "\n" * content.count("\n", 0, content.rfind(body)) + body
