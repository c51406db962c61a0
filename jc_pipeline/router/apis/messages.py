"""Anthropic's Messages."""

from collections.abc import Iterator

from jc_pipeline.core.calls import Message
from jc_pipeline.core.dialects.values import Record, as_text, mapping
from jc_pipeline.core.routing_marks import ROUTED
from jc_pipeline.router.apis.events import event_stream


def can_take(request: Record, reply: Message | None) -> bool:
    """With manual thinking, a turn must open with a signed block, and none can be made up."""
    if mapping(request.get("thinking")).get("type") == "enabled" or request.get("mcp_servers"):
        return False
    one_at_most = mapping(request.get("tool_choice")).get("disable_parallel_tool_use")
    return not (reply and one_at_most and len(reply.tool_calls) > 1)


def body(request: Record, reply: Message, model: str, token: str) -> Record:
    content: list[Record] = [{"type": "text", "text": reply.content}] if reply.content.strip() else []
    content += (
        {"type": "tool_use", "id": f"toolu_{ROUTED}{token}{place:02}", "name": call.name, "input": call.arguments or {}}
        for place, call in enumerate(reply.tool_calls)
    )
    return {
        "id": f"msg_{ROUTED}{token}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "tool_use" if reply.tool_calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def stream(request: Record, body: Record) -> bytes:
    return event_stream(_events(body))


def _events(body: Record) -> Iterator[Record]:
    yield {"type": "message_start", "message": body | {"content": [], "stop_reason": None}}
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": as_text(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": body["usage"]}
    yield {"type": "message_stop"}
