"""Records from Parquet files and from OTLP in protobuf."""

import io
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from backports import zstd

from jc_pipeline.core.dialects.values import encode
from jc_pipeline.core.secrets import may_hold_a_secret, member_without_secrets, text_without_secrets
from jc_pipeline.inputs.json_records import MAX_RECORD_BYTES, TOO_LARGE, Skipped
from jc_pipeline.traces.reading import limits
from jc_pipeline.traces.reading.files import ZSTD_MAGIC, Budget, seekable
from jc_pipeline.traces.reading.pieces import Item


def parquet_rows(stream: io.BufferedReader, budget: Budget) -> Iterator[Item]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with seekable(stream) as copy:
        try:
            file = pq.ParquetFile(copy, buffer_size=2**20, pre_buffer=False)
            budget.expand(sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups)))
            schema = pa.schema([field.with_type(_in_microseconds(field.type)) for field in file.schema_arrow])
            number = 0
            for batch in file.iter_batches(256, use_threads=False):
                for row in batch.cast(schema, safe=False).to_pylist(maps_as_pydicts="lossy"):
                    number += 1
                    yield number, _within_limit(encode({key: _as_text(value) for key, value in row.items()}))
        except (pa.ArrowException, OSError) as error:
            raise limits.Refused("the Parquet file is damaged or cut off. Download it again.") from error


def _in_microseconds(kind: Any) -> Any:
    """Python's times have no nanoseconds."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_in_microseconds(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _in_microseconds(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_in_microseconds(kind.value_type))
    if getattr(kind, "unit", None) != "ns":
        return kind
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")


def _as_text(value: Any) -> Any:
    if type(value) is timedelta:
        return value.total_seconds()
    return value.decode(errors="replace") if type(value) is bytes else value


def _within_limit(record: bytes) -> bytes | Skipped:
    return record if len(record) <= MAX_RECORD_BYTES else Skipped(f"skipped: {TOO_LARGE}")


def is_protobuf(head: bytes) -> bool:
    """A batch starts with its first field's tag, 0x0A. So does text that opens with an empty line."""
    if head[:1] == b"\n":
        return head[1:2] != b"\0" and b"\x12" in head[:4096]
    return _is_framed(head)


def _is_framed(head: bytes) -> bool:
    return head[:1] in (b"\0", b"\1") and head[4:].startswith((b"\n", b"{", ZSTD_MAGIC))


def otlp_batches(stream: io.BufferedReader, budget: Budget) -> Iterator[Item]:
    """One request body, or the collector's file, where each batch follows its length and may be compressed."""
    framed = _is_framed(stream.peek(8))
    for batch in _frames(stream) if framed else _fields(stream):
        if batch.startswith(ZSTD_MAGIC):
            batch = zstd.ZstdDecompressor().decompress(batch, MAX_RECORD_BYTES + 1)
            budget.expand(len(batch))
        if len(batch) > MAX_RECORD_BYTES:
            raise limits.Refused(f"{TOO_LARGE}. Export smaller batches.")
        yield None, batch if batch.startswith(b"{") else _as_json(batch)


def clear_message(message: Any) -> None:
    """Takes the secrets out of an OTLP message. Parts with no hint of one are not searched."""
    for field, value in message.ListFields():
        if type(value) is str:
            setattr(message, field.name, text_without_secrets(value))
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                kind = part.DESCRIPTOR.name
                if kind == "KeyValue" and (text := part.value.string_value):
                    part.value.string_value = member_without_secrets(part.key, text)
                elif kind.startswith(("Resource", "Scope")) or may_hold_a_secret(part.SerializeToString()):
                    clear_message(part)


def _frames(stream: io.BufferedReader) -> Iterator[bytes]:
    while prefix := stream.read(4):
        yield _exactly(stream, int.from_bytes(prefix, "big"))


def _fields(stream: io.BufferedReader) -> Iterator[bytes]:
    """A request is a run of resource spans, and each of them alone is also a request."""
    while prefix := stream.read(1):
        size = 0
        for shift in range(0, 35, 7):
            prefix += _exactly(stream, 1)
            size |= (prefix[-1] & 0x7F) << shift
            if prefix[-1] < 0x80:
                break
        yield prefix + _exactly(stream, size)


def _exactly(stream: io.BufferedReader, size: int) -> bytes:
    if size > MAX_RECORD_BYTES:
        raise limits.Refused(f"{TOO_LARGE}. Export smaller batches.")
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data


def _as_json(batch: bytes) -> bytes | Skipped:
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    with suppress(DecodeError):
        traces = TracesData.FromString(batch)
        spans = [span for group in traces.resource_spans for scope in group.scope_spans for span in scope.spans]
        if not spans or any(span.span_id for span in spans):  # log records can parse as spans, but with no id
            return encode(MessageToDict(traces))
    try:
        return encode(MessageToDict(LogsData.FromString(batch)))
    except DecodeError:
        return Skipped("skipped: a batch is not OTLP trace data")
