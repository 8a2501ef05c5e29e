"""Sum up many runs: their tokens and cost, layers, skills and network destinations."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import tzinfo
from typing import NamedTuple

from agent_entry.cli.traces.analysis import summed
from agent_entry.cli.traces.index import TraceFile
from agent_entry.cli.traces.read import parse_trace
from agent_entry.cli.traces.schema import NetworkLine, UsageRecord
from agent_entry.runtime.network_policy import LOCAL, TLS_PORT, address_of, name_of

GROUPINGS: dict[str, Callable[[TraceFile], str]] = {
    "space": lambda file: file.run.space,
    "caller": lambda file: file.run.caller,
    "task": lambda file: file.run.task,
    "model": lambda file: file.summary.digest.model,
    "day": lambda file: file.started.date().isoformat(),
}
# Every policy allows these. The second is only in traces of runs whose tools had no relay.
_ALWAYS_ALLOWED = (LOCAL, "the host's API")


class Group(NamedTuple):
    """As in a result's usage, `input_tokens` leaves out what the cache read or wrote."""

    group: str
    runs: int
    failed: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost: float

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens


class Weight(NamedTuple):
    id: str
    runs: int
    # Once for each run, however many turns it had.
    tokens_estimated: int


def groups(files: list[TraceFile], by: str, zone: tzinfo) -> list[Group]:
    """Return days in order, and other groups with the most expensive first."""
    runs, usages = defaultdict(list), defaultdict(list)
    for file in files:
        day = file.started.astimezone(zone).date().isoformat()
        name, summary = day if by == "day" else GROUPINGS[by](file), file.summary
        runs[name].append(file)
        # A run counts under one model, but each model that it used bears its own tokens.
        by_model = summary.digest.usage if by == "model" else {}
        for payer, usage in (by_model or {name: summary.usage}).items():
            usages[payer].append(usage)
    found = [_group(name, runs[name], summed(usages[name])) for name in sorted({*runs, *usages})]
    return found if by == "day" else sorted(found, key=lambda one: (-one.cost, -one.prompt_tokens))


def callers_names(files: list[TraceFile]) -> dict[str, str]:
    """Return each caller's newest name, with their id if another caller has the same name."""
    names = {f.run.caller: f.run.caller_name for f in reversed(files) if f.run.caller_name}
    # Anyone may take another caller's id for a name.
    taken = Counter([*names.values(), *{file.run.caller for file in files} - names.keys()])
    return {id_: f"{name} {id_}" if taken[name] > 1 else name for id_, name in names.items()}


def total(found: list[Group]) -> Group:
    return Group("total", *map(sum, list(zip(*found, strict=True))[1:]))


def _group(name: str, files: list[TraceFile], usage: UsageRecord) -> Group:
    return Group(
        name,
        len(files),
        sum(file.summary.failed for file in files),
        usage.input_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.output_tokens,
        round(usage.cost, 10),
    )


def layer_weights(files: list[TraceFile]) -> list[Weight]:
    """Return the layers that were sent, the heaviest first."""
    sizes = defaultdict(list)
    for file in files:
        for name, tokens in file.summary.digest.layers.items():
            sizes[name].append(tokens)
    weights = (Weight(name, len(each), sum(each)) for name, each in sizes.items())
    return sorted(weights, key=lambda weight: -weight.tokens_estimated)


def unopened_skills(files: list[TraceFile]) -> dict[str, int]:
    """Return each skill that no run opened, with the number of runs that listed it."""
    offers = Counter(offer for file in files for offer in file.summary.digest.skills.items())
    return {name: runs for (name, _), runs in offers.most_common() if (name, True) not in offers}


class Destination(NamedTuple):
    destination: str
    verdict: str
    # As in the newest run.
    reason: str
    runs: int
    callers: list[str]


def destinations(files: list[TraceFile]) -> list[Destination]:
    """Return the destinations by verdict, the most used first. `files` must be newest first."""
    runs: dict[tuple[str, str], dict[TraceFile, str]] = {}
    for file in files:
        # Most traces are ruled out without being parsed.
        for one in (
            parse_trace(data).all(NetworkLine) if b'"verdict"' in (data := file.read()) else ()
        ):
            runs.setdefault((one.destination, one.verdict), {}).setdefault(file, one.reason)
    found = (
        Destination(
            *key, next(iter(each.values())), len(each), sorted({f.run.caller for f in each})
        )
        for key, each in runs.items()
    )
    return sorted(found, key=lambda one: (one.verdict, -one.runs, one.destination))


def setting_for(found: list[Destination]) -> str:
    """The line for `.env` that allows what was used, and nothing else."""
    entries = set()
    for one in found:
        host, _, port = one.destination.rpartition(":")
        entry = host if "." in name_of(host) and port == str(TLS_PORT) else one.destination
        # A trace in a workspace may have been tampered with, and this line is to be pasted.
        is_plain = port.isdecimal() and (name_of(host) or address_of(host.strip("[]")))
        if one.verdict == "allowed" and one.reason not in _ALWAYS_ALLOWED and is_plain:
            entries.add(entry)
    return f"MERCURY_AGENT_NETWORK={','.join(sorted(entries)) or 'off'}"
