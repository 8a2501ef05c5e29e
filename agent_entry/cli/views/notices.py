"""Keep a crowd of like notices from burying the one that matters."""

from collections import defaultdict
from collections.abc import Sequence

from agent_entry.runtime.notices import Notice

_FEW = 5
_EXAMPLES = 2
_ENDING_WORDS = 4


def unlike(notices: Sequence[Notice]) -> list[Notice]:
    """Those to show: the rare ones first, and then examples of each crowd."""
    alike = defaultdict(list)
    for notice in notices:
        # In a trace that is older than codes, notices of one kind end in the same fix.
        alike[notice.code or " ".join(notice.cause.split()[-_ENDING_WORDS:])].append(notice)
    crowds = sorted((each for each in alike.values() if len(each) > _FEW), key=len)
    crowded = {notice for crowd in crowds for notice in crowd}
    rare = [notice for notice in notices if notice not in crowded]
    return rare + [notice for crowd in crowds for notice in crowd[:_EXAMPLES]]
