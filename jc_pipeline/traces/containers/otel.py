"""OpenTelemetry spans, as OTLP, Tempo, Jaeger, MLflow, the console exporter and home-made dumps write them."""

import base64
from functools import lru_cache
from typing import Any

import msgspec

from jc_pipeline.core.dialects.values import (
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
FAILED = (2, "2", "ERROR", "error", "STATUS_CODE_ERROR", "StatusCode.ERROR")


def read_span(record: Record, harvest: Harvest) -> None:
    fields = plain_keys(record)
    get = fields.get
    ids = fields if "spanid" in fields else plain_keys(mapping(get("context") or get("spancontext")))
    span_id = hex_id(ids.get("spanid") or get("id"), 16)
    if span_id is None:
        raise Unreadable("the span has no id")
    span = Span(FORMAT, span_id, hex_id(ids.get("traceid") or get("traceid"), 32), hex_id(_parent(fields), 16))
    span.name = label(get("name") or get("operationname"))
    if "starttimeunixnano" in fields:
        span.start, span.end = (int(get(key) or 0) // 1000 or None for key in ("starttimeunixnano", "endtimeunixnano"))
    else:
        span.start, span.end = harvest.time(get("starttime")), harvest.time(get("endtime"))
    attributes = _attributes(get("attributes") or get("tags"))
    if "operationname" in fields and (micros := number(get("duration"))) is not None:
        span.duration_ms = micros / 1000
    status = mapping(get("status"))
    if (status.get("code") or status.get("status_code") or get("statuscode")) in FAILED:
        span.error = label(first(status, ("message", "description")) or get("statusmessage")) or "error"
    elif attributes.get("otel.status_code") == "ERROR" or attributes.get("error") is True:
        span.error = label(attributes.get("otel.status_description")) or "error"
    finish(span, attributes, _events(fields), count(get("droppedattributescount")))
    harvest.spans.append(span)


def finish(span: Span, attributes: Record, events: list[Event], dropped_attributes: int | None) -> None:
    if "mlflow.traceRequestId" in attributes:
        attributes = {key: _decoded(value) for key, value in attributes.items()}
        span.format, span.trace_id = "mlflow", label(attributes["mlflow.traceRequestId"])
    describe(span, attributes, events)
    if dropped_attributes and span.prompt_head is not None:
        span.prompt_fault = "cut_off"


def read_mlflow_trace(record: Record, harvest: Harvest) -> None:
    info = mapping(record["info"])
    start = len(harvest.spans)
    for span in listed(mapping(record["data"]).get("spans")):
        read_span(mapping(span), harvest)
    if len(harvest.spans) == start:
        raise Unreadable("the MLflow trace has no spans")
    root = harvest.spans[start]
    root.session_id = label(mapping(info.get("trace_metadata")).get("mlflow.trace.session")) or root.session_id
    for assessment in map(mapping, listed(info.get("assessments"))):
        name, value = first(assessment, ("assessment_name", "name")), mapping(assessment.get("feedback")).get("value")
        harvest.add_score(root.trace_id, label(assessment.get("span_id")), name, value, assessment.get("assessment_id"))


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


def _attributes(logged: Any) -> Record:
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
            return _attributes(value.get("values", []))
        return int(value) if kind in ("intValue", "int_value") else value
    return None


def _decoded(value: Any) -> Any:
    try:
        return decode(value) if type(value) is str else value
    except msgspec.DecodeError:
        return value


def _events(fields: Record) -> list[Event]:
    if logs := fields.get("logs"):  # Jaeger
        entries = [_attributes(mapping(log).get("fields")) for log in listed(logs)]
        return [(str(entry.get("event")), entry) for entry in entries]
    events = fields.get("events") or fields.get("spanevents")
    if not events:
        return []
    return [
        (str(event.get("name") or event.get("event_name")), _attributes(event.get("attributes")))
        for event in map(mapping, listed(events))
    ]
