"""Decodes the pieces of a file into records."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jc_pipeline.inputs.json_records import Scanner, decoded
from jc_pipeline.traces.containers.otlp import decoder_for
from jc_pipeline.traces.containers.recognition import LIST_KEYS
from jc_pipeline.traces.reading.pieces import Block, Item


def records_of(items: Iterable[Item]) -> Iterator[Item]:
    """Decoded records and Skipped notes."""
    for line, item in items:
        if type(item) is not Block:
            yield line, _decoded(item, decoder_for(item)) if type(item) is bytes else item
        elif item.sizes:
            yield from _elements_in(item, item.sizes, line or 1)
        else:
            yield from _records_in(item, line or 1)


def _elements_in(block: Block, sizes: list[int], line: int) -> Iterator[Item]:
    data, view, at = block.data, memoryview(block.data), block.start
    decode, has_lines = decoder_for(view[at:]), data.find(b"\n", at, block.end) >= 0
    for size, gap in zip(sizes[::2], sizes[1::2], strict=True):
        yield line, _decoded(view[at : at + size], decode)
        if has_lines:
            line += data.count(b"\n", at, at + size + gap)
        at += size + gap


def _records_in(block: Block, line: int) -> Iterator[Item]:
    """One record to a line is the fast path."""
    data, view, at, last = block.data, memoryview(block.data), block.start, block.end
    decode = decoder_for(view[at:])
    while at < last:
        end = data.find(b"\n", at, last) + 1 or last
        if end - at > 2 or data[at:end].strip():
            try:
                record = decode(view[at:end])
            except (ValueError, RecursionError):
                break
            yield line, record
        at, line = end, line + 1
    else:
        return
    yield from records_of(Scanner(io.BytesIO(view[at:last]).read, LIST_KEYS, line))


def _decoded(record: bytes | memoryview, decode: Callable[[bytes | memoryview], Any]) -> Any:
    try:
        return decode(record)
    except (ValueError, RecursionError):
        return decoded(record, lambda text: decode(_as_strict_json(text)))


def _as_strict_json(record: bytes | memoryview) -> bytes:
    """Python writes NaN and half an emoji, which JSON forbids."""
    value = json.loads(str(record, "utf-8"), parse_constant=lambda _name: None)
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
