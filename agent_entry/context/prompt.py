"""The text of a leg's prompts, as a pure function of its blocks."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from agent_entry.context.block import Block, Prompt, join


class Prompts(NamedTuple):
    system: str
    user: str


def render(blocks: Sequence[Block]) -> Prompts:
    return Prompts(join(blocks, "system"), join(blocks, "user"))


def shared_start(blocks: Sequence[Block]) -> Prompts:
    """How each prompt begins for every caller and message. Empty in the default order."""

    def start(prompt: Prompt) -> str:
        sent = (block for block in blocks if block.sent and block.kind.prompt == prompt)
        return join(takewhile(lambda block: block.shared, sent), prompt)

    return Prompts(start("system"), start("user"))
