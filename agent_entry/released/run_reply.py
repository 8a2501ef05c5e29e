"""The released `is_final` and `judge`, which take a message in pi's raw JSON format."""

from agent_entry.pi.events import Event, response_of
from agent_entry.run.reply import review
from agent_entry.run.reply.failures import Failure
from agent_entry.settings import Leg


def is_final(message: Event) -> bool:
    return response_of(message).ending not in ("tools", "error")


def judge(leg: Leg, message: Event, *, acted: bool) -> str | Failure:
    verdict = review.verdict(leg, response_of(message))
    empty = isinstance(verdict, Failure) and verdict.code == "empty"
    return review.DONE if empty and acted else verdict
