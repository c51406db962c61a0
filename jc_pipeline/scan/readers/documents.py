"""JSON, JSON lines, YAML and TOML."""

import json
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note
from jc_pipeline.inputs.json_records import Skipped, decoded
from jc_pipeline.scan.entries import TOO_DEEP, Chunk, Unreadable, at_line, number_as_written, numbered
from jc_pipeline.scan.pointers import MISSING, as_pointer, pointer_to, value_at
from jc_pipeline.scan.readers.base import TextReader


def repeated_key(key: str) -> Unreadable:
    return Unreadable(f"the key {key!r} appears twice. Remove one.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        found[key] = repeated_key(key) if key in found else value
    return found


parse_json = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=number_as_written, parse_int=number_as_written, parse_constant=str
).decode


@dataclass
class _Document(TextReader):
    records: str = ""

    def selected(self, path: Path, document: Any) -> list[Any]:
        found = value_at(document, as_pointer(self.records))
        if found is MISSING:
            raise InputError.at(path, None, f"nothing is at {self.records}. Correct --format-option records=POINTER.")
        if isinstance(found, list):
            return found
        if isinstance(found, dict) and not self.records and self.id_column not in found:
            for key, value in found.items():
                if isinstance(value, list) and len(value) > 1 and all(isinstance(item, dict) for item in value):
                    note(
                        f"{path}: the document is read as one entry. To check the {len(value)} items of {key!r} "
                        f"one by one, add --format-option records={pointer_to(key)}"
                    )
        return [found]

    def listed(self, path: Path, document: Any) -> Iterator[Chunk]:
        for number, entry in enumerate(self.selected(path, document), 1):
            yield numbered(number, entry, f"{path}:entry:{number}")


class JSON(_Document):
    def entries(self, path: Path) -> Iterator[Chunk]:
        try:
            with self.opened(path) as text:
                document = parse_json(text.read())
        except json.JSONDecodeError as error:
            cause = f"not valid JSON ({error.msg}). Correct it or, for an entry on each line, add --format jsonl."
            raise InputError.at(path, error.lineno, cause) from None
        except RecursionError:
            raise InputError.at(path, None, TOO_DEEP) from None
        return self.listed(path, document)


class JSONL(TextReader):
    def entries(self, path: Path) -> Iterator[Chunk]:
        for number, line in self.lines(path):
            if line.strip():
                data = decoded(line, parse_json)
                remedy = "For one JSON array, add --format json" if line.strip() == "[" else "Correct the line"
                cause = f"{data.cause}. {remedy}." if type(data) is Skipped else None
                yield at_line(path, number, {} if cause else data, cause)


class TOML(_Document):
    def entries(self, path: Path) -> Iterator[Chunk]:
        try:
            with self.opened(path) as text:
                document = tomllib.loads(text.read(), parse_float=number_as_written)
        except ValueError as error:
            raise InputError.at(path, None, f"not valid TOML: {error}. Correct it.") from None
        except RecursionError:
            raise InputError.at(path, None, TOO_DEEP) from None
        return self.listed(path, document)


class YAML(_Document):
    def entries(self, path: Path) -> Iterator[Chunk]:
        from jc_pipeline.scan.readers.yaml_values import documents

        with self.opened(path) as text:
            for place, document in documents(path, text.read()):
                for number, entry in enumerate(self.selected(path, document), 1):
                    yield numbered(f"{place}:{number}", entry, f"{path}:document:{place}:entry:{number}")
