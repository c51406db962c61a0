"""OTLP JSON as the standard writes it. Declaring its types lets a batch be decoded several times faster.

A batch that departs from them is read span by span, like any other list of spans.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from jc_pipeline.core.dialects.values import Record, decode
from jc_pipeline.traces.containers.otel import FAILED, FORMAT, any_value, finish, hex_id
from jc_pipeline.traces.span import Harvest, Span


class _Camel(msgspec.Struct, rename="camel", gc=False):
    pass


class _Value(_Camel, forbid_unknown_fields=True):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: str | None = None
    array_value: Record | None = None
    kvlist_value: Record | None = None

    def other(self) -> Any:
        if self.array_value is not None or self.kvlist_value is not None:
            return any_value(
                {"kvlistValue": self.kvlist_value} if self.kvlist_value else {"arrayValue": self.array_value or {}}
            )
        return self.bool_value if self.double_value is None else self.double_value


class _Pair(_Camel):
    key: str
    value: _Value


class _Event(_Camel):
    name: str = ""
    attributes: tuple[_Pair, ...] = ()


class _Status(_Camel):
    code: int | str = 0
    message: str = ""


class _Span(_Camel):
    span_id: str
    start_time_unix_nano: int
    end_time_unix_nano: int = 0
    trace_id: str = ""
    parent_span_id: str = ""
    name: str = ""
    attributes: tuple[_Pair, ...] = ()
    events: tuple[_Event, ...] = ()
    status: _Status | None = None
    dropped_attributes_count: int = 0


class _Scope(_Camel):
    spans: tuple[_Span, ...]


class _Resource(_Camel, forbid_unknown_fields=True):
    scope_spans: tuple[_Scope, ...] = ()
    instrumentation_library_spans: tuple[_Scope, ...] = ()
    resource: msgspec.Raw = msgspec.Raw()
    schema_url: str = ""


class Batch(_Camel, forbid_unknown_fields=True):
    resource_spans: tuple[_Resource, ...] = ()
    batches: tuple[_Resource, ...] = ()


_decode_batch = msgspec.json.Decoder(Batch, strict=False).decode
_decode_resource = msgspec.json.Decoder(_Resource, strict=False).decode
_OPENING = re.compile(rb'\s*\{\s*"(?:(resourceSpans|batches)|resource|scopeSpans)"')

Text = bytes | memoryview


def decoder_for(text: Text) -> Callable[[Text], Any]:
    """One that gives a Batch where it can, if the text starts like one. Otherwise it gives plain JSON values."""
    opening = _OPENING.match(text)
    return partial(_batch_or_values, _decode_batch if opening[1] else _batch_of_resource) if opening else decode


def _batch_of_resource(text: Text) -> Batch | None:
    """A batch too large to hold comes one resource at a time."""
    resource = _decode_resource(text)
    return Batch((resource,)) if resource.scope_spans else None


def _batch_or_values(decode_batch: Callable[[Text], Batch | None], text: Text) -> Any:
    try:
        return decode_batch(text) or decode(text)
    except msgspec.ValidationError:
        return decode(text)


def read_batch(batch: Batch, harvest: Harvest) -> None:
    for resource in batch.resource_spans or batch.batches:
        for scope in resource.scope_spans or resource.instrumentation_library_spans:
            for logged in scope.spans:
                if logged.span_id:
                    _read_span(logged, harvest)
                else:
                    harvest.doubts.append(f"skipped: the span {logged.name[:40]!r} has no id")


def _read_span(logged: _Span, harvest: Harvest) -> None:
    span = Span(
        FORMAT,
        hex_id(logged.span_id, 16) or logged.span_id,
        hex_id(logged.trace_id, 32),
        hex_id(logged.parent_span_id, 16),
        "other",
        logged.name or None,
        logged.start_time_unix_nano // 1000 or None,
        logged.end_time_unix_nano // 1000 or None,
    )
    if (status := logged.status) and status.code and status.code in FAILED:
        span.error = status.message or "error"
    events = [(event.name, _attributes(event.attributes)) for event in logged.events] if logged.events else []
    finish(span, _attributes(logged.attributes), events, logged.dropped_attributes_count)
    harvest.spans.append(span)


def _attributes(pairs: tuple[_Pair, ...]) -> Record:
    return {
        pair.key: text
        if (text := pair.value.string_value) is not None
        else pair.value.other()
        if pair.value.int_value is None
        else pair.value.int_value
        for pair in pairs
    }
