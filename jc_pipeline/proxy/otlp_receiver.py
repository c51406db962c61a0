"""OTLP over HTTP. A request is acknowledged only once it is in the study's inbox, on disk."""

import asyncio
import base64
import gzip
import io
import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import hdrs, web
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import JcpError
from jc_pipeline.proxy.bodies import Unreadable, decompressed
from jc_pipeline.proxy.messages import Body
from jc_pipeline.study.folder import Study
from jc_pipeline.traces.inbox import deliver
from jc_pipeline.traces.manifest import forgotten_traces
from jc_pipeline.traces.reading.binary import clear_message

MAX_REQUEST_BYTES = 20 << 20
_MOST_WAITING_BYTES = 64 << 20
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_TOO_LARGE = f"The request is over {MAX_REQUEST_BYTES >> 20} MiB. Send smaller batches."
_ID_KEYS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")


@dataclass(frozen=True)
class _Signal:
    name: str
    request: Any
    response: Any
    nesting: tuple[str, str, str]  # the fields that lead to its records
    is_usable: Callable[[Any], bool]
    rejected_field: str
    reason: str
    size: Callable[[Any], int] = lambda _record: 1


def _has_ids(span: Any) -> bool:
    return len(span.trace_id) == 16 and len(span.span_id) == 8 and any(span.trace_id) and any(span.span_id)


def _is_about_a_model(record: Any) -> bool:
    names = (pair.value.string_value if pair.key == "event.name" else pair.key for pair in record.attributes)
    return any(name.startswith("gen_ai.") for name in (record.event_name, *names))


def _points(metric: Any) -> int:
    return len(getattr(metric, kind).data_points) if (kind := metric.WhichOneof("data")) else 0


_SIGNALS = (
    _Signal(
        "traces",
        traces.ExportTraceServiceRequest,
        traces.ExportTraceServiceResponse,
        ("resource_spans", "scope_spans", "spans"),
        _has_ids,
        "rejected_spans",
        "Spans that have no valid ids, or whose trace was removed from the study, are not kept.",
    ),
    _Signal(
        "logs",
        logs.ExportLogsServiceRequest,
        logs.ExportLogsServiceResponse,
        ("resource_logs", "scope_logs", "log_records"),
        _is_about_a_model,
        "rejected_log_records",
        "Only GenAI events are kept, and none whose trace was removed from the study.",
    ),
    # One variable points all three signals here, and metrics must not be relayed to the model's provider.
    _Signal(
        "metrics",
        metrics.ExportMetricsServiceRequest,
        metrics.ExportMetricsServiceResponse,
        ("resource_metrics", "scope_metrics", "metrics"),
        lambda _metric: False,
        "rejected_data_points",
        "Metrics are not kept. Set OTEL_METRICS_EXPORTER=none.",
        _points,
    ),
)


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message

    def response(self, media_type: str) -> web.Response:
        """A google.rpc.Status, whose message is its second field. Ours are short enough for a length of one byte."""
        text = self.message.encode()[:127]
        body = (
            json.dumps({"message": self.message}).encode() if media_type == _JSON else bytes((0x12, len(text))) + text
        )
        headers = {hdrs.RETRY_AFTER: "1"} if self.status == 503 else {}
        return web.Response(body=body, status=self.status, content_type=media_type, headers=headers)


