"""Cuts a file into blocks of whole records, before they are decoded."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from jc_pipeline.inputs.json_records import Broken, Scanner, Skipped, value_size
from jc_pipeline.traces.containers.recognition import LIST_KEYS
from jc_pipeline.traces.reading.files import DAMAGE

BLOCK_BYTES = 2**22

_LONG_ARRAY_BYTES = 2**15
_MOST_GUESSES = 100
_BEFORE_OBJECT = re.compile(rb"[\s,]*+(?=\{)")
_KEY = re.compile(rb'"(\w+)":')
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode

Item = tuple[int | None, Any]  # a line number, with a Block, a Skipped, a record's bytes or a decoded record


@dataclass
class Block:
    """Several whole records, which lie between `start` and `end` of the data."""

    data: bytes
    start: int
    end: int
    origin: tuple[Path, int] | None = None  # a file that has the same data, and at which offset
    sizes: list[int] | None = None  # in an array: of each record and of the gap after it, in turn

    def __len__(self) -> int:
        return self.end - self.start

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process reads them from the file, which costs a fifth of sending them."""
        text = memoryview(self.data)[self.start : self.end]
        if self.origin:
            path, offset = self.origin
            return _block_at, (path, offset + self.start, len(text), xxh3_64_intdigest(text), self.sizes)
        return Block, (bytes(text), 0, len(text), None, self.sizes)


def _block_at(path: Path, offset: int, size: int, checksum: int, sizes: list[int] | None) -> Block | Skipped:
    with suppress(OSError), path.open("rb") as file:
        file.seek(offset)
        if xxh3_64_intdigest(data := file.read(size)) == checksum:
            return Block(data, 0, size, None, sizes)
    return Skipped("skipped some lines, because the file was replaced while it was being read. Import it again")


class BlockScanner(Scanner):
    """Yields records by the Block where it can, for other processes to decode. `file` holds the very same bytes."""

    def __init__(self, read: Callable[[int], bytes], file: Path | None = None) -> None:
        super().__init__(read, LIST_KEYS)
        self._file = file

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        if self._fill() and not self._fill():
            return iter([(self._line, self._block(len(self._data)))])
        return super().__iter__()

    def _record(self) -> Any:
        if self._open and len(self._data) - self._at < BLOCK_BYTES // 4:
            with suppress(*DAMAGE):  # it is raised again once the data at hand is used
                self._fill()  # or elements would be measured only to find them cut short
        return super()._record()

    def _take(self, end: int) -> Any:
        if self._open[-1:] == [b"]"]:
            return self._elements(end)
        cut = -1 if self._open else self._data.rfind(b"\n{", end, self._at + BLOCK_BYTES)
        if cut > 0 and self._data[max(cut - 80, 0) : cut].rstrip().endswith(b"}"):
            return self._block(cut)
        return super()._take(end)

    def _elements(self, end: int) -> Block:
        """The element of an array that ends here, and the sound objects that follow it in the data at hand."""
        view, sizes = memoryview(self._data)[: self._at + BLOCK_BYTES], [end - self._at]
        known: list[int] | None = None  # the sizes to come, last first
        with suppress(Broken, RecursionError):  # the next turn comes to it, and says what is wrong
            while gap := _BEFORE_OBJECT.match(view, end):
                start = gap.end()
                if known is None and end - self._at > _LONG_ARRAY_BYTES:
                    known = [*map(len, reversed(_elements_from(self._data, end, start, len(view))))]
                is_last = known is not None and len(known) == 1
                if not (size := known.pop() if known else value_size(view[start:], False)):
                    break
                sizes += (start - end, size)
                end = start + size
                if is_last:
                    break
        return self._block(end, [*sizes, 0])

    def _block(self, end: int, sizes: list[int] | None = None) -> Block:
        origin = (self._file, self._passed) if self._file else None
        return Block(self._data, self._move(end), end, origin, sizes)


def _elements_from(data: bytes, gap: int, start: int, limit: int) -> list[msgspec.Raw]:
    """Most of an array's elements between `start` and `limit`, or none.

    msgspec measures them five times quicker than `value_size`, but only as a whole array. So they are cut before a late
    object with the same first keys as the first. A cut inside an element makes no valid array.
    """
    with suppress(ValueError):
        keys, opening, cut = _KEY.findall(data, start, start + 400)[:3], data[gap - 1 : data.index(b":", start)], limit
        for _ in range(_MOST_GUESSES):
            cut = data.rindex(opening, start, cut)
            if _KEY.findall(data, (late := cut + 1 + start - gap), late + 400)[:3] == keys:
                return _split_array(b"".join((b"[", memoryview(data)[start : cut + 1], b"]")))
    return []
