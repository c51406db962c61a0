"""Finding export files, and opening what is compressed or archived inside them."""

import gzip
import io
import os
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from backports import zstd

from jc_pipeline.core.errors import InputError
from jc_pipeline.traces.reading import limits

STDIN = Path("-")
HEAD_BYTES = 2**16
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError)


def export_files(paths: Sequence[Path]) -> list[Path]:
    """Each file named, and every visible file under each folder, once. Studies inside a folder are passed over."""
    found: dict[Path, Path] = {}
    for path in paths:
        if path != STDIN and not path.exists():
            raise InputError(f"{path} does not exist.")
        for file in _walk(path) if path.is_dir() else [path]:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        here = Path(parent)
        folders[:] = sorted(
            name for name in folders if _is_visible(name) and not (here / name / "tables/FORMAT").exists()
        )
        yield from (here / name for name in sorted(names) if _is_visible(name) and (here / name).is_file())


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


class Budget:
    """Counts the bytes of one file before and after decompression."""

    def __init__(self) -> None:
        self.stored = self.expanded = 0

    def expand(self, size: int) -> None:
        self.expanded += size
        if self.expanded > max(limits.FREE_EXPANSION_BYTES, limits.MAX_EXPANSION * self.stored):
            raise limits.Refused(limits.TOO_COMPRESSED)


class _Metered(io.RawIOBase):
    """Fills each read, so that a peek sees a whole head even from a pipe or a decompressor."""

    def __init__(self, stream: Any, budget: Budget, *, stored: bool) -> None:
        self._stream, self._budget, self._stored = stream, budget, stored
        self._damage: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view, filled = memoryview(buffer)[: 2**22], 0
        try:
            while not self._damage and filled < len(view) and (size := self._stream.readinto1(view[filled:])):
                filled += size
        except DAMAGE as error:
            self._damage = error  # raised once what came before it has been used
        if self._damage and not filled:
            raise self._damage
        if self._stored:
            self._budget.stored += filled
        else:
            self._budget.expand(filled)
        return filled


def contents(path: Path, name: str, budget: Budget) -> Iterator[tuple[str, io.BufferedReader]]:
    """The name and stream of a file, or of each file inside it."""
    with open(sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN) as file:
        yield from _unwrap(_Metered(file, budget, stored=True), name, budget, 0)


def _unwrap(raw: _Metered, name: str, budget: Budget, depth: int) -> Iterator[tuple[str, io.BufferedReader]]:
    if depth > limits.MAX_ARCHIVE_DEPTH:
        raise limits.Refused(f"archives are nested over {limits.MAX_ARCHIVE_DEPTH} deep. Unpack it first.")
    stream: io.BufferedReader = io.BufferedReader(raw, HEAD_BYTES)
    head = stream.peek(HEAD_BYTES)
    inside: Iterator[tuple[str, Any]]
    if head.startswith(b"\x1f\x8b"):
        inside = iter([(name, gzip.GzipFile(fileobj=stream))])
    elif head.startswith(ZSTD_MAGIC):
        inside = iter([(name, zstd.ZstdFile(stream))])
    elif head.startswith(b"PK\x03\x04"):
        inside = _zip_members(stream, name)
    elif head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:156]:
        inside = _tar_members(stream, name)
    else:
        yield name, stream
        return
    for member, opened in inside:
        yield from _unwrap(_Metered(opened, budget, stored=False), member, budget, depth + 1)


def _zip_members(stream: IO[bytes], name: str) -> Iterator[tuple[str, Any]]:
    with seekable(stream) as copy, zipfile.ZipFile(copy) as archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            if not member.is_dir() and _is_wanted(member.filename):
                try:
                    opened = archive.open(member)
                except RuntimeError as error:
                    raise limits.Refused("it is encrypted or compressed in an unusual way. Unpack it first.") from error
                yield f"{name}/{member.filename}", opened


def _tar_members(stream: IO[bytes], name: str) -> Iterator[tuple[str, Any]]:
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            if member.isfile() and _is_wanted(member.name):
                yield f"{name}/{member.name}", archive.extractfile(member)


def _is_wanted(member: str) -> bool:
    return all(map(_is_visible, PurePosixPath(member).parts))


@contextmanager
def seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """Zip and Parquet are read from their ends."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy, 2**20)
        copy.seek(0)
        yield copy
