"""Time, as a run sees it."""

import time
from datetime import UTC, datetime

import anyio


class Clock:
    def now(self) -> float:
        """Seconds on the monotonic clock."""
        return time.monotonic()

    def date(self) -> datetime:
        return datetime.now(UTC)

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)
