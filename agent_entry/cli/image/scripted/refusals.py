"""Reject the requests that real providers reject, so that tests catch them too.

The model's name selects the provider's rules. The rules come from providers' guides and public bug
reports.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from itertools import pairwise

from agent_entry.cli.image.scripted.script import Json, Request, Step


def signature(request: Request, earlier: int | None = None) -> str:
    """Return the signature that the scripted model puts on its thinking.

    From Claude 5.5 on it also covers the system prompt, the tools and the `earlier` messages.
    """
    signed: list[object] = [request.model]
    if re.search(r"claude-\w+-(5[.-][5-9]|[6-9])|fable-(5[.-][1-9]|[6-9])", request.model):
        signed += [request.system, request.tools, _said(request.body["messages"][:earlier])]
    return base64.b64encode(hashlib.sha256(json.dumps(signed).encode()).digest()).decode()


def signs_calls(request: Request) -> bool:
    return bool(re.search(r"gemini-(?![12]\b)", request.model))


def refusal(request: Request) -> Step | None:
    if re.search("text-only|deepseek", request.model) and any(map(_has_image, _turns(request))):
        if "deepseek" in request.model:
            return Step("unknown variant `image_url`, expected `text`", status=400)
        return Step("No endpoints found that support image input", status=404)
    reason = next(_reasons(request), None)
    return Step(reason, status=400, error_type="invalid_request_error") if reason else None


def _reasons(request: Request) -> Iterator[str]:
    model, turns = request.model, _turns(request)
    calling = [turn for turn in turns if _calls(turn)]
    if signs_calls(request):
        asked = max(i for i, turn in enumerate(turns) if turn["role"] == "user" and _words(turn))
        firsts = [calls[0] for turn in turns[asked:] if (calls := _calls(turn))]
        if any(_signature_of(call) != signature(request) for call in firsts):
            yield "Function call is missing a thought_signature in functionCall parts."
    if "kimi" in model and not all(turn.get("reasoning_content") for turn in calling):
        yield "thinking is enabled but reasoning_content is missing in assistant tool call message"
    if "deepseek" in model and not all("reasoning_content" in turn for turn in calling):
        yield "Missing `reasoning_content` field in the assistant message"
    if "claude" in model and "drop_block" not in json.dumps(request.body.get("thinking")):
        for index, turn in enumerate(turns):
            thinking = (part for part in _parts(turn) if part.get("type") == "thinking")
            if any(part.get("signature") != signature(request, index) for part in thinking):
                yield f"messages.{index}.content.0: Invalid `signature` in `thinking` block"
    if "bedrock" in model and calling and not request.tools:
        yield "Bedrock doesn't support tool calling without `tools=` param specified."
    if "mistral" in model and ("tool", "user") in pairwise(turn["role"] for turn in turns):
        yield "Unexpected role 'user' after role 'tool'"


def _turns(request: Request) -> list[Json]:
    return list(request.body.get("messages") or request.body.get("contents", []))


def _parts(turn: Json) -> list[Json]:
    content = turn.get("content") or turn.get("parts") or []
    return [{"text": content}] if isinstance(content, str) else content


def _words(turn: Json) -> str:
    return "".join(part.get("text", "") for part in _parts(turn))


def _said(turns: list[Json]) -> list[object]:
    """Return the turns' texts and tool results, without cache markers, which move each request."""
    results = ([part.get("content") for part in _parts(turn)] for turn in turns)
    return [*map(_words, turns), *(list(filter(None, each)) for each in results)]


def _calls(turn: Json) -> list[Json]:
    native = [p for p in _parts(turn) if "functionCall" in p or p.get("type") == "tool_use"]
    return turn.get("tool_calls") or native


def _signature_of(call: Json) -> object:
    google = call.get("extra_content", {}).get("google", {})
    return call.get("thoughtSignature") or google.get("thought_signature")


def _has_image(turn: Json) -> bool:
    return bool(re.search(r'"type": "image(_url)?"|"inlineData"', json.dumps(_parts(turn))))
