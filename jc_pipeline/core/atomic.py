"""Writes that a crash cannot leave half done, readable by their owner alone."""

import filecmp
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFT_SUFFIX = ".draft"


def private_folder(path: Path) -> Path:
    if not path.parent.exists():
        private_folder(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft that becomes `path` if the block succeeds. An identical file is left untouched."""
    handle, name = tempfile.mkstemp(DRAFT_SUFFIX, f".{path.name}.", private_folder(path.parent))
    os.close(handle)
    draft = Path(name)
    try:
        yield draft
        if not (path.exists() and filecmp.cmp(draft, path, shallow=False)):
            draft.chmod(0o600)
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
