"""Append-only JSON lines, for what must outlive a crash: paid answers, records and rulings."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

from jc_pipeline.core.atomic import private_folder, replacing


class Journal:
    """A folder of JSON-lines files. Each writer has a file of its own, so writers need no lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file: FileIO | None = None

    def append(self, line: bytes) -> None:
        """Hand whole lines, given without the last newline, to the system, where they survive this process."""
        if self._file is None:
            path = private_folder(self.folder) / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"
            self._file = FileIO(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600))
        pending = line + b"\n"
        try:
            while pending:
                pending = pending[self._file.write(pending) :]
        except OSError:
            # The line may be torn. A new file keeps the next one from being glued to it.
            with suppress(OSError):
                self.close()
            raise

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with file:
                os.fsync(file.fileno())

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.jsonl"))

    def lines(self) -> Iterator[bytes]:
        """Every whole line, oldest file first."""
        for path in self.files():
            yield from whole_lines(path)

    def keep_only(self, wanted: Callable[[bytes], bool]) -> None:
        for path in self.files():
            with replacing(path) as draft, draft.open("wb") as kept:
                kept.writelines(line for line in whole_lines(path) if wanted(line))

    def rewrite(self, changed: Callable[[bytes], bytes]) -> None:
        """`changed` takes and gives a line without its newline. A file in which nothing changes is left alone."""
        for path in self.files():
            if any(changed(line[:-1]) != line[:-1] for line in whole_lines(path)):
                with replacing(path) as draft, draft.open("wb") as new:
                    new.writelines(changed(line[:-1]) + b"\n" for line in whole_lines(path))


def whole_lines(path: Path) -> Iterator[bytes]:
    """A journal file's lines, less a last one that a crash tore."""
    with path.open("rb") as file:
        yield from (line for line in file if line.endswith(b"\n"))
