"""Server-sent events."""

from collections.abc import Iterable

import msgspec

from jc_pipeline.core.dialects.values import Record


def event_stream(events: Iterable[Record]) -> bytes:
    """An event with a `type` is also named by it, which Anthropic's clients need."""
    return b"".join(
        (b"event: %s\n" % event["type"].encode() if "type" in event else b"")
        + b"data: %s\n\n" % msgspec.json.encode(event)
        for event in events
    )
