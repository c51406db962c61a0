"""Dagster's SQLite event log, with its connections kept open."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

from dagster._core.storage.event_log import SqliteEventLogStorage
from sqlalchemy import Connection, Engine, create_engine, event

_OPEN_SHARDS = 4  # the index and the latest runs


class PooledEventLog(SqliteEventLogStorage):
    """The stock class builds an engine and recompiles its SQL for each event, which is most of a partition's cost."""

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "PooledEventLog":
        return cls(inst_data=inst_data, **config_value)

    @cached_property
    def _engine_of(self) -> Any:
        return lru_cache(_OPEN_SHARDS)(self._new_engine)

    def _new_engine(self, shard: str) -> Engine:
        with super()._connect(shard):
            pass  # creates the shard's tables
        engine = create_engine(self.conn_string_for_shard(shard), connect_args={"timeout": 30})
        # History is not the record of results, so it need not wait for the disk after each event.
        event.listen(engine, "connect", lambda connection, _record: connection.execute("PRAGMA synchronous = NORMAL"))
        return engine

    @contextmanager
    def _connect(self, shard: str) -> Iterator[Connection]:
        engine = self._engine_of(shard)
        with self._db_lock, engine.begin() as connection:
            yield connection
