"""OpenTelemetry spans, as OTLP, Tempo, Jaeger, Phoenix, ClickHouse, the console and home-made dumps write them."""

import ast
import base64
from functools import lru_cache
from typing import Any

import msgspec

from jc_pipeline.core.dialects.values import (
    NOTHING,
    Record,
    Unreadable,
    count,
    decode,
    first,
    label,
    listed,
    mapping,
    number,
    plain_keys,
)
from jc_pipeline.traces.span import Harvest, Span
from jc_pipeline.traces.vocabularies import Event, describe

FORMAT = "otel"
FAILED = (2, "2", "ERROR", "error", "Error", "STATUS_CODE_ERROR", "StatusCode.ERROR")
# Phoenix moves a span's kind out of its attributes, and flattens its metadata.
# Others give OpenTelemetry's own kinds under the same key.
_PHOENIX_KINDS = frozenset(
    ("LLM", "CHAIN", "TOOL", "RETRIEVER", "EMBEDDING", "AGENT", "RERANKER", "GUARDRAIL", "EVALUATOR", "DECISION")
)


def read_span(record: Record, harvest: Harvest, beside: Record = NOTHING) -> None:
    """`beside` holds attributes that the record keeps somewhere else."""
    fields = plain_keys(record)
    get = fields.get
    ids = fields if "spanid" in fields else plain_keys(mapping(get("context") or get("spancontext")))
    span_id = hex_id(ids.get("spanid") or get("id"), 16)
    if span_id is None:
        raise Unreadable("the span has no id")
    span = Span(FORMAT, span_id, hex_id(ids.get("traceid") or get("traceid"), 32), hex_id(_parent(fields), 16))
    span.name = label(get("name") or get("operationname") or get("spanname"))
    if "starttimeunixnano" in fields:
        span.start, span.end = (int(get(key) or 0) // 1000 or None for key in ("starttimeunixnano", "endtimeunixnano"))
    elif "spanname" in fields and "timestamp" in fields:  # ClickHouse
        span.start, nanoseconds = harvest.time(get("timestamp")), number(get("duration"))
        span.end = span.start + int(nanoseconds) // 1000 if span.start and nanoseconds is not None else None
    else:
        span.start = harvest.time(get("starttime") or get("starttimens"))
        span.end = harvest.time(get("endtime") or get("endtimens"))
    attributes = attributes_of(get("attributes") or get("tags") or _cell(get("spanattributes")))
    if type(kind := get("spankind")) is str and kind in _PHOENIX_KINDS:
        metadata = {key.removeprefix("metadata."): attributes[key] for key in attributes if key.startswith("metadata.")}
        beside = {"openinference.span.kind": kind, "metadata": metadata}
    if beside:
        attributes = {**beside, **attributes}
    if "operationname" in fields and (micros := number(get("duration"))) is not None:
        span.duration_ms = micros / 1000
    status = mapping(get("status"))
    if (status.get("code") or status.get("status_code") or get("statuscode") or _word(get("status"))) in FAILED:
        span.error = label(first(status, ("message", "description")) or get("statusmessage")) or "error"
    elif attributes.get("otel.status_code") == "ERROR" or attributes.get("error") is True:
        span.error = label(attributes.get("otel.status_description")) or "error"
    finish(span, attributes, _events(fields), count(get("droppedattributescount")))
    harvest.spans.append(span)


def finish(span: Span, attributes: Record, events: list[Event], dropped_attributes: int | None) -> None:
    if "mlflow.traceRequestId" in attributes or "mlflow.spanType" in attributes:
        attributes = {key: _decoded(value) for key, value in attributes.items()}
        span.format, span.trace_id = "mlflow", label(attributes.get("mlflow.traceRequestId")) or span.trace_id
    describe(span, attributes, events)
    if dropped_attributes and span.prompt_head is not None:
        span.prompt_fault = "cut_off"


def _word(status: Any) -> str | None:
    return status if type(status) is str else None


def _parent(fields: Record) -> Any:
    if "parentspanid" in fields:
        return fields["parentspanid"]
    for reference in listed(fields.get("references")):
        return mapping(reference).get("spanID")
    parent = fields.get("parentid") or fields.get("parent") or fields.get("parentspancontext")
    return plain_keys(parent).get("spanid") if type(parent) is dict else parent


@lru_cache(maxsize=4096, typed=True)
def hex_id(logged: Any, digits: int) -> str | None:
    """The same id whether it was written in hex, in base64 or as a number."""
    if type(logged) is not str:
        return f"{logged:0{digits}x}" if logged else None
    if len(logged) < digits and logged[-1:] != "=":
        return logged or None
    is_base64 = len(logged) == (12 if digits == 16 else 24) and logged[-1] == "="
    text = base64.b64decode(logged).hex() if is_base64 else logged.lower().removeprefix("0x")
    return text if text.strip("0") else None


def attributes_of(logged: Any) -> Record:
    if type(logged) is not list:
        return mapping(logged)
    attributes = {}
    for pair in logged:
        value = pair.get("value")
        if type(value) is dict:
            value = value["stringValue"] if "stringValue" in value else any_value(value)
        attributes[pair["key"]] = value
    return attributes


def any_value(wrapped: Record) -> Any:
    for kind, value in wrapped.items():
        if kind in ("arrayValue", "array_value"):
            return [any_value(item) for item in value.get("values", ())]
        if kind in ("kvlistValue", "kvlist_value"):
            return attributes_of(value.get("values", []))
        return int(value) if kind in ("intValue", "int_value") else value
    return None


def _decoded(value: Any) -> Any:
    try:
        return decode(value) if type(value) is str else value
    except msgspec.DecodeError:
        return value


def _cell(value: Any) -> Any:
    """In CSV, ClickHouse writes a map or an array as Python would."""
    if type(value) is not str or not value.startswith(("{'", "['", "[{'", "[{}")):
        return value
    try:
        return ast.literal_eval(value)
    except (SyntaxError, ValueError, MemoryError):
        raise Unreadable("the span's attributes are cut off") from None


def _events(fields: Record) -> list[Event]:
    if names := fields.get("eventsname"):  # ClickHouse
        details = map(mapping, listed(_cell(fields.get("eventsattributes"))))
        return list(zip(map(str, listed(_cell(names))), details, strict=False))
    if logs := fields.get("logs"):  # Jaeger
        entries = [attributes_of(mapping(log).get("fields")) for log in listed(logs)]
        return [(str(entry.get("event")), entry) for entry in entries]
    events = fields.get("events") or fields.get("spanevents")
    if not events:
        return []
    return [
        (str(event.get("name") or event.get("eventname")), attributes_of(event.get("attributes")))
        for event in map(plain_keys, map(mapping, listed(events)))
    ]
