"""Pick the strongest sandbox that works here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.sandbox import bwrap, landlock
from agent_entry.runtime.sandbox.policy import make_policy

_NO_BWRAP = "install bubblewrap and let the container create namespaces"
_NO_LANDLOCK = "use Linux 5.19 or later with Landlock enabled"
_OFF = "set MERCURY_AGENT_SANDBOX=off to run unconfined"
_TRUNCATION = Notice(
    "Landlock ABI 2 lets tools empty any file that their user may write, such as the trace. "
    "Linux 6.2 or later prevents this.",
    code="truncation_unconfined",
)


@dataclass(frozen=True)
class Sandbox:
    kind: str = "off"
    prefix: list[str] = field(default_factory=list)
    restrict: Callable[[], None] = lambda: None
    environment: dict[str, str] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    sealed: Path | None = None
    writable: list[Path] = field(default_factory=list)

    def command(self, command: list[str], cwd: Path) -> list[str]:
        if self.kind == "bwrap" and cwd.parent == self.sealed:
            return bwrap.with_own_folder(self.prefix, cwd) + command
        return self.prefix + command


def choose_sandbox(
    settings: EarlySettings, workspace: Path, scratch: Path, sealed: Path | None = None
) -> Sandbox:
    wanted = settings.sandbox
    # An operator who turned bubblewrap off already ran unconfined, so a sandbox is optional.
    lenient = wanted == "auto" and settings.skips_bubblewrap
    policy = make_policy(settings, workspace, scratch, sealed)
    if wanted in ("auto", "bwrap") and not lenient and (program := bwrap.find()):
        prefix = bwrap.command_prefix(program, policy)
        return Sandbox(
            "bwrap", prefix, environment=policy.environment, sealed=sealed, writable=policy.writable
        )
    if wanted in ("auto", "landlock") and (abi := landlock.abi()) >= landlock.MIN_ABI:
        old = Notice(
            f"Landlock ABI {abi} does not confine signals. Linux 6.12 or later does.",
            code="signals_unconfined",
        )
        notices = [old] if abi < landlock.SIGNAL_ABI else []
        notices += [_TRUNCATION] if abi < landlock.TRUNCATE_ABI else []
        return Sandbox(
            "landlock",
            [],
            landlock.prepare(policy),
            policy.environment,
            notices,
            sealed,
            policy.writable,
        )
    if wanted == "off" or lenient:
        notices = [
            Notice(
                "No sandbox is in force: the agent can do whatever its user can.", code="no_sandbox"
            )
        ]
        if settings.denied:
            notices.append(
                Notice(
                    "Without a sandbox, denied programs are blocked only by name.",
                    code="denied_by_name",
                )
            )
        return Sandbox(environment=policy.environment, notices=notices, writable=policy.writable)
    remedies = {"bwrap": _NO_BWRAP, "landlock": _NO_LANDLOCK}.get(
        wanted, f"{_NO_LANDLOCK}, or {_NO_BWRAP}"
    )
    raise EntryError(
        f"No sandbox can start here (AGENT_SANDBOX={wanted}). Either {remedies}, or {_OFF}."
    )
