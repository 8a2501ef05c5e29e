"""Tell the log, the trace and the model where commands connected, or tried to."""

from typing import TYPE_CHECKING

import anyio

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import markup, wording
from agent_entry.runtime.record.journal import Journal
from agent_entry.runtime.text import first_few

if TYPE_CHECKING:
    from agent_entry.runtime.sandbox.network.commands import Connection, NetworkFilter

_POLL_SECONDS = 1
_MOST_NAMED = 5
_DROPPED = Notice(
    "Commands tried too many destinations, so not all of them are recorded.",
    code="network_unrecorded",
)


class NetworkRecorder:
    """Reports the connections that the gateway has recorded. Inactive without a gateway."""

    def __init__(
        self, gateway: "NetworkFilter | None" = None, journal: Journal | None = None
    ) -> None:
        self._gateway, self._journal = gateway, journal
        self._logged = 0
        self._untold: list[Connection] = []
        self._running: set[str] = set()

    def before_command(self, call: str, command: str) -> None:
        if self._gateway:
            self._gateway.expect(call, command)
            self._running.add(call)

    def after_command(self, call: str) -> list[str]:
        """Return a note for the model on the command's refused and failed connections.

        The note also covers the background jobs of earlier commands.
        """
        self.flush()
        self._running.discard(call)
        told = [one for one in self._untold if one.call not in self._running]
        self._untold = [one for one in self._untold if one.call in self._running]
        parts = [
            wording.say(
                f"notes/network_{verdict}", destinations=first_few(list(named), _MOST_NAMED)
            )
            for verdict in ("refused", "failed")
            if (named := {_named(one): None for one in told if one.verdict == verdict})
        ]
        return [f"[Mercury: {' '.join(parts)}]"] if parts else []

    async def poll(self) -> None:
        """Flush periodically, so that the connections of a killed run are recorded too."""
        while self._gateway:
            await anyio.sleep(_POLL_SECONDS)
            self.flush()

    def flush(self) -> None:
        if not (self._gateway and self._journal):
            return
        new = self._gateway.records()[self._logged :]
        self._logged += len(new)
        self._untold += [one for one in new if one.verdict != "allowed"]
        for connection in new:
            self._journal.log("network", **connection._asdict())
            self._journal.trace.write("network", **connection._asdict())
        if self._gateway.has_dropped_records:
            self._journal.notice(_DROPPED)


def _named(connection: "Connection") -> str:
    return markup.escape(f"{connection.destination} ({connection.reason})")
