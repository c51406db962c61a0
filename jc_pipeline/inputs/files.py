"""Opening the files that a user names: gzipped or not, as bytes, text or JSON objects."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.inputs.json_records import Scanner, Skipped, decoded


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Decompressed, if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as stream:
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError.at(path, None, "not a whole gzip file: it is cut short or damaged. Copy it again.") from None


@contextmanager
def open_text(path: Path, encoding: str = "utf-8-sig", advice: str = "Save it as UTF-8.") -> Iterator[io.TextIOWrapper]:
    with open_bytes(path) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding)
        except UnicodeError:
            raise InputError.at(path, None, f"not {encoding.removesuffix('-sig').upper()} text. {advice}") from None


def read_text(path: Path) -> str:
    with open_text(path) as text:
        return text.read()


def json_objects(path: Path, decode: Callable[[bytes], Any] = json.loads) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object with its line. The first fault is an error."""
    with open_text(path) as text:
        for line, record in Scanner(lambda size: text.read(size).encode()):
            value = record if type(record) is Skipped else decoded(record, decode)
            for item in value if isinstance(value, list) else [value]:
                if not isinstance(item, dict):
                    cause = item.cause if type(item) is Skipped else "not a JSON object"
                    raise InputError.at(path, line, f"{cause}. Write one JSON object a line.")
                yield line, item
