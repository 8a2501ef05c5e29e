"""Review the model's last message before it is delivered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agent_entry.runtime.attachments import Outbox
from agent_entry.runtime.loop import length, reply
from agent_entry.runtime.loop.failures import Failure, FailureKind
from agent_entry.runtime.loop.reply import link_targets, without_reasoning
from agent_entry.runtime.loop.written_calls import ends_in_a_call
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi.events import Response
from agent_entry.runtime.prompt import markup, wording
from agent_entry.runtime.settings import Model
from agent_entry.runtime.text import counted

DONE = "Done."
EMPTY = "it was empty"

_MOST_FILES = 10
_UNSENT = "notes/unsent"


class _Check(NamedTuple):
    code: str
    what: str
    # Returns the text without the fault. If nothing is left, the message is unusable.
    mend: Callable[[str], str]
    # Whether what is left may still have the fault. The model is asked, and the text stays.
    doubt: Callable[[str], bool] = lambda _text: False


# Applied in this order. The model is told of the faults that have a line in
# wording/notes/faults.md; the others are caused by its server.
_CHECKS = (
    _Check("reasoning", "reasoning", without_reasoning),
    _Check("template_token", "a chat template's tokens", reply.without_edge_tokens),
    _Check(
        "inner_token",
        "a chat template's token, and all after it",
        reply.before_a_token,
        reply.may_leak_a_token,
    ),
    _Check(
        "invented_turn",
        "a turn that the model made up",
        reply.before_the_next_turn,
        reply.may_invent_a_turn,
    ),
    _Check("echo", "an echo of the prompt", reply.without_echoes),
    _Check("repetition", "a phrase repeated without end", reply.unless_it_loops),
    _Check(
        "no_reply", "NO_REPLY beside other text", reply.without_no_reply, reply.may_mean_silence
    ),
)
# The only checks that are quick on a message of any length.
_QUICK_CHECKS = [check for check in _CHECKS if check.code in ("reasoning", "repetition")]
_PARTLY_CHECKED = Notice(
    f"The reply has over {reply.MOST_CHECKED_CHARS:,} characters, so it was not checked for "
    "template tokens, echoes of the prompt or a stray NO_REPLY.",
    code="reply_partly_checked",
)


@dataclass
class Review:
    # What to deliver if the model is not asked again. An empty text is silence.
    verdict: str | Failure
    # What to tell the model, if it could do better.
    complaints: list[str] = field(default_factory=list)
    # Reported only if the verdict is delivered.
    notices: list[Notice] = field(default_factory=list)

    def has(self, code: str) -> bool:
        return any(notice.code == code for notice in self.notices)


def review(
    model: Model, response: Response, outbox: Outbox | None = None, message: str = ""
) -> Review:
    """Clean up a response, and check that it and its files can be sent.

    `message` is the user's message. Without an outbox, as for a subagent, files are not checked.
    """
    found = _review_text(model, response, message)
    if isinstance(found.verdict, str) and outbox:
        obstacles = outbox.obstacles(link_targets(found.verdict))
        for name, code in list(obstacles.items())[:_MOST_FILES]:
            found.verdict = f"{found.verdict}\n\n{not_sent(name, code)}".strip()
            shown, why = markup.as_written(markup.clip(name, 200)), wording.table(_UNSENT)[code]
            found.complaints.append(wording.say("notes/cannot_send", name=shown, why=why))
            found.notices.append(Notice(f"A file was not sent: {why}.", code="file_not_sent"))
        if (more := len(obstacles) - _MOST_FILES) > 0:
            line = wording.say("notes/more_not_sent", files=counted(more, "more file"))
            found.verdict += f"\n\n[{line}]"
            found.complaints.append(line)
            found.notices.append(Notice(line, code="file_not_sent"))
        if outbox.awaits_a_job():
            found.complaints.append(wording.say("notes/job_running"))
        if not (limit := length.limit_of(outbox)).allows(found.verdict):
            found.complaints.append(limit.complaint())
    return found


def not_sent(name: str, code: str) -> str:
    """Return the line that tells the user why a file was not sent."""
    why = wording.table(_UNSENT)[code]
    return wording.say("notes/not_sent", name=markup.clip(name, 200), why=why)


def _review_text(model: Model, response: Response, message: str) -> Review:
    if response.ending == "half_way":
        return _unusable(model, "it stopped half-way")
    text, cut, faults = response.answer, response.ending == "cut", wording.table("notes/faults")
    answer = without_reasoning(text)
    # The model may have copied the placeholder for an empty message.
    text = "" if answer.strip() == wording.say("notes/interlude") else text
    # Checked before the clean-up, which would leave only the words that announce the call.
    if ends_in_a_call(answer):
        return _unusable(model, "it was a tool call written as text")
    found = Review(
        "", notices=[_removed("commentary", "commentary")] if text != response.text else []
    )
    is_short = len(answer) <= reply.MOST_CHECKED_CHARS
    found.notices += [] if is_short else [_PARTLY_CHECKED]
    for code, what, mend, doubt in _CHECKS if is_short else _QUICK_CHECKS:
        if reply.is_silence(text, message):
            return found
        if (mended := mend(text)) != text:
            text = mended
            found.notices.append(_removed(code, what))
            found.complaints += [faults[code]] if code in faults else []
            if found.complaints and not any(map(str.isalnum, text)):
                return _unusable(model, f"it held nothing but {what}", found.complaints)
        elif doubt(text):
            cause = f"Left in the reply, as the model may mean it: what looks like {what}."
            found.notices.append(Notice(cause, code=f"reply_{code}"))
            found.complaints.append(faults[code])
    if text.strip():
        found.verdict = f"{text}\n\n{wording.say('notes/cut_reply')}" if cut else text
        return found
    if cut:
        return _unusable(model, "it was cut off before the answer")
    return _unusable(model, EMPTY, [faults["empty"]], code="empty")


def _unusable(model: Model, detail: str, complaints: Sequence[str] = (), code: str = "") -> Review:
    return Review(Failure(FailureKind.UNUSABLE, model, detail, code=code), list(complaints))


def _removed(code: str, what: str) -> Notice:
    return Notice(
        f"Removed from the reply: {what}. A trace has the whole message.", code=f"reply_{code}"
    )
