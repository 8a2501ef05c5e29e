"""The text of one model's prompts, as a pure function of the blocks."""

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
    """Return the prefix of each prompt that is the same for every caller and message.

    Both are empty unless PROMPT_ORDER is `cache`.
    """

    def start(prompt: Prompt) -> str:
        sent = (block for block in blocks if block.sent and block.kind.prompt == prompt)
        return join(takewhile(lambda block: block.shared, sent), prompt)

    return Prompts(start("system"), start("user"))
