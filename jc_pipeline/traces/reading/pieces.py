"""What a file is cut into before its records are decoded."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest


class Skipped(str):
    """Stands for text that is not a record, and says why."""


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


Item = tuple[int | None, Any]  # a line number, with a Block, a Skipped, a record's bytes or a decoded record
