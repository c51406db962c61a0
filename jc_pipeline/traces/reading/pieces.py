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
    """Several whole records."""

    data: bytes | memoryview
    offset: int
    file: Path | None = None  # set if the same bytes are at this offset in a file

    def __len__(self) -> int:
        return len(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process reads them from the file, which costs a fifth of sending them."""
        if self.file:
            return _block_at, (self.file, self.offset, len(self.data), xxh3_64_intdigest(self.data))
        return Block, (bytes(self.data), self.offset)


def _block_at(path: Path, offset: int, size: int, checksum: int) -> Block | Skipped:
    with suppress(OSError), path.open("rb") as file:
        file.seek(offset)
        if xxh3_64_intdigest(data := file.read(size)) == checksum:
            return Block(data, offset)
    return Skipped("skipped some lines, because the file was replaced while it was being read. Import it again")


Item = tuple[int | None, Any]  # a line number, with a Block, a Skipped, a record's bytes or a decoded record
