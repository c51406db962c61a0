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


def json_objects(path: Path, decode: Callable[[str], Any] = json.loads) -> Iterator[tuple[int | None, dict[str, Any]]]:
    """The objects of a JSON-lines file, each with its line, or those of one JSON array, with None."""
    with open_text(path) as text:
        filled = ((number, line) for number, line in enumerate(text, 1) if line.strip())
        for index, (number, line) in enumerate(filled):
            is_array = index == 0 and line.lstrip().startswith("[")
            document = line + text.read() if is_array else line.rstrip()
            try:
                value = decode(document.removeprefix("\ufeff"))  # files that were joined each bring a mark
            except (ValueError, RecursionError) as error:
                place = number + getattr(error, "lineno", 1) - 1
                raise InputError.at(path, place, "not valid JSON. Write one JSON object a line.") from None
            for item in value if isinstance(value, list) else [value]:
                if not isinstance(item, dict):
                    raise InputError.at(path, number, "not a JSON object. Write one JSON object a line.")
                yield None if is_array else number, item
