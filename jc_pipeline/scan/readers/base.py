"""What the built-in readers share."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from jc_pipeline.errors import InputError
from jc_pipeline.scan.entries import Chunk, identify


@dataclass
class Reader:
    """A parser with options. Subclasses yield the entries; this applies `id_column` and `fields` to them."""

    id_column: str | None = None
    fields: list[str] | None = None

    def __call__(self, path: Path) -> Iterator[Chunk]:
        for chunk in self.entries(Path(path)):
            if self.fields is not None:
                chunk.fields = self.fields
            yield chunk if self.id_column is None else self.identified(chunk, self.id_column)

    def identified(self, chunk: Chunk, column: str) -> Chunk:
        return identify(chunk, column)

    def entries(self, path: Path) -> Iterator[Chunk]:
        raise NotImplementedError


@dataclass
class TextReader(Reader):
    encoding: str = "utf-8-sig"

    @contextmanager
    def opened(self, path: Path) -> Iterator[TextIO]:
        try:
            with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding=self.encoding) as text:
                yield text
        except UnicodeError:
            cause = f"not {self.encoding.removesuffix('-sig')} text. Name its encoding: --format-option encoding=NAME."
            raise InputError.at(path, None, cause) from None
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InputError.at(path, None, "not a whole gzip file. Compress or download it again.") from None

    def lines(self, path: Path) -> Iterator[tuple[int, str]]:
        with self.opened(path) as text:
            for number, line in enumerate(text, 1):
                yield number, line.removesuffix("\n")
