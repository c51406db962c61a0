"""An entry as a reader yields it, with its values as they were written."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec

from jc_pipeline.scan.pointers import matching_column

MAX_DEPTH = 100
TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep. Flatten them."


@dataclass(slots=True)
class Chunk:
    """One entry. `fields` are the JSON Pointers to check; the default is every top-level key.

    An entry that could not be read has an `error`, and is reported without being sent.
    """

    id: str
    data: Any
    fields: list[str] | None = None
    source: str | None = None
    absent: list[str] | None = None
    error: str | None = None
    positional: bool = False  # the id is a row number, so it says nothing across versions of a file
    line: int | None = None


Parser = Callable[[Path], Iterable[Chunk]]


@dataclass(frozen=True)
class Unreadable:
    """Stands in a parsed document for a value that could not be read, so that only its own entry fails."""

    cause: str


def numbered(number: int | str, data: Any, source: str, error: str | None = None, line: int | None = None) -> Chunk:
    return Chunk(str(number), data, None, source, None, error, True, line)


def at_line(path: Path, line: int, data: Any, error: str | None = None) -> Chunk:
    return numbered(line, data, f"{path}:{line}", error, line)


def identify(chunk: Chunk, column: str) -> Chunk:
    """Take the entry's id from one of its columns."""
    if chunk.error is None:
        data = chunk.data if isinstance(chunk.data, dict) else {}
        value = data.get(matching_column(data, column))
        if isinstance(value, str | int | float) and str(value).strip():
            chunk.id, chunk.positional = str(value), False
        else:
            chunk.error = f"no id in {column!r}. Fill it in, or give --id-column another column."
    return chunk


def number_as_written(text: str) -> int | float | str:
    """A number, unless that would change its spelling: 1.10 and 007 stay text."""
    for kind in (int, float):
        try:
            number = kind(text)
        except ValueError:
            continue
        return number if str(number) == text and (kind is int or math.isfinite(number)) else text
    return text


def plain(value: Any, depth: int = 0) -> Any:
    """A value as JSON can hold it, with nothing rounded or dropped. Raises ValueError if there is no such form."""
    if value is None or isinstance(value, str | int):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    if isinstance(value, dict):
        if {*map(type, value), *map(type, value.values())} == {str}:  # a row of a table
            return dict(value)
        if not all(isinstance(key, str) for key in value):
            raise ValueError("an object has a key that is not text.")
        return {key: plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | timedelta):
        return str(value)
    if isinstance(value, bytes):
        return f"hex:{value.hex()}"
    if isinstance(value, Unreadable):
        raise ValueError(value.cause)
    raise ValueError(f"a value is a {type(value).__name__}. Give text, numbers, lists and dicts.")


def as_text(value: Any) -> str | None:
    """A value for a text column or a page: text as it is, anything else as JSON."""
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
