"""A chat completion, streamed or not, as one line of a call log."""

import re
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from jc_pipeline.proxy.bodies import Unreadable, decompressed, document_of, json_object
from jc_pipeline.proxy.messages import Body, Exchange

# A list of what to keep, since gateways accept keys and headers in the body too.
_REQUEST_FIELDS = (
    *("model", "messages", "tools", "tool_choice", "functions", "function_call", "response_format"),
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "reasoning_effort", "stop", "seed", "n"),
)
# Some servers repeat these in every chunk. Any other text arrives in pieces.
_SENT_WHOLE = frozenset(("role", "id", "type", "name", "finish_reason"))
_LINE_END = re.compile(rb"\r\n|\r|\n")


def logged_call(exchange: Exchange, reply: Body) -> dict[str, Any]:
    request = document_of(exchange.request)
    streamed = reply.media_type.lower().startswith("text/event-stream")
    response = _assembled(decompressed(reply)) if streamed else document_of(reply)
    if not request.get("messages") or not response.get("choices") or response.get("error"):
        raise Unreadable("not a chat completion")
    call_id = uuid.uuid4().hex
    call = {
        "id": call_id,
        "trace_id": exchange.task or call_id,
        "timestamp": datetime.fromtimestamp(exchange.at, UTC).isoformat(),
        "latency_ms": exchange.latency_ms,
        "request": {field: request[field] for field in _REQUEST_FIELDS if field in request},
        "response": response,
    }
    return {**call, "site": exchange.site} if exchange.site else call


def _events(stream: bytes) -> Iterator[dict[str, Any]]:
    data: list[bytes] = []
    for line in (*_LINE_END.split(stream), b""):
        if line.startswith(b"data:"):
            data.append(line[len(b"data:") :].strip())
        elif not line and data:
            if data != [b"[DONE]"]:
                yield json_object(b"\n".join(data))
            data = []


def _assembled(stream: bytes) -> dict[str, Any]:
    completion: dict[str, Any] = {}
    choices: list[dict[str, Any]] = []
    for event in _events(stream):
        for choice in event.pop("choices", None) or ():
            piece = {"message": choice.get("delta"), "finish_reason": choice.get("finish_reason")}
            _add_items(choices, [{"index": choice.get("index", 0), **piece}])
        completion.update({key: value for key, value in event.items() if value})
    if not (all(choice.get("finish_reason") for choice in choices) or b"[DONE]" in stream[-32:]):
        raise Unreadable("the stream was cut short")
    return {**completion, "object": "chat.completion", "choices": choices}


def _add(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    for key, value in piece.items():
        if isinstance(value, dict):
            _add(whole.setdefault(key, {}), value)
        elif key == "tool_calls" and value:
            _add_items(whole.setdefault(key, []), value)
        elif isinstance(value, str) and key not in _SENT_WHOLE:
            whole[key] = whole.get(key, "") + value
        elif value not in (None, "", []):
            whole[key] = value


def _add_items(items: list[dict[str, Any]], pieces: list[dict[str, Any]]) -> None:
    """A piece continues the item with its index, unless it brings an id of its own."""
    for piece in pieces:
        item = next((item for item in reversed(items) if item.get("index") == piece.get("index")), None)
        if item is None or (piece.get("id") and piece["id"] != item.get("id", piece["id"])):
            items.append(item := {})
        _add(item, piece)
