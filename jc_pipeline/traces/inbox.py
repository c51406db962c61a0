"""Where pulled and received traces wait, safe on disk, until an import moves them into the tables.

Nothing stays here after that, so a study holds each trace once, and only what an import keeps of it.
"""

import os
import shutil
import sys
import time
import uuid
from pathlib import Path

from jc_pipeline.core.atomic import DRAFT_SUFFIX, replacing, write_atomically
from jc_pipeline.core.digest import file_stamp
from jc_pipeline.study.folder import Study


def _folder(study: Study) -> Path:
    return study.root / "inbox"


def _mark(study: Study) -> Path:
    return _folder(study) / ".latest"


def deliver(study: Study, sender: str, content: bytes, suffix: str) -> None:
    """What one sender delivers must still be readable when it is run together."""
    path = _folder(study) / sender / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}{suffix}"
    write_atomically(path, content)
    _keep_names(path.parent)
    _mark(study).touch(0o600)


def _keep_names(folder: Path) -> None:
    """A new file survives a power cut only once its folder is written too."""
    if sys.platform != "win32":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def inbox_stamp(study: Study) -> str:
    """Changes with each delivery, and not when the inbox is emptied."""
    return file_stamp([_mark(study)])


def waiting(study: Study) -> list[Path]:
    return sorted(_folder(study).glob("*/[0-9]*"))


def gathered(study: Study) -> list[Path]:
    """All that is waiting, made into one file for each sender. The caller holds the study's lock."""
    by_sender: dict[Path, list[Path]] = {}
    for path in waiting(study):
        by_sender.setdefault(path.parent, []).append(path)
    for folder, (*earlier, last) in by_sender.items():
        if earlier:
            with replacing(last) as draft, draft.open("wb") as whole:
                for path in (*earlier, last):
                    with path.open("rb") as piece:
                        shutil.copyfileobj(piece, whole)
            _keep_names(folder)
            for path in earlier:
                path.unlink()
    return [paths[-1] for paths in by_sender.values()]


def discard_drafts(study: Study) -> None:
    """A killed writer leaves one. A live one whose draft goes reports a failure, and is sent the data again."""
    for draft in _folder(study).glob(f"*/.*{DRAFT_SUFFIX}"):
        draft.unlink(missing_ok=True)
