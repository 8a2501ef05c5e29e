"""PROMPT_ORDER=cache: reorder the blocks so that the most stable come first.

A provider's prompt cache applies only up to the first character at which two prompts differ.
"""

from dataclasses import replace

from agent_entry.context import kinds, platform
from agent_entry.context.block import Block

_BY_CALLER = (platform.NETWORK, *platform.BY_PERMISSION)
_LASTING = (kinds.MEMORY.name, kinds.PREFERENCES.name)
_USER_ORDER = [*_LASTING] + [
    kind.name
    for kind in (
        *(kinds.MEMBERS, kinds.MEMBER_NOTE),
        *(kinds.HISTORY, kinds.AMBIENT),
        *(kinds.EPISODE, kinds.ATTACHMENTS, kinds.CALLER, kinds.RUN_BUDGET, kinds.SCHEDULED_TASK),
        *(kinds.PLATFORM, kinds.REPLY_ANCHOR, kinds.MESSAGE),
    )
]


def for_cache(blocks: list[Block]) -> list[Block]:
    system, user = [], []
    by_permission = {}
    for block in blocks:
        if block.id in _BY_CALLER:
            by_permission[block.id] = block
        elif block.id == platform.REPLY_ANCHOR:
            user.append(replace(block, kind=block.kind._replace(prompt="user")))
        elif block.kind.prompt == "system":
            system.append(replace(block, shared=True))
        else:
            user.append(replace(block, shared=True) if block.kind.name in _LASTING else block)
    user.sort(key=lambda block: _USER_ORDER.index(block.wraps or block.kind.name))
    return [*system, *(by_permission[name] for name in _BY_CALLER if name in by_permission), *user]
