"""A reply as it came over HTTP, whole or as server-sent events."""

import re
from collections.abc import Iterator

import msgspec

from jc_pipeline.core.dialects.streams import whole_body
from jc_pipeline.core.dialects.values import Record, listed, mapping

_LINE_END = re.compile(rb"\r\n|\r|\n")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_decode = msgspec.json.Decoder(dict).decode


def reply_body(content: bytes, media_type: str) -> Record:
    """Raises ValueError for an error, and for a stream that was cut short."""
    body = _assembled(content) if media_type.lower().startswith("text/event-stream") else _decode(content)
    if body.get("error") or not (body.get("choices") or "output" in body or "content" in body):
        raise ValueError("not a model's reply")
    return body


def _assembled(stream: bytes) -> Record:
    events = list(_events(stream))
    ended = b"[DONE]" in stream[-32:] or any(
        event.get("type") in _LAST_EVENTS or any(each.get("finish_reason") for each in listed(event.get("choices")))
        for event in reversed(events)
    )
    if not (events and ended):
        raise ValueError("the stream was cut short")
    # Of several alternatives, an agent uses the first.
    events = [event for event in events if not any(each.get("index") for each in listed(event.get("choices")))]
    ids = (event.get("id") or mapping(event.get("message")).get("id") for event in events)
    return {"id": next(filter(None, ids), None), **whole_body(events)}


def _events(stream: bytes) -> Iterator[Record]:
    data: list[bytes] = []
    for line in (*_LINE_END.split(stream), b""):
        if line.startswith(b"data:"):
            data.append(line[len(b"data:") :].strip())
        elif not line and data:
            if data != [b"[DONE]"]:
                yield _decode(b"\n".join(data))
            data = []
