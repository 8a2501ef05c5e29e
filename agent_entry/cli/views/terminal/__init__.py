"""Drawing with rich. Import the modules here only once `open_screen` has given a screen."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agent_entry.cli.commands.common.screen import Screen


def open_screen(environ: Mapping[str, str], *, as_json: bool) -> "Screen | None":
    """None when the report is to be JSON. In the image it always is: rich would slow every run."""
    if as_json or find_spec("rich") is None:
        return None
    from agent_entry.cli.commands.common.screen import Screen

    return Screen(environ)
