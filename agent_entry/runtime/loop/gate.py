"""Decide whether a tool runs, what the model is told of it, and when tools end."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import PurePath

from agent_entry.runtime.loop.model_prompt import flood_note
from agent_entry.runtime.loop.state import AgentState, RunContext
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi.events import ToolEnded, ToolRequest, ToolStarted
from agent_entry.runtime.pi.session import Permit
from agent_entry.runtime.prompt import markup, wording
from agent_entry.runtime.text import lazy_regex

# Loop detection: the number of identical turns before a warning, and before tools end. Successful
# turns get higher limits, because a model may repeat those on purpose.
NOTE_AFTER = 3
END_AFTER = 6
_NOTE_AFTER_SUCCESSES = 13
_END_AFTER_SUCCESSES = 15
# Looking for different files is a search, until this many turns in a row have found none.
_NOTE_AFTER_MISSES = 20
_END_AFTER_MISSES = 25
_MISSING = lazy_regex(r"ENOENT|No such file or directory|Path not found")
# A call that takes this long is waiting for something, and may well give the same result.
POLLING_SECONDS = 5
_POLLING_SECONDS_IF_SUCCESSFUL = 1
_LONGEST_CYCLE = 4
_TIME_OR_ID = lazy_regex(r"\d+:\d\d[\d:.]*|\b\d+(?:\.\d+)? ?m?s\b|\b(?=\w*\d)\w{3,}")

_READ_CUT_OFF = Notice(
    "pi ended while it read a file. A large picture can exceed the container's memory limit.",
    "Raise that limit.",
    code="read_cut_off",
)

# By media type prefix: a description of the file, and the programs that can read it.
_READERS = {
    "application/pdf": ("a PDF", "pdftotext", "mutool"),
    "audio/": ("an audio file", "whisper", "whisper-cli"),
    "image/": ("a photo that must first be converted to JPEG", "magick", "convert", "heif-convert"),
    "video/": ("a video", "ffmpeg"),
    "application/vnd.openxmlformats": ("an Office document", "pandoc", "unzip"),
    "application/zip": ("a ZIP archive", "unzip"),
    "": ("a binary file, or text that is not UTF-8", "file"),
}
# Extensions that some systems' MIME tables lack.
_MEDIA_TYPES = {
    **dict.fromkeys((".ogg", ".oga", ".opus", ".m4a", ".amr", ".flac"), "audio/"),
    **dict.fromkeys((".heic", ".heif", ".avif"), "image/"),
    **dict.fromkeys((".docx", ".xlsx", ".pptx"), "application/vnd.openxmlformats"),
}

_WRAPPERS = {
    *("env", "command", "exec", "nohup", "nice", "setsid", "stdbuf", "sudo", "time", "timeout"),
    *("xargs", "npx", "bunx", "if", "then", "elif", "else", "while", "until", "do", "!", "{"),
}
_SHELLS = {"sh", "bash", "dash", "zsh", "eval"}
_PUNCTUATION = "();&|`\n"
# shlex takes quadratic time.
_LEXER_CHARS = 50_000
# An option, an assignment or a duration, between a wrapper and its program.
_FILLER = lazy_regex(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)


@dataclass(eq=False)
class _Call:
    started: ToolStarted
    at: float
    ran: bool = False
    # For a call that was not run: the substitute result, and whether it is a failure.
    instead: tuple[Notice, bool] | None = None
    # The fingerprint for loop detection. Repeated calls share one; a polling call's is unique.
    mark: object = None
    failed: bool = False
    # Whether it failed because a file is not there.
    missed: bool = False


class ToolGate:
    """Tracks and permits one agent's tool calls, across all its attempts."""

    def __init__(self, run: RunContext, agent: AgentState) -> None:
        self._run, self._agent = run, agent
        # The calls of each turn.
        self._turns: list[list[_Call]] = []
        self._running: dict[str, _Call] = {}
        self._noted = False
        self._repeating = False

    @property
    def ended_because(self) -> str:
        """The reason that tools have ended, or an empty string while they may still run."""
        settings, usage = self._run.settings, self._run.usage
        reached = {
            "time": not self._agent.deadline.allows_tools,
            "repeating": self._repeating,
            "turns": settings.max_run_turns and usage.turns >= settings.max_run_turns,
            "cost": settings.max_run_cost_usd and usage.total["cost"] >= settings.max_run_cost_usd,
        }
        limit = next((name for name in reached if reached[name]), None)
        return wording.table("notes/tool_limits")[limit] if limit else ""

    @property
    def running_since(self) -> float | None:
        """When the newest of the running calls began."""
        return max((call.at for call in self._running.values()), default=None)

    def forget_running(self) -> None:
        """Forget the running calls, which ended when their pi process did."""
        self._run.watcher.forget(*self._running.values())
        for call in self._running.values():
            if call.ran:
                self._agent.interrupted(call.started)
            if call.ran and call.started.name == "read":
                self._run.journal.notice(_READ_CUT_OFF)
        self._running.clear()

    def begin_turn(self) -> None:
        self._turns = [turn for turn in self._turns[-99:] if turn] + [[]]

    def started(self, started: ToolStarted) -> None:
        self._running[started.id] = call = _Call(started, self._run.clock.now())
        self._turns = self._turns or [[]]
        self._turns[-1].append(call)

    def permit(self, request: ToolRequest, ended_because: str) -> Permit:
        """Decide whether a tool call runs, and with what timeout and arguments.

        `ended_because` dates from the model request, so a turn that was offered tools may use them.
        """
        call, deadline = self._running[request.id], self._agent.deadline
        command = request.arguments["command"] if request.name == "bash" else ""
        if reason := ended_because if deadline.allows_tools else self.ended_because:
            call.instead = (
                Notice(wording.say("notes/not_run", reason=reason), code="tools_ended"),
                True,
            )
        elif program := denied_program(command, self._run.denied_by_name):
            call.instead = Notice(wording.say("notes/denied", program=program), code="denied"), True
        elif not isinstance(
            verdict := self._run.hooks.tool_call(request.name, request.arguments), dict
        ):
            call.instead = verdict
        elif refusal := self._run.watcher.before_tool(call, request.name, verdict, self._agent.cwd):
            call.instead = refusal, True
        else:
            call.ran = True
            if command:
                self._run.network.before_command(request.id, command)
            changed = None if verdict is request.arguments else verdict
            return Permit(round(deadline.seconds_for_tools, 1), changed)
        return Permit()

    def ended(self, result: ToolEnded) -> ToolEnded:
        """Record the end of a call, and return the result as the model should see it."""
        call, deadline = self._running.pop(result.id), self._agent.deadline
        if call.instead:
            told, failed = call.instead
            result = ToolEnded(result.id, told.cause, failed, told.code)
        elif call.ran:
            result = self._as_shown(call.started, result)
        self._agent.ended(call.started, result)
        self._mark(call, result)
        notes = self._run.watcher.after_tool(call)
        if call.ran and call.started.name == "bash":
            notes += self._run.network.after_command(result.id)
        notes += [] if self._running else self._count_repeats()
        if deadline.should_wrap_up and call.ran:
            notes.append(wording.say("notes/wrap_up", seconds=int(deadline.seconds_left)))
        return replace(result, text="\n".join([result.text, *notes]))

    def _as_shown(self, call: ToolStarted, result: ToolEnded) -> ToolEnded:
        if call.name == "read" and _is_binary(result):
            return ToolEnded(result.id, self._refuse_binary(call, result.text), True, "binary")
        if markup.has_hidden_text(result.text):
            self._run.journal.notice(markup.HIDDEN_TEXT.about(f"A result of {call.name}"))
        flood = flood_note()
        text = flood.join(map(markup.defuse, result.text.split(flood)))
        if result.not_utf8:
            text += "\n" + wording.say("notes/not_utf8", how=wording.say("notes/convert"))
        return replace(result, text=self._run.hooks.tool_result(call.name, text))

    def _refuse_binary(self, call: ToolStarted, text: str) -> str:
        import mimetypes

        path, settings = PurePath(str(call.arguments.get("path"))), self._run.settings
        named = _MEDIA_TYPES.get(path.suffix.lower()) or mimetypes.guess_type(path)[0] or ""
        media = {"%PDF": "application/pdf", "OggS": "audio/"}.get(text[:4], named)
        media = "image/" if re.search("ftyp(?:hei[cx]|mif1|avif)", text[:16]) else media
        kind, *programs = next(row for start, row in _READERS.items() if media.startswith(start))
        usable = (
            p for p in programs if p not in settings.denied and shutil.which(p, path=settings.path)
        )
        program = next(usable, None)
        advice = f" {wording.say('notes/binary_program', program=program)}" if program else ""
        if programs == ["file"]:  # Nothing says that it is not text.
            advice += " " + wording.say("notes/convert")
        return wording.say("notes/binary", kind=kind, advice=advice)

    def _mark(self, call: _Call, result: ToolEnded) -> None:
        arguments = json.dumps(call.started.arguments, ensure_ascii=False)
        slow = POLLING_SECONDS if result.failed else _POLLING_SECONDS_IF_SUCCESSFUL
        sleeps = call.started.name == "bash" and re.search(r"\bsleep\W+\d|\\nsleep ", arguments)
        # grep and test exit non-zero with no output even when nothing is wrong.
        call.failed = result.failed and not result.is_silent
        if call.ran and (sleeps or self._run.clock.now() - call.at >= slow):
            call.mark = object()
        elif result.failed:
            # Ignore what varies between equal errors: quoted arguments, times and request ids.
            given = set(re.findall(r"\w+", arguments.replace("\\n", " ")))
            error = result.gist[-2000:]
            words = re.findall(r"\w+", _TIME_OR_ID.sub("", error))
            # But a missing file's name is the point of its error.
            call.missed = bool(_MISSING.search(error))
            sought = given.intersection(re.findall(r"\w+", error)) if call.missed else ()
            others = (word for word in words if word not in given)
            call.mark = hash((call.started.name, frozenset(sought), *others))
        else:
            call.mark = hash((str(call.started), result.gist))

    def _count_repeats(self) -> list[str]:
        times = times_repeated([{call.mark for call in turn} for turn in self._turns])
        recent = self._turns[-min(times, _LONGEST_CYCLE) :]
        failing = any(call.failed for turn in recent for call in turn)
        # A loop may also alternate one error with changes that succeed but do not help.
        errors = [{call.mark for call in turn if call.failed} for turn in self._turns]
        again = max((sum(mark in turn for turn in errors) for mark in errors[-1]), default=0)
        if again // 2 > times:
            times, failing = again // 2, True
        self._repeating |= times >= (END_AFTER if failing else _END_AFTER_SUCCESSES)
        missed = [all(call.missed for call in turn) for turn in self._turns]
        misses = len(list(takewhile(bool, reversed(missed))))
        self._repeating |= misses >= _END_AFTER_MISSES
        was_noted = self._noted
        self._noted = times >= (NOTE_AFTER if failing else _NOTE_AFTER_SUCCESSES)
        self._noted |= misses >= _NOTE_AFTER_MISSES
        return [wording.say("notes/repeating")] if self._noted and not was_noted else []


