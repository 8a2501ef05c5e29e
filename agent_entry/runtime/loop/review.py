"""Review the model's last message before it is delivered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agent_entry.runtime.attachments import Outbox
from agent_entry.runtime.loop import reply
from agent_entry.runtime.loop.failures import Failure, FailureKind
from agent_entry.runtime.loop.reply import link_targets, without_reasoning
from agent_entry.runtime.loop.written_calls import ends_in_a_call
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi.events import Response
from agent_entry.runtime.prompt import markup, wording
from agent_entry.runtime.settings import Model

DONE = "Done."
EMPTY = "it was empty"

_MOST_FILES = 10
_UNSENT = "notes/unsent"


class _Check(NamedTuple):
    code: str
    what: str
    # Returns the text without the fault. If nothing is left, the message is unusable.
    mend: Callable[[str], str]


# Applied in this order. The model is told of the faults that have a line in
# wording/notes/faults.md; the others are caused by its server.
_CHECKS = (
    _Check("reasoning", "reasoning", without_reasoning),
    _Check("template_token", "a chat template's tokens", reply.without_edge_tokens),
    _Check("inner_token", "a chat template's token, and all after it", reply.before_a_token),
    _Check("invented_turn", "a turn that the model made up", reply.before_the_next_turn),
    _Check("echo", "an echo of the prompt", reply.without_echoes),
    _Check("repetition", "a phrase repeated without end", reply.unless_it_loops),
    _Check("no_reply", "NO_REPLY beside other text", reply.without_no_reply),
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
    """Clean up a response, and check that the files it links to can be sent.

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
    return found


def not_sent(name: str, code: str) -> str:
    """Return the line that tells the user why a file was not sent."""
    why = wording.table(_UNSENT)[code]
    return wording.say("notes/not_sent", name=markup.clip(name, 200), why=why)


def _review_text(model: Model, response: Response, message: str) -> Review:
    if response.ending == "half_way":
        return _unusable(model, "it stopped half-way")
    text, cut, faults = response.answer, response.ending == "cut", wording.table("notes/faults")
    if without_reasoning(text).strip() == wording.say("notes/interlude"):
        text = ""  # The model copied the placeholder for an empty message.
    # Checked before the clean-up, which would leave only the words that announce the call.
    if ends_in_a_call(without_reasoning(text)):
        return _unusable(model, "it was a tool call written as text")
    found = Review(
        "", notices=[_removed("commentary", "commentary")] if text != response.text else []
    )
    for code, what, mend in _CHECKS:
        if reply.is_silence(text, message):
            return found
        if (mended := mend(text)) != text:
            text = mended
            found.notices.append(_removed(code, what))
            found.complaints += [faults[code]] if code in faults else []
            if found.complaints and not any(map(str.isalnum, text)):
                return _unusable(model, f"it held nothing but {what}", found.complaints)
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
