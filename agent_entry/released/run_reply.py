"""The judges of a message in pi's own form."""

from agent_entry.pi.events import Event
from agent_entry.pi.happenings import response_of
from agent_entry.run import reply
from agent_entry.run.failures import Failure
from agent_entry.settings import Leg


def is_final(message: Event) -> bool:
    return response_of(message).ending not in ("tools", "error")


def judge(leg: Leg, message: Event, *, acted: bool) -> str | Failure:
    verdict = reply.verdict(leg, response_of(message))
    empty = isinstance(verdict, Failure) and verdict.detail == reply.EMPTY
    return reply.DONE if empty and acted else verdict
