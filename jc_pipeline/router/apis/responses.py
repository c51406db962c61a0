"""OpenAI's Responses."""

import time
from collections.abc import Iterator

from jc_pipeline.core.calls import Message
from jc_pipeline.core.dialects.values import Record, as_text, listed
from jc_pipeline.core.routing_marks import ROUTED
from jc_pipeline.router.apis.events import event_stream

_ECHOED: Record = {
    **dict.fromkeys(("instructions", "previous_response_id", "temperature", "top_p", "max_output_tokens", "reasoning")),
    "metadata": {},
    "parallel_tool_calls": True,
    "store": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}
_NO_TOKENS = {
    **dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0),
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}


def can_take(request: Record, reply: Message | None) -> bool:
    """A reply in a `conversation`, or in the background, must be one that the provider holds."""
    wants_logprobs = request.get("top_logprobs") or "message.output_text.logprobs" in listed(request.get("include"))
    return not (wants_logprobs or request.get("background") or request.get("conversation"))


def body(request: Record, reply: Message, model: str, token: str) -> Record:
    text = {"type": "output_text", "text": reply.content, "annotations": [], "logprobs": []}
    items: list[Record] = [{"type": "message", "role": "assistant", "content": [text]}] if reply.content else []
    items += (
        {
            "type": "function_call",
            "call_id": f"call_{ROUTED}{token[-20:]}{place:02}",
            "name": call.name,
            "arguments": as_text(call.arguments or {}),
        }
        for place, call in enumerate(reply.tool_calls)
    )
    output = [
        item | {"id": f"{'msg' if 'role' in item else 'fc'}_{ROUTED}{token}{place:02}", "status": "completed"}
        for place, item in enumerate(items)
    ]
    return {
        "id": f"resp_{ROUTED}{token}",
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "model": model,
        "output": output,
        "usage": _NO_TOKENS,
        **{key: usual if request.get(key) is None else request[key] for key, usual in _ECHOED.items()},
    }


def stream(request: Record, body: Record) -> bytes:
    return event_stream(event | {"sequence_number": number} for number, event in enumerate(_events(body)))


def _events(body: Record) -> Iterator[Record]:
    begun: Record = body | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(body["output"]):
        blank: Record = {"content": []} if "content" in item else {"arguments": ""}
        empty = item | blank | {"status": "in_progress"}
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        for event in _text_events(item["content"][0]) if "content" in item else _call_events(item):
            yield event | {"item_id": item["id"], "output_index": index}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": body}


def _text_events(part: Record) -> Iterator[Record]:
    yield {"type": "response.content_part.added", "content_index": 0, "part": part | {"text": ""}}
    yield {"type": "response.output_text.delta", "content_index": 0, "delta": part["text"], "logprobs": []}
    yield {"type": "response.output_text.done", "content_index": 0, "text": part["text"], "logprobs": []}
    yield {"type": "response.content_part.done", "content_index": 0, "part": part}


def _call_events(item: Record) -> Iterator[Record]:
    yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
    yield {"type": "response.function_call_arguments.done", "name": item["name"], "arguments": item["arguments"]}
