"""A scan's results in the study's tables."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from jc_pipeline.scan.entries import as_text
from jc_pipeline.scan.outputs import json_text
from jc_pipeline.scan.results import Result
from jc_pipeline.study.digest import digest
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.scan import ENTRIES, FINDINGS, SCANS
from jc_pipeline.study.schemas.table import Table
from jc_pipeline.study.schemas.traces import PROBLEMS
from jc_pipeline.study.store import Store, frame_of, schema_of

_HELD_BYTES = 2_000_000  # of entries' JSON, before their rows go to disk


def part_of(scan: str) -> str:
    """A file name that any scan's name is safe in, even where letter case does not count."""
    return f"scan-{re.sub(r'[^A-Za-z0-9_-]+', '_', scan)[:60]}-{digest(scan)[:8]}"


class Recorder:
    """Holds results on disk until the scan ends, so that one which stops leaves the last findings in place."""

    def __init__(self, study: Study, scan: str, path: Path, spool: Store) -> None:
        self._study, self._scan, self._path, self._spool = study, scan, path, spool
        self._rows: dict[Table, list[Any]] = {FINDINGS: [], ENTRIES: [], PROBLEMS: []}
        self._held = 0
        self._pieces = 0

    def add(self, result: Result) -> None:
        scan, name = self._scan, result.id
        # Only the file's name is kept, since the study may hold the file and be moved with it.
        source = result.source and result.source.replace(str(self._path), self._path.name, 1)
        if result.fields:
            entry = json_text(result.entry)
            self._held += len(entry)
            self._rows[ENTRIES].append(
                (scan, name, source, entry, result.score, result.warning, result.request_hash, result.error)
            )
            self._rows[FINDINGS] += [
                (scan, name, f.path, as_text(f.value), f.label, f.score, f.warning, f.confidence, result.model, f.error)
                for f in result.fields
            ]
        else:
            self._held += 200
            self._rows[PROBLEMS].append({"source": source, "line": result.line, "message": result.error})
        if self._held > _HELD_BYTES:
            self._spill()

    def _frame(self, table: Table) -> pl.DataFrame:
        rows, self._rows[table] = self._rows[table], []
        if table is PROBLEMS or not rows:
            return frame_of(table, rows)
        return pl.DataFrame(rows, schema=schema_of(table), orient="row")

    def _spill(self) -> None:
        for table in self._rows:
            self._spool.write(table, self._frame(table), f"{self._pieces:09}")
        self._held = 0
        self._pieces += 1

    def commit(self, summary: dict[str, Any]) -> None:
        part = part_of(self._scan)
        if self._pieces:
            self._spill()
        with self._study.locked():
            for table in self._rows:
                self._study.tables.write(table, self._spool.scan(table) if self._pieces else self._frame(table), part)
            self._study.tables.write(SCANS, frame_of(SCANS, [{"scan": self._scan, **summary}]), part)


@contextmanager
def recording(study: Study, scan: str, path: Path) -> Iterator[Recorder]:
    with tempfile.TemporaryDirectory(prefix="jcp-scan-") as spool:
        yield Recorder(study, scan, path, Store(Path(spool)))
