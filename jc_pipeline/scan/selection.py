"""Which entries and fields are asked about, and why others are not."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from jc_pipeline.core.errors import InputError
from jc_pipeline.scan.entries import Chunk, plain
from jc_pipeline.scan.pointers import MISSING, as_pointer, keys_of, matching_column, pointer_to, value_at


class Entry(msgspec.Struct, gc=False):
    """An entry that is ready to be asked about, or else has an `error` and no values."""

    id: str
    source: str | None
    line: int | None
    data: Any = None
    values: dict[str, Any] = {}  # by pointer, in the order of the questions
    absent: Sequence[str] = ()
    positional: bool = False
    error: str | None = None


def place_of(source: str | None, line: int | None) -> str:
    if source is None or line is None:
        return source or "an entry"
    return f"{source.rpartition(':')[0].removesuffix(':row')}, line {line}"


@lru_cache(256)
def _every_column(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    return sorted((pointer_to(key), key) for key in keys)


def _find(data: Any, pointer: str) -> tuple[str, Any]:
    """A field's value, and its pointer as the entry spells it: `city` finds the column `City`."""
    value = value_at(data, pointer)
    if value is MISSING and isinstance(data, dict) and len(keys := keys_of(pointer)) == 1:
        column = matching_column(data, keys[0])
        if column is not None:
            return pointer_to(column), data[column]
    return pointer, value


class Selection:
    """One pass over a file's entries. Afterwards it knows what it left out."""

    def __init__(self, required: Sequence[str] = (), optional: Sequence[str] = (), limit: int | None = None) -> None:
        self.required = [as_pointer(name) for name in required]
        self.wanted = list(dict.fromkeys([*self.required, *map(as_pointer, optional)]))
        self.limit = limit
        self.selected = 0
        self.skipped = 0
        self._lacking: Counter[str] = Counter()
        self._absent: Counter[str] = Counter()
        self._columns: list[str] = []

    def entries(self, chunks: Iterable[Chunk]) -> Iterator[Entry]:
        ids: set[str] = set()
        first_error = None
        for chunk in chunks:
            try:
                entry = self._entry(chunk, ids)
            except ValueError as error:
                cause = "text has a broken Unicode escape. Correct it." if isinstance(error, UnicodeError) else error
                entry = Entry(
                    _encodable(chunk.id), _encodable(chunk.source or chunk.id), chunk.line, error=_encodable(cause)
                )
                first_error = first_error or f"{place_of(entry.source, entry.line)}: {entry.error}"
                yield entry
                continue
            if entry is not None:
                self.selected += 1
                yield entry
                if self.selected == self.limit:
                    return
        if self.skipped and not self.selected:
            nowhere = [pointer for pointer in self.wanted if self._absent[pointer] == self.skipped]
            lack = f"No entry has {', '.join(nowhere)}" if nowhere else "No entry has every --field"
            raise InputError(f"{lack}. The first has: {', '.join(self._columns) or 'no keys'}. Correct --field.")
        if first_error and not self.selected:
            raise InputError(f"No entry could be read. {first_error}")

    def _entry(self, chunk: Chunk, ids: set[str]) -> Entry | None:
        if chunk.error is not None:
            raise ValueError(chunk.error)
        name, data = str(chunk.id), plain(chunk.data)
        msgspec.json.encode((name, data))  # half a surrogate pair would otherwise stop the whole scan
        if name in ids:
            raise ValueError(f"the id {name!r} is that of an earlier entry, so this one was not checked. Change one.")
        ids.add(name)
        absent = chunk.absent or ()
        if self.wanted:
            found = dict(_find(data, pointer) for pointer in self.wanted)
            absent = [pointer for pointer, value in found.items() if value is MISSING]
            values = {pointer: found[pointer] for pointer in sorted(found) if found[pointer] is not MISSING}
            if absent and self._skips(data, absent, values):
                return None
        elif chunk.fields is not None:
            values = {pointer: value_at(data, pointer) for pointer in sorted(map(as_pointer, chunk.fields))}
            if lacking := [pointer for pointer, value in values.items() if value is MISSING]:
                raise ValueError(f"the parser lists {lacking[0]} as a field, and the entry lacks it.")
        elif isinstance(data, dict):
            values = {pointer: data[key] for pointer, key in _every_column(tuple(data))}
        else:
            values = {"": data}
        if not values:
            raise ValueError("the entry has no fields. Remove it.")
        source = None if chunk.source is None else str(chunk.source)
        return Entry(name, source, chunk.line, data, values, absent, chunk.positional)

    def _skips(self, data: Any, absent: list[str], values: dict[str, Any]) -> bool:
        self._absent.update(absent)
        needed = [pointer for pointer in absent if pointer in self.required]
        if values and not needed:
            return False
        self.skipped += 1
        self._lacking.update(needed or absent)
        if not self._columns and isinstance(data, dict):
            self._columns = [pointer_to(key) for key in data][:50]
        return True

    def notes(self) -> list[str]:
        read = self.selected + self.skipped
        notes = [f"No entry has {pointer}." for pointer in self.wanted if read and self._absent[pointer] == read]
        if self.skipped:
            counts = ", ".join(f"{count:,} without {pointer}" for pointer, count in self._lacking.most_common())
            notes.append(f"Entries left out for lack of a field: {counts}. --relaxed checks the fields they do have.")
        return notes


def _encodable(value: object) -> str:
    return str(value).encode(errors="replace").decode()
