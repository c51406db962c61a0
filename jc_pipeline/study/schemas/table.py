"""How a table is declared. The store, DuckDB, Dagster's metadata and the reference all read these."""

from dataclasses import dataclass
from typing import Literal

ColumnType = Literal["text", "texts", "int", "float", "bool", "time"]


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    about: str
    columns: dict[str, tuple[ColumnType, str]]
    published: bool = True  # copied into results.duckdb
