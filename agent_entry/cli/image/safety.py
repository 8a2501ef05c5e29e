"""Judge a project's settings, which may undo the defaults that the probe has proved."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from agent_entry.cli.image.checks import Check
from agent_entry.cli.project.config import DEFAULT_PORT
from agent_entry.runtime.early_settings import PREFIX, EarlySettings, variable
from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.prompt.guarded_files import PERMISSION
from agent_entry.runtime.text import counted, first_few

_PASSWORDS = {"API_SECRET": "call its API", "CHAT_API_KEY": "post to its /chat"}
_SAFETY = ("AGENT_SECRETS", "AGENT_SANDBOX", "AGENT_NETWORK")
# With either, a member can give themselves everything else.
_ESCALATING = ("roles.grant", "permissions.set")
# A policy closes these only on the addresses that are known to be the host's.
_WEB_PORTS = ("80", "443")


class Setup(NamedTuple):
    # The host's MERCURY_ variables, and those that its extensions pass.
    variables: Mapping[str, str]
    # The permissions of the role `member`, by the place where they apply.
    permissions: Mapping[str, list[str]]

    @property
    def lists_destinations(self) -> bool:
        return variable(self.variables, "AGENT_NETWORK").lower() not in ("", "open", "off")

    def where_members_have(self, permission: str) -> str:
        return first_few([at for at, held in self.permissions.items() if permission in held], 5)


def check_settings(setup: Setup) -> Check:
    """Fail if a member could become admin. Warn of each default that the operator turned off."""
    given = setup.variables
    try:
        machine = EarlySettings(
            {name: given[name] for name in given if name.removeprefix(PREFIX).startswith(_SAFETY)}
        )
        machine.check()
    except SettingError as error:
        return Check("settings", False, "1 problem", [str(error)], "Until then, every run fails.")
    # Each problem, with its fix.
    problems: dict[str, str] = {}
    warnings = list(_loosened(machine, setup))
    way = _way_to_host(machine, given.get(f"{PREFIX}PORT", DEFAULT_PORT))
    for name, action in _PASSWORDS.items():
        if PREFIX + name in given:
            continue
        unset = f"{PREFIX}{name} is not set"
        if way:
            fix = "Run `agent-entry install`, which sets both passwords, and restart the host."
            problems[f"{unset} and {way}, so a member could {action} and become admin."] = fix
        else:
            warnings.append(f"{unset}: whoever reaches the host's port can {action} as an admin.")
    for permission in _ESCALATING:
        if where := setup.where_members_have(permission):
            problem = f"Members have {permission} in {where}, and so can take an admin's rights."
            problems[problem] = f"Take {permission} from the role `member`."
    if problems:
        detail, fixes = counted(len(problems), "problem"), dict.fromkeys(problems.values())
        return Check("settings", False, detail, list(problems), " ".join(fixes), warnings)
    detail = counted(len(warnings), "warning") if warnings else "defaults kept, both passwords set"
    return Check("settings", True, detail, warnings=warnings)


def _way_to_host(machine: EarlySettings, port: str) -> str:
    """Return why a member's command may reach the host's port without the relay, or ""."""
    if machine.network is None:
        return "AGENT_NETWORK is open"
    rules = machine.network.rules
    if any(str(rule.port) == port or (port in _WEB_PORTS and not rule.port) for rule in rules):
        return f"the network policy allows port {port}, which is the host's"
    return ""


def _loosened(machine: EarlySettings, setup: Setup) -> Iterator[str]:
    if keys := machine.shared_keys:
        which = "all the providers' keys" if "shared" in keys else ", ".join(sorted(keys))
        yield f"AGENT_SECRETS lets any member's commands read {which}."
    if machine.network is None:
        yield "AGENT_NETWORK is open: any member's commands can reach your local network."
    elif more := [rule.text for rule in machine.network.rules if rule.text != "public"]:
        yield f"The network policy lets any member's commands reach {', '.join(more)}."
    if where := setup.where_members_have(PERMISSION):
        yield f"Members have {PERMISSION} in {where}, and so can change the instructions."
    if machine.sandbox == "off":
        yield "AGENT_SANDBOX is off, which was not tested: tools can do whatever their user can."
