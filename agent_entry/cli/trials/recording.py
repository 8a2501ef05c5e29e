"""Read from a trace what is needed to replay the run."""

import html
import posixpath
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self
from zoneinfo import ZoneInfo

from agent_entry.cli.project import Project, environment
from agent_entry.cli.project.run_spec import DOCS_MOUNT, GLOBAL_MOUNT
from agent_entry.cli.project.run_vars import CommandOutput, File, Said, Situation
from agent_entry.cli.traces.analysis import tool_calls
from agent_entry.cli.traces.compare import Change, compare
from agent_entry.cli.traces.read import Trace
from agent_entry.cli.traces.recorded import layers_from
from agent_entry.cli.traces.schema import LayerRecord, Replay, Report
from agent_entry.cli.trials.sample import Sample, from_trace
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Attachment, Payload, Row
from agent_entry.runtime.pi.locate import IMAGE_HOME
from agent_entry.runtime.prompt import kinds
from agent_entry.runtime.prompt.conversation import speakers_of
from agent_entry.runtime.prompt.files import absolute_path
from agent_entry.runtime.settings import Settings
from agent_entry.runtime.trial.hooks import Paths

_MIXED_TEXT = Notice(
    "The trace holds the host's text as one layer, and that has changed, so what extensions added "
    "to it is left out. With the companion (`agent-entry install`) they are told apart.",
    code="host_text_mixed",
)
# A command's own output cannot match this, as `markup.defuse` rewrites any imitation.
_OUR_NOTES = re.compile(r"\n*\[Mercury: [^\n]*\]")
# How our refusals to run a command began, in releases whose traces gave them no code.
_RELEASED_REFUSALS = re.compile(
    "Not run: |Permission denied: this caller may not run |This command was not run, because"
)


@dataclass(frozen=True)
class Recording:
    name: str
    situation: Situation
    paths: Paths
    seconds_left: int
    sample: Sample
    notices: list[Notice]

    @classmethod
    def read(cls, name: str, trace: Trace, project: Project) -> Self:
        then = from_trace(trace)
        report, run = then.report, trace.run
        texts = {layer.id: layer.text for layer in report.layers if layer.sent}
        try:
            replay = trace.replay or _from_layers(texts)
            payload, settings = Payload(**replay.payload), Settings.load(replay.variables)
            extensions, notices = _extensions(texts, project, run.space)
            situation = Situation(
                message=payload.prompt,
                space=run.space or None,
                caller=run.caller,
                name=run.caller_name or "",
                role=run.role,
                now=replay.now or trace.started,
                history=_said(payload.messages, settings.history_speakers or []),
                recalled=_recalled(texts.get("recall", "")),
                reply_to=_said(payload.anchor_messages, []),
                attachments=_files(payload.attachments),
                extensions=extensions,
                denied=settings.denied,
                scheduled=settings.scheduled_task,
                commands=_commands(trace),
            )
        except (ValueError, KeyError, TypeError):
            raise EntryError(
                f"The trace {name} does not hold a whole prompt, so it cannot be run again. "
                "Choose another from `agent-entry traces list`."
            ) from None
        notices += trace.warnings
        return cls(name, situation, _paths(report, texts), replay.seconds_left, then, notices)

    def changes(self, today: Report) -> list[Change]:
        """Return the layers that were sent differently in the recorded run and `today`.

        The list is empty if today's sample ended before it had a prompt.
        """
        if not today.user:
            return []
        then = self.sample.report
        old, new = _as_sent(then), _as_sent(today)
        if _wire(then) != _wire(today):  # Each provider has its own notation for the same tools.
            for report in (old, new):
                report.layers = [b for b in report.layers if b.kind != kinds.TOOL.name]
        parts = [layer for layer in new.layers if layer.kind == kinds.HOST_TEXT.name]
        whole = [layer for layer in old.layers if layer.id == "host.prompt"]
        if whole and whole[0].text == "\n\n".join(part.text for part in parts):
            new.layers = [layer for layer in new.layers if layer not in parts] + whole
        return compare(old, new).layers


def _wire(report: Report) -> list[str]:
    """Return the keys of the first tool's schema, which identify the provider's tool format."""
    tools = [layer.text for layer in report.layers if layer.prompt == "tools"]
    return re.findall(r'"(\w+)":', tools[0]) if tools else []


def _as_sent(report: Report) -> Report:
    """Return a report of the sent layers, for comparison.

    The layers are rehashed, as one trace's text may be redacted. Wrappers are dropped, as they
    change only when their layers do.
    """
    layers = layers_from(layer.model_dump() for layer in report.layers)
    return Report(layers=[LayerRecord(**b.record()) for b in layers if b.sent and not b.wraps])


