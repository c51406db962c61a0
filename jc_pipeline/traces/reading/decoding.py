"""Decodes the pieces of a file into records."""

import io
import json
from collections.abc import Iterator
from typing import Any

from jc_pipeline.traces.containers.otlp import decoder_for
from jc_pipeline.traces.containers.recognition import LIST_KEYS
from jc_pipeline.traces.reading import limits
from jc_pipeline.traces.reading.json_stream import Scanner
from jc_pipeline.traces.reading.pieces import Block, Item, Skipped


def records_of(items: list[Item]) -> Iterator[Item]:
    """Decoded records and Skipped notes."""
    for line, item in items:
        if type(item) is Block:
            yield from _records_in(bytes(item.data), line or 1)
        else:
            yield line, _decoded(item) if type(item) is bytes else item


def _records_in(block: bytes, line: int) -> Iterator[Item]:
    """One record to a line is the fast path."""
    view, at, decode = memoryview(block), 0, decoder_for(block)
    while at < len(block):
        end = block.find(b"\n", at) + 1 or len(block)
        if end - at > 2 or block[at:end].strip():
            try:
                record = decode(view[at:end])
            except (ValueError, RecursionError):
                break
            yield line, record
        at, line = end, line + 1
    else:
        return
    for start, found in Scanner(io.BytesIO(block[at:]), LIST_KEYS, line).items(blocks=False):
        yield start, found if type(found) is Skipped else _decoded(found)


def _decoded(record: bytes) -> Any:
    decode = decoder_for(record)
    try:
        try:
            return decode(record)
        except ValueError:
            value = json.loads(record.decode(), parse_constant=lambda _name: None)
            return decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except RecursionError:
        return Skipped(f"skipped: {limits.TOO_DEEP}")
    except UnicodeDecodeError:
        return Skipped("skipped: the text is not UTF-8. Save the file as UTF-8")
    except ValueError:
        return Skipped("skipped: a number is out of range")
