"""Read the companion's summary of the runs' records: each space's days, and the problems.

The rules are in the companion's `health.ts`, which also sends the alerts.
"""

from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pydantic import AliasPath, AwareDatetime, BaseModel, Field

from agent_entry.cli.project.config import read_text
from agent_entry.cli.project.folder import Folder
from agent_entry.cli.traces import records
from agent_entry.runtime.early_settings import find_zone
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.text import parse_json

# In the folder of records.
FILE = "status.json"

_VERSION = 1
# The companion writes the file at least every two minutes.
_SILENCE = timedelta(minutes=5)


class Day(NamedTuple):
    day: date
    space: str
    runs: int = 0
    failed: int = 0
    cost: float = 0
    # The runs that used a model without prices.
    unpriced: int = 0


class Problem(BaseModel, defer_build=True):
    kind: str
    # Whether something is failing now. The other problems only call for attention.
    failing: bool = False
    cause: str
    fix: str
    # When it was last seen in a run.
    last: AwareDatetime | None = None
    # For an attempt on the rules: whose it was.
    caller: str | None = None


class Health(BaseModel, defer_build=True):
    at: AwareDatetime
    zone_name: str = Field(alias="zone")
    # A space's id, "owner" or "off". None means nowhere.
    alerts_to: str | None
    budget: float | None
    reported: list[Problem] = Field(alias="problems")
    days: dict[str, Day] = Field(validation_alias=AliasPath("health", "days"))

    @property
    def zone(self) -> tzinfo:
        return ZoneInfo(self.zone_name) if find_zone(self.zone_name, "")[0] else UTC

    def problems(self, now: datetime) -> list[Problem]:
        # A budget that was spent yesterday is no longer.
        is_today = self.at.astimezone(self.zone).date() == now.astimezone(self.zone).date()
        found = [one for one in self.reported if is_today or one.kind != "budget"]
        if now - self.at > _SILENCE:
            cause = "The companion has stopped reporting, so the host seems to be down."
            fix = "Start the host. If it is running, look for agent-entry in its log."
            found.insert(0, Problem(kind="host", failing=True, cause=cause, fix=fix, last=self.at))
        return found


def read(folder: Folder) -> Health | None:
    """Return None if there is no companion, or if no host has started with it."""
    path = folder.data_dir / records.FOLDER / FILE
    if not folder.has_companion or not (text := read_text(path)):
        return None
    try:
        fields = parse_json(text)
        if fields["version"] != _VERSION:
            raise EntryError(f"{path} was written by a later release. Upgrade agent-entry.")
        return Health.model_validate(fields)
    except (ValueError, TypeError, KeyError):
        raise EntryError(
            f"{path} is damaged. Delete it and restart the host, which rebuilds it."
        ) from None
