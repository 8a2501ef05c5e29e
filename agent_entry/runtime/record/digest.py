"""Summarise a trace's lines: for its last line, where that is quick to find, and for the record."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

from agent_entry.runtime.prompt.kinds import SKILL

# A line of a trace, with the field names that are stored.
Line = dict[str, Any]

_SKILL = r"(?s)<name>([^<]+)</name>.*<location>([^<]+)</location>"
_AMOUNTS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "cost")


def digest(lines: Sequence[Line]) -> dict[str, Any]:
    """Return the digest of one run's lines."""
    own = _own(lines)
    layers = [layer for layer in _final_layers(lines) if layer["decision"] != "excluded"]
    return {
        "leg": own[-1]["leg"] if own else "",
        "usage": _usage_by_model(lines),
        "layers": {layer["id"]: layer["tokens_estimated"] for layer in layers},
        "skills": _skills_opened(layers, lines),
        "notices": _first_notices(lines),
    }


def outline(lines: Sequence[Line]) -> dict[str, Any]:
    """Return what a run's record says of its lines so far. `ok` is None until the result."""
    newest: dict[str, Line] = {}
    for line in reversed(_own(lines)):
        newest.setdefault(line["leg"], line)
    result = next(_events(lines, "result"), {})
    by = result.get("usage", {})
    return {
        "ok": result.get("ok"),
        "chain": next((line["chain"] for line in _events(lines, "start")), []),
        "leg": f"{by['provider']}/{by['model']}" if "model" in by else next(iter(newest), ""),
        "tried": [
            {name: line.get(name) for name in ("leg", "failure", "status")}
            for line in reversed(newest.values())
        ],
        "usage": _usage_by_model(lines),
        "notice_codes": sorted({code for line in lines for code in line.get("notice_codes", ())}),
    }


def _own(lines: Sequence[Line]) -> list[Line]:
    """Return the lines of the main agent's attempts."""
    return [line for line in lines if "leg" in line and not line["subagent"]]


def _events(lines: Sequence[Line], event: str) -> Iterator[Line]:
    return (line for line in lines if line["event"] == event)


def _final_layers(lines: Sequence[Line]) -> list[dict[str, Any]]:
    """Return the layers for the model that answered, or that was tried last."""
    first: list[dict[str, Any]] = next((line["blocks"] for line in _events(lines, "context")), [])
    requests = [line for line in _events(lines, "request") if not line["subagent"]]
    return (requests[-1].get("blocks") if requests else None) or first


def _usage_by_model(lines: Sequence[Line]) -> dict[str, dict[str, float]]:
    totals: dict[str, dict[str, float]] = {}
    for response in _events(lines, "response"):
        if any(response["usage"][name] for name in _AMOUNTS):
            total = totals.setdefault(response["leg"], dict.fromkeys(_AMOUNTS, 0))
            for name in _AMOUNTS:
                total[name] += response["usage"][name]
    return totals


def _skills_opened(layers: list[dict[str, Any]], lines: Sequence[Line]) -> dict[str, bool]:
    """Return each skill on offer, and whether its file was read or named in a shell command."""
    import html  # Only a traced run needs it.

    workspace = next((line["workspace"] for line in _events(lines, "run")), "")
    calls = [call for call in _events(lines, "tool") if isinstance(call["arguments"], dict)]
    read = {
        posixpath.normpath(posixpath.join(workspace, str(call["arguments"].get("path"))))
        for call in calls
        if (call["name"], call["phase"]) == ("read", "end") and not call["is_error"]
    }
    commands = "\n".join(
        str(call["arguments"].get("command")) for call in calls if call["name"] == "bash"
    )
    skills = {}
    for layer in layers:
        if layer["kind"] == SKILL.name and (found := re.search(_SKILL, layer["text"])):
            name, location = map(html.unescape, found.groups())
            # A command may reach the file through a variable or from the workspace.
            tail = "/".join(location.split("/")[-2:])
            skills[name] = location in read or f"/{tail}" in commands
    return skills


def _first_notices(lines: Sequence[Line]) -> dict[str, str]:
    notices = [
        pair
        for line in lines
        for pair in zip(line.get("notice_codes", ()), line.get("notices", ()), strict=True)
    ]
    # In an earlier release's trace a notice has no code, so its text serves as the key.
    return {code or text: text for code, text in reversed(notices)}
