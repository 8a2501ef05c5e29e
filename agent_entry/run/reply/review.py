"""Find the answer in the model's last message."""

import re

from agent_entry.context import wording
from agent_entry.pi.events import Response
from agent_entry.run.reply.failures import Failure, Kind
from agent_entry.run.reply.reasoning import without_reasoning
from agent_entry.run.reply.written_calls import ends_in_a_call
from agent_entry.settings import Leg

DONE = "Done."
EMPTY = "it was empty"

# Models like to dress the word up.
_SILENCE = re.compile(r"[\s`*\"'\[]*NO_REPLY[\s`*\"'\].]*")


def verdict(leg: Leg, response: Response) -> str | Failure:
    """The reply, from a message that ended the model's turn."""
    if response.ending == "half_way":
        return Failure(Kind.UNUSABLE, leg, "it stopped half-way")
    text, cut = without_reasoning(response.answer), response.ending == "cut"
    if text.strip() in ("", wording.say("notes/interlude")):
        if cut:
            return Failure(Kind.UNUSABLE, leg, "it was cut off before the answer")
        return Failure(Kind.UNUSABLE, leg, EMPTY, code="empty")
    if _SILENCE.fullmatch(text):
        return ""
    if ends_in_a_call(text):
        return Failure(Kind.UNUSABLE, leg, "it was a tool call written as text")
    return f"{text}\n\n{wording.say('notes/cut_reply')}" if cut else text
