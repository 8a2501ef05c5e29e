"""Summarise a run. The writer puts the digest in the last line, where it is quick to find."""

from collections import defaultdict
from collections.abc import Collection

from agent_entry.trace.analysis import skills_opened
from agent_entry.trace.read import Trace
from agent_entry.trace.records import AttemptEvent, Digest, Response, Usage


def digest_of(trace: Trace) -> Digest:
    usages = defaultdict(list)
    for response in trace.all(Response):
        if response.usage.tokens or response.usage.cost:
            usages[response.model].append(response.usage)
    own = [event for event in trace.all(AttemptEvent) if not event.subagent]
    return Digest(
        model=own[-1].model if own else "",
        usage={model: summed(each) for model, each in usages.items()},
        layers={layer.id: layer.tokens_estimated for layer in trace.layers if layer.sent},
        skills=skills_opened(trace),
        # In an earlier release's trace a notice has no code, so its text serves as the key.
        notices={one.code or str(one): str(one) for one in reversed(trace.report().notices)},
    )


def summed(usages: Collection[Usage]) -> Usage:
    # Not validated: a sum may pass the limit that one line has.
    return Usage.model_construct(
        input_tokens=sum(usage.input_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cache_read_tokens=sum(usage.cache_read_tokens for usage in usages),
        cache_write_tokens=sum(usage.cache_write_tokens for usage in usages),
        cost=sum(usage.cost for usage in usages),
    )
