"""results.duckdb: a disposable copy of the tables, swapped in whole so that no reader blocks a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from jc_pipeline.core.atomic import replacing
from jc_pipeline.core.errors import InputError
from jc_pipeline.study.schemas import TABLES
from jc_pipeline.study.schemas.table import ColumnType

SQL_TYPES: dict[ColumnType, str] = {
    "text": "VARCHAR",
    "texts": "VARCHAR[]",
    "int": "BIGINT",
    "float": "DOUBLE",
    "bool": "BOOLEAN",
    "time": "TIMESTAMP",
}
_WRITING: dict[str, Any] = {"memory_limit": "512MB", "storage_compatibility_version": "v1.0.0"}  # for older clients


def publish(tables: Path, database: Path) -> None:
    try:
        _publish(tables, database)
    except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
        raise OSError(str(error)) from None


def _publish(tables: Path, database: Path) -> None:
    with replacing(database) as draft:
        draft.unlink()  # DuckDB refuses an empty file
        with duckdb.connect(draft, config=_WRITING) as connection:
            connection.execute("SET enable_progress_bar = false")
            connection.begin()  # or else each table would wait for the disk twice
            for table in TABLES.values():
                if not table.published:
                    continue
                columns = ", ".join(f'"{name}" {SQL_TYPES[kind]}' for name, (kind, _about) in table.columns.items())
                connection.execute(f'CREATE TABLE "{table.name}" ({columns})')
                if files := sorted(map(str, (tables / table.name).glob("*.parquet"))):
                    connection.execute(
                        f'INSERT INTO "{table.name}" BY NAME '
                        "FROM read_parquet(?, union_by_name = true, hive_partitioning = false)",
                        [files],
                    )
            connection.commit()
        # A log left by someone who wrote to the old copy would keep the new one from opening.
        database.with_name(f"{database.name}.wal").unlink(missing_ok=True)


@contextmanager
def queried(database: Path, query: str) -> Iterator[duckdb.DuckDBPyRelation | None]:
    """A query's result, or None for a statement that has none."""
    way_out = f"{database} is only a copy: if it is damaged, delete it and ask again."
    try:
        connection = duckdb.connect(database, read_only=True, config={"autoinstall_known_extensions": False})
    except duckdb.Error as error:
        raise InputError(f"{error}\n{way_out}") from None
    try:
        with connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection.sql(query)
    except duckdb.Error as error:
        raise InputError(f"{error}\n{way_out}" if isinstance(error, duckdb.IOException) else str(error)) from None
