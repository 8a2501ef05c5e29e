"""Whether to try a leg again, and after how long."""

from agent_entry.run.failures import Failure, Kind

FIRST_BACKOFF_SECONDS = 0.3

# The last leg that is left gets this many times the retries, and longer waits.
_PATIENCE = 3
_LONGEST_BACKOFF_SECONDS = 16
# With another leg to turn to, a longer wait is not worth it.
_SHORT_WAIT_SECONDS = 2


def wait_before_retry(failure: Failure, retries: int, most: int, *, is_last: bool) -> float | None:
    """`retries` is how many this leg has had, and `most` is MODEL_RETRY_MAX_PER_LEG."""
    asked = failure.retry_after
    if is_last and failure.kind in (Kind.OUTAGE, Kind.RATE_LIMIT):
        backoff = float(min(2**retries, _LONGEST_BACKOFF_SECONDS))
        return None if retries >= _PATIENCE * most else backoff if asked is None else asked
    if failure.kind not in (Kind.OUTAGE, Kind.CRASH) or retries >= most:
        return None
    backoff = FIRST_BACKOFF_SECONDS * 2**retries
    return max(backoff, asked or 0) if (asked or 0) <= _SHORT_WAIT_SECONDS else None
