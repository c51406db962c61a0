"""What a project is known to hold, how much of that was fetched, and where a listing had got to."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from jc_pipeline.core.atomic import private_folder
from jc_pipeline.core.errors import JcpError
from jc_pipeline.study.folder import Study

LOCK = "pull"  # held by whoever uses a ledger

_SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS entries (
    version TEXT UNIQUE, feed TEXT, reference TEXT, trace TEXT, span TEXT, start INTEGER, is_root INTEGER,
    task_draw REAL, session_draw REAL, trace_draw REAL, body BLOB, fetched INTEGER DEFAULT 0
);
CREATE INDEX IF NOT EXISTS by_trace ON entries (trace);
CREATE TABLE IF NOT EXISTS listings (name TEXT PRIMARY KEY, progress BLOB);
"""
# A trace that is partly in the study is completed. One with no root yet may still turn out to be of another task.
_CHOOSE = """
CREATE TEMP TABLE chosen AS
SELECT entries.rowid AS entry, feed, reference, trace, start FROM entries JOIN (
    SELECT trace, min(start) AS began FROM entries GROUP BY trace
    HAVING max(fetched) OR (
        began >= :since AND began < :until
        AND coalesce(min(task_draw), CASE WHEN :by_session THEN min(session_draw) END, min(trace_draw)) < :sample
        AND (:sample = 1 OR max(is_root) OR max(start) < :settled)
    )
) USING (trace) WHERE NOT fetched ORDER BY began, trace, entry
"""


class Entry(NamedTuple):
    """One state of one record. A draw is a number from 0 to 1 that an id always gives."""

    version: str
    feed: str
    reference: str
    trace: str
    span: str
    start: int | None
    is_root: bool
    task_draw: float | None
    session_draw: float | None
    trace_draw: float
    body: bytes | None


class Wanted(NamedTuple):
    entry: int
    reference: str
    trace: str
    start: int | None


class Progress(msgspec.Struct):
    """Times are those at which a listing began."""

    listed_at: int = 0
    whole_at: int = 0
    newest: str | None = None  # the version of the record that came first in the last listing
    began_at: int = 0  # this and the rest are of a listing that is under way
    is_whole: bool = False
    periods: list[tuple[int, int]] = []
    cursor: str | None = None
    stop_at: str | None = None


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def progress(self, listing: str) -> Progress:
        row = self._database.execute("SELECT progress FROM listings WHERE name = ?", [listing]).fetchone()
        return msgspec.json.decode(row[0], type=Progress) if row else Progress()

    def add(self, entries: list[Entry], listing: str, progress: Progress) -> None:
        with self._database as database:
            database.executemany(f"INSERT OR IGNORE INTO entries VALUES ({'?, ' * len(Entry._fields)}0)", entries)
            database.execute("REPLACE INTO listings VALUES (?, ?)", [listing, msgspec.json.encode(progress)])

    def choose(self, *, since: int, until: int, sample: float, by_session: bool, settled: int) -> int:
        """Settle what `wanted` gives. Returns the number of traces."""
        terms = {"since": since, "until": until, "sample": sample, "by_session": by_session, "settled": settled}
        self._database.execute("DROP TABLE IF EXISTS chosen")
        self._database.execute(_CHOOSE, terms)
        return int(self._database.execute("SELECT count(DISTINCT trace) FROM chosen").fetchone()[0])

    def wanted(self, feed: str, references: int) -> Iterator[list[Wanted]]:
        """Oldest trace first, in lots that have so many different references."""
        lot, named = list[Wanted](), set[str]()
        query = "SELECT entry, reference, trace, start FROM chosen WHERE feed = ? ORDER BY rowid"
        for row in map(Wanted._make, self._database.execute(query, [feed])):
            if len(named) == references and row.reference not in named:
                yield lot
                lot, named = [], set()
            lot.append(row)
            named.add(row.reference)
        if lot:
            yield lot

    def fetched_spans(self, feed: str, since: int, or_of: Collection[str]) -> dict[str, str]:
        """The trace of each span that began since then, or is of one of those traces."""
        query = "SELECT span, trace, start FROM entries WHERE feed = ? AND fetched ORDER BY trace"
        rows = self._database.execute(query, [feed])
        return {span: trace for span, trace, start in rows if (start or 0) >= since or trace in or_of}

    def body(self, wanted: Wanted) -> bytes | None:
        query = "SELECT body FROM entries WHERE rowid = ?"
        body: bytes | None = self._database.execute(query, [wanted.entry]).fetchone()[0]
        return body

    def close_lot(self, lot: list[Wanted], delivered: Collection[str]) -> None:
        """A trace that the service did not give is gone or unfinished. If it is listed again, it is asked for again."""
        with self._database as database:
            for row in lot:
                change = (
                    "UPDATE entries SET fetched = 1, body = NULL" if row.trace in delivered else "DELETE FROM entries"
                )
                database.execute(f"{change} WHERE rowid = ?", [row.entry])

    def drop_bodies(self, feed: str) -> None:
        with self._database as database:
            database.execute("UPDATE entries SET body = NULL WHERE feed = ? AND body IS NOT NULL", [feed])

    def forget(self, traces: Collection[str]) -> None:
        with self._database as database:
            database.executemany("DELETE FROM entries WHERE trace = ?", [(trace,) for trace in traces])


def _folder(study: Study) -> Path:
    return study.root / "tables" / "pulls"


@contextmanager
def opened(study: Study, name: str) -> Iterator[Ledger]:
    path = private_folder(_folder(study)) / f"{name}.sqlite"
    path.touch(0o600)
    try:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(_SCHEMA)
            yield Ledger(database)
    except sqlite3.DatabaseError as error:
        advice = "Free some space, or delete the file: the next pull then starts over, and no trace is lost."
        raise JcpError(f"{path} cannot be used ({error}). {advice}") from None


def forget_listed(study: Study, traces: Collection[str]) -> None:
    for path in _folder(study).glob("*.sqlite"):
        with opened(study, path.stem) as ledger:
            ledger.forget(traces)
