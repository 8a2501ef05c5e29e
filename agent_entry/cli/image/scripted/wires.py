"""Render a `Step` as streaming events, in each provider's format."""

import json
from collections.abc import Iterator

from agent_entry.cli.image.scripted.refusals import signature, signs_calls
from agent_entry.cli.image.scripted.script import Json, Request, Step

# Stands for the step's `pause` among the events.
PAUSE: Json = {}


def events(step: Step, request: Request) -> Iterator[Json]:
    if "/messages" in request.path:
        return _anthropic(step, request)
    if "/responses" in request.path:
        return _responses(step, request)
    return (_gemini if "GenerateContent" in request.path else _openai)(step, request)


def error(step: Step) -> Json:
    return {"type": "error", "error": {"type": step.error_type, "message": step.text}}


def _pieces(step: Step) -> list[str]:
    size = 8 if step.pace else 4096
    return [step.text[start : start + size] for start in range(0, len(step.text), size)]


def _call_id(request: Request, index: int) -> str:
    return f"call_{int(request.received * 1e6)}_{index}"


def _anthropic(step: Step, request: Request) -> Iterator[Json]:
    usage = {"input_tokens": request.input_tokens, "output_tokens": request.output_tokens}
    usage["cache_read_input_tokens"] = step.cache_read_tokens
    usage["cache_creation_input_tokens"] = step.cache_write_tokens
    message = {"id": "scripted", "role": "assistant", "model": request.model, "usage": usage}
    yield {"type": "message_start", "message": message}
    blocks: list[tuple[Json, list[Json]]] = []
    if step.reasoning:
        thought = {"type": "thinking_delta", "thinking": step.reasoning}
        signed = {"type": "signature_delta", "signature": signature(request)}
        blocks.append(({"type": "thinking", "thinking": ""}, [thought, signed]))
    if step.text:
        blocks.append(
            (
                {"type": "text", "text": ""},
                [{"type": "text_delta", "text": p} for p in _pieces(step)],
            )
        )
    for index, (name, arguments) in enumerate(step.tools):
        call = {"type": "tool_use", "id": _call_id(request, index), "name": name, "input": {}}
        blocks.append((call, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        if block["type"] == "thinking":
            yield PAUSE
        yield {"type": "content_block_stop", "index": index}
    if step.ending == "error":
        yield error(step)
    elif step.ending != "cut":
        usual = "tool_use" if step.tools else "end_turn"
        reason = {"length": "max_tokens", "refusal": "refusal"}.get(step.ending, usual)
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
        yield {"type": "message_stop"}


def _openai(step: Step, request: Request) -> Iterator[Json]:
    def chunk(delta: Json, reason: str | None = None) -> Json:
        return {
            "id": "scripted",
            "choices": [{"index": 0, "delta": delta, "finish_reason": reason}],
        }

    if step.reasoning:
        yield from (chunk({"reasoning_content": step.reasoning}), PAUSE)
    yield from (chunk({"content": piece}) for piece in _pieces(step))
    for index, (name, arguments) in enumerate(step.tools):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {
            "index": index,
            "id": _call_id(request, index),
            "type": "function",
            "function": function,
        }
        if signs_calls(request) and not index:
            call["extra_content"] = {"google": {"thought_signature": signature(request)}}
        yield chunk({"tool_calls": [call]})
    if step.ending == "error":
        yield {"error": error(step)["error"]}
    elif step.ending != "cut":
        usual = "tool_calls" if step.tools else "stop"
        reason = {"length": "length", "refusal": "content_filter"}.get(step.ending, usual)
        usage = {
            "prompt_tokens": request.input_tokens + step.cache_read_tokens,
            "prompt_tokens_details": {"cached_tokens": step.cache_read_tokens},
            "completion_tokens": request.output_tokens,
            **({} if step.cost is None else {"cost": step.cost}),
        }
        yield chunk({}, reason) | {"usage": usage}


def _responses(step: Step, request: Request) -> Iterator[Json]:
    def message(text: str, phase: str) -> Json:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"type": "message", "role": "assistant", "phase": phase, "content": content}

    summary = [{"type": "summary_text", "text": step.reasoning}]
    items: list[Json] = [{"type": "reasoning", "summary": summary}] if step.reasoning else []
    said = {"commentary": step.commentary, "final_answer": step.text}
    items += [message(text, phase) for phase, text in said.items() if text]
    for index, (name, arguments) in enumerate(step.tools):
        call = {"call_id": _call_id(request, index), "name": name}
        items.append({"type": "function_call", "arguments": json.dumps(arguments), **call})
    yield {"type": "response.created", "response": {"id": "scripted"}}
    for index, item in enumerate(items):
        item["id"] = f"{'fc' if 'call_id' in item else 'item'}_{_call_id(request, index)}"
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        if item["type"] == "reasoning":
            yield PAUSE
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = {
        "input_tokens": request.input_tokens + step.cache_read_tokens,
        "input_tokens_details": {"cached_tokens": step.cache_read_tokens},
        "output_tokens": request.output_tokens,
    }
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(step.ending)
    status = "incomplete" if reason else "completed"
    if step.ending == "error":
        yield {"type": "error", "code": step.error_type, "message": step.text}
    elif step.ending != "cut":
        response = {"status": status, "usage": usage, "incomplete_details": {"reason": reason}}
        yield {"type": f"response.{status}", "response": response}


def _gemini(step: Step, request: Request) -> Iterator[Json]:
    def chunk(*parts: Json, **more: str) -> Json:
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    if step.reasoning:
        yield from (chunk({"text": step.reasoning, "thought": True}), PAUSE)
    yield from (chunk({"text": piece}) for piece in _pieces(step))
    for index, (name, args) in enumerate(step.tools):
        signed = (
            {"thoughtSignature": signature(request)} if signs_calls(request) and not index else {}
        )
        yield chunk({"functionCall": {"name": name, "args": args}, **signed})
    if step.ending == "error":
        yield {"error": {"code": 500, "message": step.text, "status": "INTERNAL"}}
    elif step.ending != "cut":
        reason = {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(step.ending, "STOP")
        usage = {
            "promptTokenCount": request.input_tokens + step.cache_read_tokens,
            "cachedContentTokenCount": step.cache_read_tokens,
            "candidatesTokenCount": request.output_tokens,
        }
        yield chunk(finishReason=reason) | {"usageMetadata": usage}