def _is_binary(result: ToolEnded) -> bool:
    """Whether a file's text looks binary. A few bad bytes, as in Latin-1 text, are tolerated."""
    text = result.text
    noise = text.count("\0") + (text.count("\ufffd") if result.not_utf8 else 0)
    return text.startswith("%PDF-") or noise > max(3, len(text) / 6)


def times_repeated(calls: Sequence[object]) -> int:
    """Count the consecutive repeats of the last call, or of a short cycle that ends with it."""

    def times(length: int) -> int:
        cycle, count = calls[-length:], 1
        while calls[-length * (count + 1) : -length * count] == cycle:
            count += 1
        return count

    return max(map(times, range(1, _LONGEST_CYCLE + 1))) if calls else 0


def denied_program(command: str, denied: list[str]) -> str | None:
    """Return the first denied name that is in a position where the shell would run it.

    This is the weak guard that remains without a sandbox.
    """
    if not any(name in command for name in denied):
        return None
    at_start, in_shell = True, False
    for word in _words(command):
        name = os.path.basename(word)
        if word and not word.strip(_PUNCTUATION):
            at_start, in_shell = True, False
        elif at_start and name in denied:
            return name
        elif in_shell and word != command and (inner := denied_program(word, denied)):
            return inner
        elif at_start and name in _SHELLS:
            in_shell = True
        elif name not in _WRAPPERS and not _FILLER.fullmatch(word):
            at_start = in_shell = False
    return None


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=_PUNCTUATION)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    if len(command) <= _LEXER_CHARS:
        with suppress(ValueError):  # An unpaired quote, as in a here-document.
            return list(lexer)
    return re.findall(rf"[{_PUNCTUATION}]|[^\s{_PUNCTUATION}]+", command)