def _said(rows: list[Row | None], speakers: list[Any]) -> list[Said]:
    return [
        Said.model_validate(
            {"role": row.role, "content": row.content, "at": row.created_at}
            | {"attachments": _files(row.attachments or [])}
            | ({"name": who.name, "caller": who.id, "scheduled": who.task} if who else {})
        )
        for row, who in zip(rows, speakers_of(rows, speakers), strict=True)
        if row and row.role in ("user", "assistant", "ambient")
    ]


def _recalled(layer: str) -> list[Said]:
    """Return the messages of a recall layer. The rest of what the search found is not recorded."""
    line = r"^(\d{4}-\d\d-\d\d) (<assistant>)?([^<\n]*)"
    return [
        Said(
            role="assistant" if is_bot else "ambient",
            content=html.unescape(text),
            at=datetime.fromisoformat(f"{day} 12:00"),
        )
        for day, is_bot, text in re.findall(line, layer, re.MULTILINE)
    ]


def _files(attachments: list[Attachment | None]) -> list[File]:
    return [
        File(path=a.path, type=a.type, mime=a.mime_type, filename=a.filename, size=a.size_bytes)
        for a in attachments
        if a
    ]


def _commands(trace: Trace) -> dict[str, CommandOutput]:
    """Return the output of each shell command in the trace, without our own notes and refusals.

    If a command ran twice, the first output is used.
    """
    outputs: dict[str, CommandOutput] = {}
    for call in tool_calls(trace):
        command = str(call.arguments.get("command", "")).strip()
        output = _OUR_NOTES.sub("", call.result)
        ours = call.code or _RELEASED_REFUSALS.match(output)
        if call.name == "bash" and command and not ours and output:
            outputs.setdefault(command, CommandOutput(output=output, failed=call.is_error))
    return outputs


def _extensions(texts: dict[str, str], project: Project, space: str) -> tuple[str, list[Notice]]:
    if (whole := texts.get("host.prompt")) is None:
        return texts.get("host.extensions", ""), []
    today = environment.host_text(project, project.space(space or None))
    if not whole.endswith(rest := today.get("MERCURY_EXT_SYSTEM_PROMPT", "")):
        return "", [_MIXED_TEXT]
    return whole.removesuffix(rest).removesuffix("\n\n"), []


def _paths(report: Report, texts: dict[str, str]) -> Paths:
    """Return the paths that the recorded run saw, so that its replay sees the same ones.

    A run outside a container, such as the demo's, did not see the usual container paths.
    """
    sources = {layer.id: layer.source for layer in report.layers}
    in_global = sources.get("instructions.global") or sources.get("tool.subagent")
    in_image = f"{IMAGE_HOME}/" in texts.get("pi.preamble", "")
    return Paths(
        absolute_path(report.run.workspace),
        absolute_path(posixpath.dirname(in_global)) if in_global else GLOBAL_MOUNT,
        DOCS_MOUNT if DOCS_MOUNT in texts.get("platform.identity", "") else None,
        str(IMAGE_HOME) if in_image else None,
    )


def _from_layers(texts: dict[str, str]) -> Replay:
    """Rebuild the payload from the prompt's markup, as the first release recorded no payload."""
    history = [
        {"role": role, "content": html.unescape(content), "createdAt": turn.get("timestamp")}
        for turn, body in _elements("turn", texts.get("history", ""))
        for role, content in re.findall(r"<(user|assistant)>([^<]*)<", body)
    ]
    ambient, anchors = (
        [
            {
                "role": row.get("role", "ambient"),
                "content": html.unescape(content),
                "createdAt": row.get("timestamp"),
            }
            for row, content in _elements("message", texts.get(name, ""))
        ]
        for name in ("ambient", "reply_anchor")
    )
    attachments = [
        file | {"mimeType": file.get("mime"), "sizeBytes": file.get("size")}
        for file, _ in _elements("attachment", texts.get("attachments", ""))
    ]
    ((day, zone, seconds),) = re.findall(r"It is (.*) \((.*)\)\. .* (\d+) s", texts["run_budget"])
    now = datetime.strptime(day, "%A %d %B %Y, %H:%M").replace(tzinfo=ZoneInfo(zone))
    payload = {
        "prompt": texts.get("message", ""),
        "spaceWorkspace": "/",
        "messages": history + ambient,
        "anchorMessages": anchors,
        "attachments": attachments,
    }
    return Replay(payload=payload, now=now, seconds_left=int(seconds))


def _elements(tag: str, text: str) -> list[tuple[dict[str, Any], str]]:
    """Return the attributes and the body of each `tag` element in the text."""
    found = re.findall(rf"<{tag}\b([^<>]*?)(?: />|>(.*?)</{tag}>)", text, re.DOTALL)
    return [
        ({name: html.unescape(v) for name, v in re.findall(r'(\w+)="([^"]*)"', attributes)}, body)
        for attributes, body in found
    ]
