"""A line of a stuntdouble record file, as one of our records."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from jc_pipeline.core.digest import digest
from jc_pipeline.core.questions import Request, Usage
from jc_pipeline.models.wire import systemone
from jc_pipeline.models.wire.validation import as_text, is_number, member, version_of
from jc_pipeline.shadow.records import Record, Reply
from jc_pipeline.study.schemas.answers import BASELINE


class _Line(msgspec.Struct, rename="camel"):
    request: dict[str, Any]
    star: dict[str, Any]
    doubles: dict[str, dict[str, Any] | None] | None = None
    id: str | int | None = None
    ts: Any = None
    request_sha256: str | None = None
    label: Any = None
    suite: dict[str, Any] | None = None
    policy: dict[str, Any] | None = None


_decode = msgspec.json.Decoder(_Line).decode


def record_of(text: bytes) -> Record:
    """Raises ValueError, with the cause, if it is no such line."""
    line = _decode(text)
    request = systemone.decode_request(line.request)
    replies = {
        f"{name}-double" if name == BASELINE else name: _reply(result, request, member(line.policy, "doubles", name))
        for name, result in (line.doubles or {}).items()
        if result is not None
    }
    upstream = replies[BASELINE] = _reply(line.star, request, member(line.policy, "star"))
    upstream.as_sent = line.star["answers"] if upstream.answers and isinstance(line.star.get("answers"), dict) else {}

    own_id = as_text(line.id) or digest(text.strip())
    suite = line.suite or {}
    expected = member(line.policy, "expected")
    return Record(
        # Ids such as 1, 2, 3 recur from file to file. A replay of one record keeps both id and request.
        id=f"{own_id}-{digest(line.request)[:8]}",
        at=_time(line.ts),
        site=as_text(suite.get("example") or suite.get("source")) or "systemone",
        task=as_text(suite.get("group")) or as_text(suite.get("id")) or own_id,
        model=as_text(line.request.get("model")) or None,
        state=None if request.images else request.state,
        fingerprint=line.request_sha256,
        questions=request.questions,
        labels=line.label if isinstance(line.label, dict) else {},
        replies=replies,
        suite=bool(suite),
        slice=as_text(suite.get("family") or suite.get("src")) or None,
        expected_action=expected if isinstance(expected, dict) else None,
    )


def _reply(result: dict[str, Any], request: Request, decision: Any) -> Reply:
    elapsed = result.get("elapsedMs")
    latency_ms = float(elapsed) if elapsed is not None and is_number(elapsed) else None
    if result.get("error"):
        # What follows the colon can quote the response.
        cause = as_text(result["error"]).partition(":")[0][:40]
        return Reply(version=version_of(result), usage=Usage(latency_ms=latency_ms), error=cause)
    reply = Reply.of(systemone.decode_reply(result, request))
    reply.usage = msgspec.structs.replace(reply.usage, latency_ms=latency_ms)
    if isinstance(decision, dict) and decision.get("error"):
        reply.action = {"error": as_text(decision["error"])}
    elif isinstance(decision, dict):
        details = decision.get("details")
        reply.action = {"value": {**(details if isinstance(details, dict) else {}), "action": decision.get("action")}}
    return reply


def _time(stamp: Any) -> datetime | None:
    with suppress(TypeError, ValueError):
        return datetime.fromisoformat(stamp)
    return None
