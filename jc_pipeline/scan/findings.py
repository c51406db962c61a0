"""A scan's results in the study's tables."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import xxhash

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.digest import digest, file_stamp
from jc_pipeline.scan.entries import as_text
from jc_pipeline.scan.output.formats import json_text
from jc_pipeline.scan.results import Result
from jc_pipeline.scan.tally import Tally
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.scan import ENTRIES, FINDINGS, SCANS
from jc_pipeline.study.schemas.table import Table
from jc_pipeline.study.schemas.traces import PROBLEMS

if TYPE_CHECKING:
    import polars as pl

QUEUE_PAGE = "queue.html"

_HELD_BYTES = 2_000_000  # of entries' JSON, before their rows go to disk


def part_of(scan: str) -> str:
    """A file name that any scan's name is safe in, even where letter case does not count."""
    return f"scan-{re.sub(r'[^A-Za-z0-9_-]+', '_', scan)[:60]}-{digest(scan)[:8]}"


def _receipt(study: Study, scan: str) -> Path:
    return study.state / f"{part_of(scan)}.recorded"


def lags_behind(copy: Path, study: Study, scan: str) -> bool:
    """Whether a file that is made from the tables, such as results.duckdb, is older than this scan's findings."""
    return not copy.exists() or copy.stat().st_mtime_ns <= _receipt(study, scan).stat().st_mtime_ns


def holds_whole_scan(study: Study, scan: str) -> bool:
    return study.tables.read(SCANS, part_of(scan))["first_entries"].has_nulls()


class Recorder:
    """Holds results on disk until the scan ends, so that one which stops leaves the last findings in place."""

    def __init__(self, study: Study, scan: str, path: Path, spool: Path) -> None:
        self._study, self._scan, self._path, self._spool = study, scan, path, spool
        self._rows: dict[Table, list[Any]] = {FINDINGS: [], ENTRIES: [], PROBLEMS: []}
        self._held = 0
        self._pieces = 0
        self._content = xxhash.xxh3_128()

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
            self._rows[PROBLEMS].append((source, result.line, result.error))
        if self._held > _HELD_BYTES:
            self._spill(self._take())

    def _take(self) -> dict[Table, list[Any]]:
        taken, self._rows, self._held = self._rows, {table: [] for table in self._rows}, 0
        self._content.update(msgspec.msgpack.encode(list(taken.values())))
        return taken

    def _spill(self, taken: dict[Table, list[Any]]) -> None:
        from jc_pipeline.study.store import Store

        for table, rows in taken.items():
            Store(self._spool).write(table, _frame(table, rows), f"{self._pieces:09}")
        self._pieces += 1

    def commit(self, tally: Tally, **about: Any) -> None:
        """Findings that are as they were are not written again, which would take as long as a cached scan does."""
        part, receipt, last = part_of(self._scan), _receipt(self._study, self._scan), self._take()
        summary = {"scan": self._scan, "entries": tally.entries, "warnings": tally.warnings, "failed": tally.failed}

        def stamp() -> str:
            files = file_stamp((self._study.root / "tables").glob(f"*/{part}.parquet"))
            return digest(self._content.hexdigest(), about, files)

        with self._study.locked():
            if not receipt.exists() or receipt.read_text(encoding="utf-8") != stamp():
                self._write(part, last, summary | about)
                write_atomically(receipt, stamp())

    def _write(self, part: str, last: dict[Table, list[Any]], summary: dict[str, Any]) -> None:
        from jc_pipeline.study.store import Store, frame_of

        if self._pieces:
            self._spill(last)
        for table, rows in last.items():
            whole = Store(self._spool).scan(table) if self._pieces else _frame(table, rows)
            self._study.tables.write(table, whole, part)
        self._study.tables.write(SCANS, frame_of(SCANS, [summary]), part)


def _frame(table: Table, rows: list[Any]) -> "pl.DataFrame":
    import polars as pl

    from jc_pipeline.study.store import schema_of

    schema = schema_of(table)
    names = ["source", "line", "message"] if table is PROBLEMS else list(schema)
    columns = zip(*rows, strict=True) if rows else ([] for _name in names)
    return pl.DataFrame(
        [pl.Series(name, list(values), schema[name]) for name, values in zip(names, columns, strict=True)]
    )


@contextmanager
def recording(study: Study, scan: str, path: Path) -> Iterator[Recorder]:
    with tempfile.TemporaryDirectory(prefix="jcp-scan-") as spool:
        yield Recorder(study, scan, path, Path(spool))
