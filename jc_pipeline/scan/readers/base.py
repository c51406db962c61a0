"""What the built-in readers share."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from jc_pipeline.inputs.files import open_text
from jc_pipeline.scan.entries import Chunk, identify

NAME_THE_ENCODING = "Name its encoding. For Excel on Windows that is often: --format-option encoding=cp1252"


@dataclass
class Reader:
    """A parser with options. Subclasses yield the entries; this applies `id_column` and `fields` to them."""

    id_column: str | None = None
    fields: list[str] | None = None
    sets_ids = False  # whether `entries` applies `id_column` itself

    def __call__(self, path: Path) -> Iterator[Chunk]:
        for chunk in self.entries(Path(path)):
            if self.fields is not None:
                chunk.fields = self.fields
            yield chunk if self.id_column is None or self.sets_ids else identify(chunk, self.id_column)

    def entries(self, path: Path) -> Iterator[Chunk]:
        raise NotImplementedError


@dataclass
class TextReader(Reader):
    encoding: str = "utf-8-sig"

    def opened(self, path: Path) -> AbstractContextManager[TextIO]:
        return open_text(path, self.encoding, NAME_THE_ENCODING)

    def lines(self, path: Path) -> Iterator[tuple[int, str]]:
        with self.opened(path) as text:
            for number, line in enumerate(text, 1):
                yield number, line.removesuffix("\n")
