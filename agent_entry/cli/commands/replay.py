"""`agent-entry replay`: a traced message again, against today's project."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

from agent_entry.cli.commands import trial_options
from agent_entry.cli.commands.common.console import warn
from agent_entry.cli.commands.common.screen import Screen, excerpt
from agent_entry.cli.matching import contains
from agent_entry.cli.traces.schema import Report
from agent_entry.cli.trials.cases import append_case, literal
from agent_entry.cli.trials.recording import Recording
from agent_entry.cli.views.terminal.samples import draw_bill, draw_question, draw_replay
from agent_entry.cli.views.trial_json import bill_json, sample_json, spec_json
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.text import print_json, repair
from agent_entry.runtime.trial.hooks import matches

EXAMPLE = "agent-entry replay --save-test behaviour.yaml --expect 19:00 --reject 18:30"

_TITLE_CHARS = 80
_CHAT_TEXT = "holds chat text and the output of commands. Read it before you commit or share it."


def add_arguments(parser: ArgumentParser) -> None:
    trial_options.add_trace_arguments(parser)
    trial_options.add_message_flags(parser)
    trial_options.add_repeat_flag(parser, default=1)
    trial_options.add_trial_flags(parser)
    saving = parser.add_argument_group("saving the run as a test case (no model is called)")
    saving.add_argument("--save-test", type=Path, metavar="FILE", help="append the case to FILE")
    for flag, must in (("--expect", "must"), ("--reject", "must not")):
        saving.add_argument(
            flag, action="append", default=[], metavar="TEXT", help=f"the reply {must} contain TEXT"
        )


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    _check(arguments)
    setup = trial_options.TrialSetup(arguments, environ)
    recording = setup.recording()
    spec = setup.replayed(recording)
    if arguments.save_test:
        return _save(recording, arguments, setup.project_flags, environ)
    with setup.scheduler(spec) as scheduler:
        samples = scheduler.repeat(spec, arguments.repeat)
    # Masked as the trace is, or a secret would show, and as a change.
    masked = Redactor({**environ, **spec.environ}).value(samples[0].report.model_dump())
    changes = [
        change._replace(source=setup.project.lasting_place(change.source))
        for change in recording.changes(Report.model_validate(masked))
    ]
    notices = setup.notices(scheduler)
    if arguments.json:
        found = {
            "trace": recording.name,
            "recorded": sample_json(recording.sample),
            "changed": [change.id for change in changes],
            "changes": [change._asdict() for change in changes],
            "samples": list(map(sample_json, samples)),
        }
        print_json(spec_json(spec) | found | bill_json(scheduler, notices))
    else:
        screen = Screen(environ)
        draw_question(screen, setup.title(recording), spec)
        unasked = [c for c in changes if not any(matches(c.id, p) for p in arguments.without)]
        draw_replay(screen, recording, unasked, samples)
        draw_bill(screen, scheduler, notices)
    return 0 if all(sample.ok for sample in samples) else 1


def _check(arguments: Namespace) -> None:
    texts = arguments.expect + arguments.reject
    if not arguments.save_test:
        if texts:
            raise UsageError("--expect and --reject describe a test. Add --save-test FILE.")
    elif not texts or not all(map(str.strip, texts)):
        raise UsageError("A test must be able to fail. Give --expect TEXT, --reject TEXT or both.")
    elif arguments.as_recorded or set(arguments.without) - {"history"}:
        raise UsageError(
            "A test always uses the project's current layers. "
            "Leave out --as-recorded, and any --without but history."
        )


def _save(
    recording: Recording, arguments: Namespace, flags: list[str], environ: Mapping[str, str]
) -> int:
    situation, file = recording.situation, arguments.save_test
    if arguments.without:
        overheard = [row for row in situation.history or () if row.role == "ambient"]
        situation = situation.model_copy(update={"history": overheard})
    variables = situation.model_dump(mode="json", exclude_defaults=True)
    assertions = {"icontains": arguments.expect, "not-icontains": arguments.reject}
    case = {
        "description": excerpt(situation.message or recording.name, _TITLE_CHARS),
        "vars": {name: value for name, value in variables.items() if value != []},
        "assert": [literal(t, repair(v)) for t, each in assertions.items() for v in each],
    }
    line = append_case(file, case)
    warn(f"{file} {_CHAT_TEXT}")
    for text in arguments.reject:
        if any(contains(row.content, text, any_case=True) for row in situation.history or ()):
            advice = "Remove it from the case" + (
                "." if arguments.without else ", or save the case with --without history."
            )
            warn(f"The saved history holds '{text}', which the bot may repeat. {advice}")
    if arguments.json:
        saved = {"file": str(file), "line": line, "case": case}
        print_json({"trace": recording.name, "saved": saved, "requests": 0, "cost": 0})
    else:
        screen = Screen(environ)
        screen.say(f"Added a case at {file}:{line}. Run it with:")
        screen.command(shlex.join(["agent-entry", "test", str(file), *flags]))
    return 0
