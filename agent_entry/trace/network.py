"""Summarise the network destinations of many runs."""

from typing import NamedTuple

from agent_entry.network_policy import LOCAL, TLS_PORT, address_of, name_of
from agent_entry.trace.index import TraceFile
from agent_entry.trace.read import parse_trace
from agent_entry.trace.records import Connection

# Every policy allows these. The second is only in traces of runs whose tools had no relay.
_ALWAYS_ALLOWED = (LOCAL, "the host's API")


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
            parse_trace(data).all(Connection) if b'"verdict"' in (data := file.read()) else ()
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
