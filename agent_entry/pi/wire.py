"""Find the prompts and tools in a request body, whichever provider it is for."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

from agent_entry.pi.events import text_of


@dataclass(frozen=True)
class Sent:
    system: str
    user: str
    # User messages after the first. On a resumed attempt, these tell the model to continue.
    follow_ups: list[str]
    tools: list[dict[str, Any]]


def read_request(body: dict[str, Any]) -> Sent:
    """Extract the prompts and tools from a request body.

    An unknown format gives empty fields, because it must not fail a traced run.
    """
    try:
        return _read(body)
    except (AttributeError, TypeError):
        return Sent("", "", [], [])


def _read(body: dict[str, Any]) -> Sent:
    # Google keeps its options under `config`, and Bedrock its tools under `toolConfig`.
    fields = {**body, **body.get("config", {}), **body.get("toolConfig", {})}
    turns = _first(fields, "messages", "input", "contents") or []

    def texts(*roles: str) -> list[str]:
        chosen = (turn for turn in turns if (turn.get("role") or turn.get("type")) in roles)
        return [text for turn in chosen if (text := text_of(_first(turn, "content", "parts")))]

    apart = _first(fields, "system", "instructions", "systemInstruction", "system_instruction")
    system = "\n".join(filter(None, [text_of(apart), *texts("system", "developer")]))
    user, *follow_ups = texts("user", "user_input") or [""]
    # From GPT-5.6 on, the tools are an item of the input.
    added = (turn["tools"] for turn in turns if turn.get("type") == "additional_tools")
    tools = [
        one
        for tool in chain(fields.get("tools") or [], *added)
        for one in tool.get("functionDeclarations", [tool])
    ]
    return Sent(system, user, follow_ups, tools)


def tool_name(tool: dict[str, Any]) -> str:
    return str((_first(tool, "function", "toolSpec") or tool).get("name", "unnamed"))


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name)), None)
