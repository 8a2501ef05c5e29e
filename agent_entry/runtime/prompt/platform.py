"""The preamble and the platform's own rules."""

from dataclasses import replace
from typing import NamedTuple

from agent_entry.runtime.network_policy import NetworkPolicy
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Caller
from agent_entry.runtime.prompt import kinds, wording
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.text import first_few

NO_TOOLS = Notice("This model has no tools.", "Use a model that supports tools.")

REPLY_ANCHOR = "platform.reply_anchor"
# The sections whose presence or text depends on the caller's permissions, the most stable first.
BY_PERMISSION = ("platform.memory", "platform.tasks", "platform.character", "platform.moderation")

# This section can also differ by caller, because their network policies can.
NETWORK = "platform.network"

_MOST_DESTINATIONS = 50
_PI_SOURCE = "pi (OVERRIDE_PI_SYSTEM_PROMPT replaces its preamble)"


class PiText(NamedTuple):
    """The tools and prompt text that pi supplies. Without a running pi, only `tools` is known."""

    tools: tuple[str, ...]
    preamble: str = ""
    ending: str = ""


def preamble_layers(pi: PiText, *, override: bool) -> list[Layer]:
    notes = wording.table("tools")
    listed = [f"- {name}: {notes[name]}" if name in notes else f"- {name}" for name in pi.tools]
    tools = "\n".join(["Your tools:", *listed]) if listed else "You have no tools."
    ours = replace(_layer("preamble", "preamble", tools=tools), kind=kinds.PREAMBLE)
    if override:
        return [replace(ours, why=Notice("OVERRIDE_PI_SYSTEM_PROMPT is on."))]
    why = Notice(
        "pi's own preamble is used instead.", "Turn on OVERRIDE_PI_SYSTEM_PROMPT to use this one."
    )
    theirs = [Layer("pi.preamble", kinds.PI, _PI_SOURCE, pi.preamble)] if pi.preamble else []
    return [ours.excluded(why), *theirs]


def ending_layers(pi: PiText) -> list[Layer]:
    return [Layer("pi.model_and_cwd", kinds.PI, "pi", pi.ending)] if pi.ending else []


def platform_layers(
    caller: Caller, bot: str, docs: str | None, *, tools: bool, replying: bool
) -> list[Layer]:
    about = wording.say("platform/docs", docs=docs) if docs else ""
    recall = wording.say("platform/recall") if "compact" in caller.permissions else ""
    capabilities = "capabilities" if tools else "capabilities_without_tools"
    # No permission allows a change of character. Only an owner may, and an owner is an admin.
    change = wording.say("platform/change_character") if caller.role == "admin" else ""
    run_budget, reply_anchor = _section("run_budget"), _section("reply_anchor")
    tasks = _gated(_section("tasks"), "tasks.create", caller)
    not_a_reply = Notice(
        "The message is not a reply.", "It is sent when someone replies to a message."
    )
    return [
        _section("identity", name=bot[:1].upper() + bot[1:], docs=about),
        _section("permissions"),
        _gated(_section("moderation"), "mutes.mute", caller),
        _section("environment"),
        _layer("platform.capabilities", f"platform/{capabilities}"),
        _section("memory", recall=recall),
        run_budget if tools else run_budget.excluded(NO_TOOLS),
        tasks if tools else tasks.excluded(NO_TOOLS),
        _section("destructive"),
        _section("presenting"),
        _gated(_section("character", change=change), "prefs.set", caller),
        reply_anchor if replying else reply_anchor.excluded(not_a_reply),
    ]


def network_layers(policy: NetworkPolicy | None, *, closed: bool, tools: bool) -> list[Layer]:
    if policy is None:
        return []
    words = wording.table("network")
    entries = [
        words.get(rule.text, rule.text)
        + (f" (port {rule.port})" if rule.name and ":" not in rule.text else "")
        for rule in policy.rules
    ]
    layer = _section("network", allowed=first_few(entries, _MOST_DESTINATIONS) or words["nothing"])
    layer = _layer(NETWORK, "platform/no_network") if closed else layer
    layer = replace(layer, kind=kinds.NETWORK, source="MERCURY_AGENT_NETWORK in .env")
    why = Notice("This caller's network is limited.", "AGENT_NETWORK changes the limit.")
    return [replace(layer, why=why) if tools else layer.excluded(NO_TOOLS)]


def _section(section: str, /, **values: object) -> Layer:
    return _layer(f"platform.{section}", f"platform/{section}", **values)


def _layer(layer_id: str, file: str, /, **values: object) -> Layer:
    return Layer(layer_id, kinds.PLATFORM, wording.source(file), wording.say(file, **values))


def _gated(layer: Layer, permission: str, caller: Caller) -> Layer:
    if permission in caller.permissions:
        return replace(layer, why=Notice(f"The caller holds {permission}."))
    fix = "It is sent to callers whose role holds it, such as admins."
    return layer.excluded(Notice(f"The caller lacks {permission}.", fix))
