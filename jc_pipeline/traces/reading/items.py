"""Tells by its first bytes how a stream is written, and gives its records."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jc_pipeline.core.dialects.values import encode
from jc_pipeline.core.errors import InputError
from jc_pipeline.inputs.json_records import Skipped
from jc_pipeline.inputs.sheets import read_sheet
from jc_pipeline.traces.containers.call_log import layout_of
from jc_pipeline.traces.containers.recognition import is_known
from jc_pipeline.traces.reading.binary import is_protobuf, otlp_batches, parquet_rows
from jc_pipeline.traces.reading.files import DAMAGE, HEAD_BYTES, Budget
from jc_pipeline.traces.reading.pieces import BlockScanner, Item

_OPENS_JSON = re.compile(r"\s*(?:\{|\[\s*[\[{\]])")
_HOLDS_JSON = re.compile(r'^\s*\[?\s*\{\s*"', re.MULTILINE)
_DECIMAL_COMMA = re.compile(r'[;\t]"?\d+,(?!\d{3}\b)\d+"?(?:[;\t]|\r?$)', re.MULTILINE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[.\s]\d{3})+")


def items_of(stream: io.BufferedReader, source: str, budget: Budget, file: Path | None) -> Iterator[Item]:
    """`file` is given if the stream is that whole file, as it lies on disk."""
    try:
        yield from _items(stream, source, budget, file)
    except DAMAGE:
        yield None, Skipped("the data is damaged or cut off, and the rest was skipped")
    except (UnicodeError, InputError):
        yield None, Skipped("the text is not UTF-8, and the rest was skipped. Save the file as UTF-8")


def _items(stream: io.BufferedReader, source: str, budget: Budget, file: Path | None) -> Iterator[Item]:
    head = stream.peek(HEAD_BYTES)
    if head.startswith(b"PAR1"):
        return parquet_rows(stream, budget)
    if is_protobuf(head):
        return otlp_batches(stream, budget)
    encoding = json.detect_encoding(head)
    text = head.decode(encoding, "replace")
    if not text.strip() and len(head) < HEAD_BYTES:
        return iter([(None, Skipped("the file is empty"))])
    if "\0" in text[:32]:
        return iter([(None, Skipped("it is a binary file of an unknown kind"))])
    if not _OPENS_JSON.match(text) and (header := _header(text, source)):
        if is_known(header):
            return _rows(stream, source, bool(_DECIMAL_COMMA.search(text)))
        if (len(header) > 1 and not _HOLDS_JSON.search(text) and len(head) < HEAD_BYTES) or _is_table(source):
            columns = ", ".join(name[:30] for name in header[:8])
            return iter([(None, Skipped(f"it is not JSON, nor a table with a prompt and a reply column ({columns})"))])
    if not encoding.startswith("utf-8"):
        recoded = io.TextIOWrapper(stream, encoding, newline="")
        return iter(BlockScanner(lambda size: recoded.read(size).encode()))
    return iter(BlockScanner(stream.read1, file))


def _is_table(source: str) -> bool:
    return bool(re.search(r"\.[ct]sv(\.\w+)?$", source, re.IGNORECASE))


def _header(text: str, source: str) -> tuple[str, ...]:
    with suppress(InputError):
        return tuple(read_sheet(io.BufferedReader(io.BytesIO(text.encode())), source).header)
    return ()


def _rows(stream: io.BufferedReader, source: str, has_decimal_commas: bool) -> Iterator[Item]:
    sheet = read_sheet(stream, source)
    header = sheet.header
    measures = layout_of(tuple(header)).number_keys if has_decimal_commas else []
    for line, cells in sheet.rows:
        if fault := sheet.fault(cells):
            yield line, Skipped(f"skipped: {fault}")
        elif cells[: len(header)] != header:  # files that were joined repeat it
            record = {name: cell or None for name, cell in zip(header, cells, strict=False)}
            for name in measures:
                if _THOUSANDS.fullmatch(record[name] or ""):
                    record[name] = re.sub(r"\D", "", record[name] or "")
            yield line, encode(record)
