"""Released names of `context.block`."""

from typing import Any


def enclose(blocks: list[Any], opening: str, closing: str) -> list[Any]:
    """Put the sent blocks in one element: the first carries its opening, the last its closing."""
    sent = [block for block in blocks if block.sent]
    if sent:
        sent[0].text = f"{opening}\n{sent[0].text}"
        sent[-1].text = f"{sent[-1].text}\n{closing}"
        for block in sent[1:]:
            block.separator = "\n"
    return blocks
