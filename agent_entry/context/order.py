"""PROMPT_ORDER=cache: reorder the layers so that the most stable come first.

A provider's prompt cache applies only up to the first character at which two prompts differ.
"""

from dataclasses import replace

from agent_entry.context import kinds, platform
from agent_entry.context.block import Layer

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


def for_cache(layers: list[Layer]) -> list[Layer]:
    system, user = [], []
    by_permission = {}
    for layer in layers:
        if layer.id in _BY_CALLER:
            by_permission[layer.id] = layer
        elif layer.id == platform.REPLY_ANCHOR:
            user.append(replace(layer, kind=layer.kind._replace(prompt="user")))
        elif layer.kind.prompt == "system":
            system.append(replace(layer, shared=True))
        else:
            user.append(replace(layer, shared=True) if layer.kind.name in _LASTING else layer)
    user.sort(key=lambda layer: _USER_ORDER.index(layer.wraps or layer.kind.name))
    return [*system, *(by_permission[name] for name in _BY_CALLER if name in by_permission), *user]
