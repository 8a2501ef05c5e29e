"""Print sentences about a project, in 80 columns and without colour."""

import textwrap
from unicodedata import east_asian_width

from agent_entry.ops.output import inert

WIDTH = 80


def say(text: str, label: str = "") -> None:
    """Later lines are indented as far as the label."""
    # A wide character fills two columns. The filler cannot occur in inert text.
    padded = "".join(f"{c}\0" if east_asian_width(c) in "WF" else c for c in inert(text))
    lines = textwrap.fill(
        padded,
        WIDTH - 1,  # A line may end between a character and its filler.
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,
    )
    print(lines.replace("\0", ""))
