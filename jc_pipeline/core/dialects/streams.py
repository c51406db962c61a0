"""A reply that was logged as the events of its stream, put together as the body that it stands for."""

from typing import Any

from jc_pipeline.core.dialects.values import Record, as_text, first, listed, mapping

_OPENINGS = ("message_start", "response.created")


def is_stream(logged: Any) -> bool:
    if type(logged) is not list or not logged or type(head := logged[0]) is not dict:
        return False
    is_chunk = head.get("object") == "chat.completion.chunk"
    return is_chunk or head.get("type") in _OPENINGS or "messageStart" in head or "candidates" in head


def whole_body(logged: list[Any]) -> Record:
    """From OpenAI's chat or Responses events, or those of Anthropic, Gemini or Bedrock's Converse."""
    events = [event for event in logged if type(event) is dict]
    if events[0].get("type") == "response.created":
        return next(mapping(event["response"]) for event in reversed(events) if "response" in event)
    body: Record = {"role": "assistant", "usage": {}}
    text: list[str] = []
    calls: dict[Any, Record] = {}
    for event in events:
        event = mapping(first(event, ("message", "contentBlockStart", "contentBlockDelta", "metadata"))) or event
        choice = mapping(next(iter(listed(first(event, ("choices", "candidates")))), None))
        delta = mapping(choice.get("delta") or event.get("delta"))
        body["usage"] |= {k: v for k, v in mapping(first(event, ("usage", "usageMetadata"))).items() if v is not None}
        body |= {
            key: part[key]
            for part in (event, choice)
            for key in ("model", "service_tier", "finish_reason", "error")
            if part.get(key)
        }
        text.append(as_text(first(delta, ("content", "text"))))
        for part in map(mapping, listed(mapping(choice.get("content")).get("parts"))):
            text.append("" if part.get("thought") else as_text(part.get("text")))
            if "functionCall" in part:
                calls[len(calls)] = part["functionCall"]
        for place, piece in _pieces_of_calls(event, delta):
            if piece.get("id") and piece["id"] != calls.get(place, piece).get("id", piece["id"]):
                calls[place, len(calls)] = calls.pop(place)  # Gemini gives all its calls one index
            call = calls.setdefault(place, {"arguments": ""})
            call |= {key: piece[key] for key in ("id", "toolUseId", "name") if piece.get(key)}
            call["arguments"] += as_text(piece.get("arguments"))
    tool_calls = [{**call, "arguments": call.get("arguments") or call.get("args") or {}} for call in calls.values()]
    return {**body, "content": "".join(text), "tool_calls": [call for call in tool_calls if "name" in call]}


def _pieces_of_calls(event: Record, delta: Record) -> list[tuple[Any, Record]]:
    place, block = first(event, ("index", "contentBlockIndex")), mapping(event.get("content_block"))
    if opened := (block if block.get("type") == "tool_use" else mapping(mapping(event.get("start")).get("toolUse"))):
        return [(place, opened)]
    if more := delta.get("partial_json") or mapping(delta.get("toolUse")).get("input"):
        return [(place, {"arguments": more})]
    pieces = map(mapping, listed(delta.get("tool_calls")))
    return [(piece.get("index"), {**piece, **mapping(piece.get("function"))}) for piece in pieces]
