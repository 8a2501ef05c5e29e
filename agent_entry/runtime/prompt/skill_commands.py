"""Tell from a skill's commands whether a caller can use it. This only saves tokens and refusals."""

from collections.abc import Collection

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import ALL_PERMISSIONS, Caller
from agent_entry.runtime.prompt import kinds
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.prompt.skills import CODE
from agent_entry.runtime.text import first_few, lazy_regex

_PROGRAM = lazy_regex(r"(?:^|[|;&]|\$\()[ \t$]*+([\w.-]++)(?=[ \t]|$)")
# Unlike a flag, a comment or a line of JSON, a command or a path begins like this.
_COMMAND_OR_PATH = lazy_regex(r"[ \t$]*+[a-z./~]|.*\$\(")
_MRCTL = lazy_regex(r"\bmrctl[ \t]++([a-z]++)[ \t]*+([a-z]*+)")
# The commands of mrctl whose permission is not named after them.
_PERMISSIONS = {
    "conversations": "spaces.list",
    "media.clear": "media.purge",
    "mute": "mutes.mute",
    "mutes": "mutes.list",
    "permissions.show": "permissions.get",
    "prefs.delete": "prefs.set",
    "prefs.list": "prefs.get",
    "recall": "compact",
    "tasks.run": "tasks.create",
    "unmute": "mutes.unmute",
}


def commands(skill: Layer) -> list[str]:
    """Return the lines of the skill's code that run a program or name a path.

    A single word in backticks is only a name.
    """
    code = (found["block"] or found["span"] or "" for found in CODE.finditer(skill.on_demand))
    lines = (line for piece in code for line in piece.replace("\\\n", " ").split("\n"))
    return [one for one in lines if _COMMAND_OR_PATH.match(one) and (one.split()[1:] or "/" in one)]


def unusable(
    rules: list[Layer], caller: Caller, denied: Collection[str]
) -> tuple[dict[str, Notice], list[Notice]]:
    """Return, by id, why to leave skills out. A skill that is of some use gets a notice instead."""
    reasons, notices = {}, []
    for skill in rules:
        if not (skill.sent and any(name in skill.on_demand for name in ("mrctl", *denied))):
            continue
        lines = commands(skill)
        programs = sorted({name for line in lines for name in _PROGRAM.findall(line)} & {*denied})
        lacking = sorted({name for line in lines for name in _needs(line)} - {*caller.permissions})
        usable = [
            line
            for line in lines
            if not {*_PROGRAM.findall(line)} & {*programs} and not _needs(line) & {*lacking}
        ]
        if skill.kind is kinds.BUILT_IN_SKILL:
            # It exists for the commands that need a permission, not for one such as `whoami`.
            usable = list(filter(_needs, usable))
        elif programs and (own := _extension(skill)) and own not in caller.permissions:
            usable = []

        fix = "It is listed for callers who may, such as admins."
        if programs and usable:
            cause = f"It runs {', '.join(programs)}, which this caller may not, so parts will fail."
            notices.append(Notice(cause, code="skill_denied", source=skill.source))
        elif programs:
            reasons[skill.id] = Notice(f"The caller may not run {', '.join(programs)}.", fix)
        elif lacking and not usable:
            cause = f"The caller may not run its mrctl commands ({first_few(lacking, 5)})."
            reasons[skill.id] = Notice(cause, fix)
    return reasons, notices


def _needs(line: str) -> set[str]:
    """Return the built-in permissions that the line's mrctl commands need."""
    names = (name for group, verb in _MRCTL.findall(line) for name in (group, f"{group}.{verb}"))
    return {_PERMISSIONS.get(name, name) for name in names} & {*ALL_PERMISSIONS}


def _extension(skill: Layer) -> str | None:
    """Return the name of the skill's extension, which is also its folder and its permission."""
    return (
        skill.stamp.key.split("/")[2] if skill.kind is kinds.GLOBAL_SKILL and skill.stamp else None
    )
