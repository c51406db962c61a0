"""How a table is declared. The store, DuckDB, Dagster's metadata and the reference all read these."""

from dataclasses import dataclass
from typing import Any, Literal

ColumnType = Literal["text", "texts", "int", "float", "bool", "time"]
Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    about: str
    columns: dict[str, tuple[ColumnType, str]]
    published: bool = True  # copied into results.duckdb
    long_rows: bool = False  # stored in small row groups, since a group is held in memory whole
