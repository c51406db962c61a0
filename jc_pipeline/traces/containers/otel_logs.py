"""OpenTelemetry log records, where GenAI instrumentations put the messages that they leave out of their spans.

Records give a row with their span's ids, which is merged with that span like any other record of it.
"""

from typing import Any

from jc_pipeline.core.dialects.values import Record, Unreadable, count, first, label, listed, mapping, plain_keys
from jc_pipeline.core.digest import digest
from jc_pipeline.traces.containers.otel import FORMAT, any_value, attributes_of, hex_id
from jc_pipeline.traces.sketching import sketch_call
from jc_pipeline.traces.span import Harvest, Span
from jc_pipeline.traces.vocabularies import describe, event_message

PIECE = "\0logged messages"  # the batch key of a row whose prompt may go on in other rows
TIMES = "logged_at"  # among its options: when each message was logged
_CHOICE = "gen_ai.choice"
_WRAPPED = frozenset(("stringValue", "kvlistValue", "arrayValue", "string_value", "kvlist_value", "array_value"))


def read_scope(record: Record, harvest: Harvest) -> None:
    _read(listed(plain_keys(record)["logrecords"]), harvest)


def read_log_record(record: Record, harvest: Harvest) -> None:
    _read([record], harvest)


def _read(records: list[Record], harvest: Harvest) -> None:
    calls: dict[tuple[str | None, str], list[tuple[int, str, Record]]] = {}
    strays = 0
    for record in map(plain_keys, records):
        attributes, body = attributes_of(record.get("attributes")), _value(record.get("body"))
        name = label(record.get("eventname") or attributes.get("event.name")) or ""
        trace_id, span_id = hex_id(record.get("traceid"), 32), hex_id(record.get("spanid"), 16)
        at = _time(record, harvest)
        if "gen_ai.input.messages" in (fields := {**mapping(body), **attributes}) or "gen_ai.output.messages" in fields:
            span = Span(FORMAT, span_id or digest(at, fields), trace_id, start=None if span_id else at or None)
            describe(span, {"gen_ai.operation.name": "chat", **fields}, [])
            harvest.spans.append(span)
        elif name == _CHOICE or (name.startswith("gen_ai.") and name.endswith(".message")):
            said = {**attributes, **mapping(body)} if type(body) is not str or mapping(body) else {"content": body}
            if span_id:
                calls.setdefault((trace_id, span_id), []).append((at, name, said))
            strays += not span_id
    for (trace_id, span_id), events in calls.items():
        _read_call(Span(FORMAT, span_id, trace_id, kind="llm"), events, harvest)
    if strays:
        raise Unreadable(f"{strays:,} logged messages name no span, so their calls are unknown. Turn on tracing too")


def _read_call(span: Span, events: list[tuple[int, str, Record]], harvest: Harvest) -> None:
    events.sort(key=lambda event: event[0])
    turns = [(at, event_message(name.split(".")[1], said)) for at, name, said in events if name != _CHOICE]
    replies = [said for _at, name, said in events if name == _CHOICE and not count(said.get("index"))]
    reply = event_message("assistant", replies[0]) if replies else {}
    # With content capture off, the records still come, with roles and the names of tools.
    prompt = [turn for _at, turn in turns] if any(turn.get("content") for _at, turn in turns) else None
    has_reply = bool(reply.get("content") or reply.get("tool_calls"))
    if prompt or has_reply:
        sketch_call(span, prompt, reply if has_reply else None, {TIMES: [at for at, _turn in turns]})
        span.batch_key = PIECE if prompt else None
        if len(replies) > 1:
            span.prompt_fault = "cut_off"
            harvest.doubts.append("several model calls logged their messages under one span, and cannot be told apart")
        harvest.spans.append(span)


def _time(record: Record, harvest: Harvest) -> int:
    nanoseconds = int(record.get("timeunixnano") or 0) or int(record.get("observedtimeunixnano") or 0)
    return nanoseconds // 1000 or harvest.time(first(record, ("timestamp", "observedtimestamp"))) or 0


def _value(body: Any) -> Any:
    return any_value(body) if type(body) is dict and len(body) == 1 and body.keys() <= _WRAPPED else body
