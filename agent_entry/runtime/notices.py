"""The one record for what the operator is told: a run's notice, a layer's reason or a finding."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Notice:
    cause: str
    fix: str = ""
    _: KW_ONLY
    # Programs test the code, so the wording is free to change.
    code: str = ""
    # The file or other thing that it is about.
    source: str = ""
    # For a layer's reason: whether the decision comes from a mistake, which `check` reports.
    fault: bool = False

    def __str__(self) -> str:
        text = f"{self.cause} {self.fix}".strip()
        return f"{self.source}: {text}" if self.source else text

    def about(self, source: str) -> Self:
        return replace(self, source=source)

    def map_text(self, change: Callable[[str], str]) -> Self:
        """Return the notice with `change` applied to its texts, as to mask the secrets in them."""
        return replace(
            self, cause=change(self.cause), fix=change(self.fix), source=change(self.source)
        )