class Receiver:
    def __init__(self, study: Study, redact: bool, requests: Counter[str]) -> None:
        self._study, self._redact, self._requests = study, redact, requests
        self._writer = ThreadPoolExecutor(1)  # keeps requests in order, and the relay free
        self._waiting_bytes = 0

    def add_routes(self, router: web.UrlDispatcher) -> None:
        for signal in _SIGNALS:
            router.add_post(f"/v1/{signal.name}", partial(self._handle, signal))

    async def _handle(self, signal: _Signal, request: web.Request) -> web.Response:
        self._requests["otlp"] += 1
        media_type = _JSON if request.content_type == _JSON else _PROTOBUF
        try:
            reply = await self._receive(signal, request)
        except _Refusal as refusal:
            return refusal.response(media_type)
        body = json_format.MessageToJson(reply).encode() if media_type == _JSON else reply.SerializeToString()
        return web.Response(body=body, content_type=media_type)

    async def _receive(self, signal: _Signal, request: web.Request) -> Any:
        if self._redact:
            raise _Refusal(403, "This proxy was started with --redact, so it stores no traces.")
        if request.content_type not in (_PROTOBUF, _JSON):
            raise _Refusal(415, f"Send {_PROTOBUF} or {_JSON}.")
        if (request.content_length or 0) > MAX_REQUEST_BYTES:
            raise _Refusal(413, _TOO_LARGE)
        content = await read_up_to(request, MAX_REQUEST_BYTES)
        if len(content) > MAX_REQUEST_BYTES:
            raise _Refusal(413, _TOO_LARGE)
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            raise _Refusal(503, "Too much is waiting to be written.")
        body = Body(content, request.headers.get(hdrs.CONTENT_ENCODING, ""), request.content_type)
        self._waiting_bytes += len(content)
        try:
            return await asyncio.wrap_future(self._writer.submit(self._store, signal, body))
        except (OSError, JcpError):  # an exporter sends again after a 503, and never after a 500
            raise _Refusal(503, "The study cannot be written. Check its disk.") from None
        finally:
            self._waiting_bytes -= len(content)

    def _store(self, signal: _Signal, body: Body) -> Any:
        batch, reply, forgotten = _decoded(signal, body), signal.response(), forgotten_traces(self._study)

        def is_kept(record: Any) -> bool:
            return signal.is_usable(record) and not (forgotten and digest(record.trace_id.hex()) in forgotten)

        if rejected := sum(map(signal.size, _pruned(batch, signal.nesting, is_kept))):
            setattr(reply.partial_success, signal.rejected_field, rejected)
            reply.partial_success.error_message = signal.reason
        batch.DiscardUnknownFields()
        clear_message(batch)
        if content := batch.SerializeToString():
            deliver(self._study, f"otlp-{signal.name}", content, ".pb")
        return reply


def _pruned(message: Any, nesting: tuple[str, ...], is_kept: Callable[[Any], bool]) -> Iterator[Any]:
    """Takes out and gives the records that are not kept. Groups that are left empty go too."""
    members, inner = getattr(message, nesting[0]), nesting[1:]
    for place in reversed(range(len(members))):
        if inner:
            yield from _pruned(members[place], inner, is_kept)
            if not getattr(members[place], inner[0]):
                del members[place]
        elif not is_kept(members[place]):
            yield members.pop(place)


def _decoded(signal: _Signal, body: Body) -> Any:
    try:
        content = _expanded(body)
        if body.media_type == _PROTOBUF:
            return signal.request.FromString(content)
        document = json.loads(content or b"{}", object_hook=_as_protobuf_json)
        if type(document) is dict:
            return json_format.ParseDict(document, signal.request(), ignore_unknown_fields=True)
    except (DecodeError, json_format.ParseError, ValueError, TypeError, RecursionError, OSError, EOFError, zlib.error):
        pass  # their messages quote the request
    raise _Refusal(400, f"The body is not OTLP {signal.name} in the type and encoding that its headers give.")


def _expanded(body: Body) -> bytes:
    if body.encoding.strip().lower() == "gzip":  # read to its end, so that a cut or corrupt one is noticed
        content = gzip.GzipFile(fileobj=io.BytesIO(body.content)).read(MAX_REQUEST_BYTES + 1)
        if len(content) <= MAX_REQUEST_BYTES:
            return content
    else:
        try:
            return decompressed(body, MAX_REQUEST_BYTES)
        except Unreadable as error:
            if str(error) != "too large":
                raise
    raise _Refusal(413, _TOO_LARGE)


def _as_protobuf_json(fields: dict[str, Any]) -> dict[str, Any]:
    """OTLP writes ids in hex, where protobuf's JSON has base64. JavaScript can cut a text in the middle of an emoji."""
    if type(text := fields.get("stringValue")) is str and not text.isascii():
        fields["stringValue"] = text.encode(errors="replace").decode()
    for key in _ID_KEYS:
        if type(text := fields.get(key)) is str and not text.endswith("="):
            fields[key] = base64.b64encode(bytes.fromhex(text)).decode()
    return fields


async def read_up_to(request: web.Request, limit: int) -> bytes:
    chunks, size = [], 0
    while size <= limit and (chunk := await request.content.readany()):
        chunks.append(chunk)
        size += len(chunk)
    return b"".join(chunks)
