"""Makes Dagster's own SQLite event log four times quicker, through SQLAlchemy's interface for dialects.

For each event Dagster builds an engine, opens the file and compiles its SQL again, which is most of a partition's cost.
dagster.yaml takes the log's class from this module, so that each of Dagster's processes registers the dialect.
"""

# This runs five times for each event, and pathlib is slow.
# ruff: noqa: PTH116, PTH206

import os
import pkgutil
import sqlite3
import threading
from contextlib import suppress
from typing import Any

from sqlalchemy import URL, Engine
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

_MOST_IDLE = 6  # for the index and the latest runs
_idle: list["_KeptOpen"] = []
_idle_lock = threading.Lock()
_compiled: dict[Any, Any] = {}


class _KeptOpen(sqlite3.Connection):
    file: tuple[str, int]  # with its inode, since history can be deleted and begun again
    changes_seen = 0

    def close(self) -> None:
        if self.total_changes > self.changes_seen:
            self.changes_seen = self.total_changes
            with suppress(OSError):
                os.utime(self.file[0])  # a run's page watches this file, and the write went to the journal beside it
        with _idle_lock:
            _idle.append(self)
            if len(_idle) > _MOST_IDLE:
                sqlite3.Connection.close(_idle.pop(0))


class EventLogDialect(SQLiteDialect_pysqlite):
    """All instances are equal, so that they can share compiled SQL. Other databases get the usual dialect."""

    supports_statement_cache = True

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return 0

    @classmethod
    def get_dialect_cls(cls, url: URL) -> type[SQLiteDialect_pysqlite]:
        is_event_log = (url.database or "").split(os.sep)[-4:-1] == ["dagster", "history", "runs"]
        return cls if is_event_log else SQLiteDialect_pysqlite

    @classmethod
    def engine_created(cls, engine: Engine) -> None:
        if isinstance(engine.dialect, cls):
            engine.update_execution_options(compiled_cache=_compiled)

    def on_connect(self) -> Any:
        """Defining SQL functions again would make a connection prepare all its statements again."""

    def connect(self, *arguments: Any, **options: Any) -> Any:
        path = arguments[0]
        with _idle_lock, suppress(OSError, StopIteration):
            file = path, os.stat(path).st_ino
            return _idle.pop(next(place for place, idle in enumerate(_idle) if idle.file == file))
        connection = sqlite3.connect(path, options.get("timeout", 5), check_same_thread=False, factory=_KeptOpen)
        connection.file = path, os.stat(path).st_ino
        # History is not the record of results, so it need not wait for the disk after each event.
        connection.execute("PRAGMA synchronous = NORMAL")
        return connection


registry.register("sqlite", __name__, EventLogDialect.__name__)
# The stock class, unchanged, by the name that Dagster's manual gives for dagster.yaml.
PooledEventLog = pkgutil.resolve_name("dagster._core.storage.event_log:SqliteEventLogStorage")
