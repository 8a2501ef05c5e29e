"""The text of one model's prompts, as a pure function of the layers."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from agent_entry.context.block import Layer, Prompt, join


class Prompts(NamedTuple):
    system: str
    user: str


def render(layers: Sequence[Layer]) -> Prompts:
    return Prompts(join(layers, "system"), join(layers, "user"))


def shared_start(layers: Sequence[Layer]) -> Prompts:
    """Return the prefix of each prompt that is the same for every caller and message.

    Both are empty unless PROMPT_ORDER is `cache`.
    """

    def start(prompt: Prompt) -> str:
        sent = (layer for layer in layers if layer.sent and layer.kind.prompt == prompt)
        return join(takewhile(lambda layer: layer.shared, sent), prompt)

    return Prompts(start("system"), start("user"))
