"""`inspect` inside the image: what a run in this very environment would send, as JSON or text."""

import time
from argparse import ArgumentParser
from collections.abc import Mapping
from dataclasses import replace

from agent_entry.runtime.channel import Channel
from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.loop.deadline import Deadline
from agent_entry.runtime.payload import Payload, parse_payload
from agent_entry.runtime.preview import Preview, preview
from agent_entry.runtime.prompt.snapshot import gather_inputs
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.settings import Settings
from agent_entry.runtime.text import print_json, print_prompts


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
    arguments = parser.parse_args(flags)
    report = preview_here(parse_payload(Channel(environ).receive()), environ).report()
    if arguments.prompt:
        print_prompts(report["system"], report["user"], arguments.only)
    else:
        print_json(report)


def preview_here(payload: Payload, environ: Mapping[str, str]) -> Preview:
    """Preview a run in this environment. No secret is left in a notice or an error."""
    redactor = Redactor(environ)
    redactor.learn(payload.extra_env)
    try:
        settings, notices = Settings.for_run(EarlySettings(environ))
        deadline = Deadline.of_run(settings, time.monotonic())
        found = preview(gather_inputs(settings, payload), environ, deadline, here=True)
    except EntryError as error:
        error.args = (redactor.text(str(error)),)
        raise
    return replace(found, notices=[one.map_text(redactor.text) for one in notices + found.notices])
