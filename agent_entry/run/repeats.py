"""Notice a model that goes round in circles."""

from collections.abc import Sequence

NOTE_AFTER = 3
END_AFTER = 6
# A call that takes this long is waiting for something, and may well give the same result.
POLLING_SECONDS = 5

_LONGEST_CYCLE = 4


def times_repeated(calls: Sequence[object]) -> int:
    """How often in a row the last call, or a short cycle that ends with it, has come."""

    def times(length: int) -> int:
        cycle, count = calls[-length:], 1
        while calls[-length * (count + 1) : -length * count] == cycle:
            count += 1
        return count

    return max(map(times, range(1, _LONGEST_CYCLE + 1))) if calls else 0
