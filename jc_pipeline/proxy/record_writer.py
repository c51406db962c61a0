"""Writing records and chat calls. A disk that fails costs records, never the process."""

import threading
from contextlib import suppress
from pathlib import Path
from time import monotonic

from jc_pipeline.core.digest import file_stamp
from jc_pipeline.core.journal import Journal
from jc_pipeline.core.progress import note
from jc_pipeline.shadow.records import forgotten_file
from jc_pipeline.study.folder import Study

# An import rereads a file that has grown, so files are kept short.
_FILE_BYTES = 16 << 20
_REMIND_S = 60


class Notebook:
    def __init__(self, study: Study, folder: Path) -> None:
        self._study = study
        self._journal = Journal(folder)
        self._turn = threading.Lock()
        self._size = 0
        self._forgotten = ""
        self._remind_at = 0.0

    def write(self, lines: list[bytes]) -> bool:
        if not lines:
            return True
        content = b"\n".join(lines)
        with self._turn:
            try:
                with self._study.locked("records"):
                    self._start_file_if_due()
                    self._journal.append(content)
            except OSError as error:
                self._complain(error)
                return False
            self._size += len(content)
        return True

    def close(self) -> None:
        with self._turn:
            try:
                self._journal.close()
            except OSError as error:
                self._complain(error)

    def _start_file_if_due(self) -> None:
        # `jcp forget` replaces the files, and what is appended to the old one would vanish.
        forgotten = file_stamp([forgotten_file(self._study)])
        if self._size > _FILE_BYTES or forgotten != self._forgotten:
            self._size, self._forgotten = 0, forgotten
            self._journal.close()

    def _complain(self, error: OSError) -> None:
        if monotonic() >= self._remind_at:
            self._remind_at = monotonic() + _REMIND_S
            with suppress(OSError):  # stderr may be a file on the same full disk
                note(f"Cannot write to {self._journal.folder} ({error.strerror}). Records are lost; replies are not.")
