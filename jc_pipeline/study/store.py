"""A study's Parquet tables: tables/<table>/<part>.parquet, each part replaced whole or not at all."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from jc_pipeline.core.atomic import replacing
from jc_pipeline.core.digest import file_stamp
from jc_pipeline.study.schemas.table import ColumnType, Table

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)

_LONG_ROWS = 2048
_TYPES: dict[ColumnType, pl.DataType] = {
    "text": pl.String(),
    "texts": pl.List(pl.String()),
    "int": pl.Int64(),
    "float": pl.Float64(),
    "bool": pl.Boolean(),
    "time": pl.Datetime("us"),  # UTC, kept without a zone so that every client shows the same time
}


def schema_of(table: Table) -> pl.Schema:
    return pl.Schema({name: _TYPES[kind] for name, (kind, _about) in table.columns.items()})


def frame_of(table: Table, rows: Iterable[Mapping[str, Any]] = ()) -> pl.DataFrame:
    """Rows as a frame of the table's schema. A key that a row lacks is null."""
    return pl.DataFrame(list(rows), schema=schema_of(table))


def conform(table: Table, frame: Frame) -> Frame:
    """The table's columns in order: missing ones null, others dropped."""
    present = frame.collect_schema()
    schema = schema_of(table)
    missing = [pl.lit(None, kind).alias(name) for name, kind in schema.items() if name not in present]
    return frame.with_columns(missing).select(pl.col(name).cast(kind) for name, kind in schema.items())


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, table: Table, part: str) -> Path:
        return self.folder / table.name / f"{part}.parquet"

    def files(self, table: Table, part: str = "*") -> list[Path]:
        """The parts whose names match a glob pattern."""
        return sorted((self.folder / table.name).glob(f"{part}.parquet"))

    def scan(self, table: Table, part: str = "*") -> pl.LazyFrame:
        """A column added since a part was written reads as null."""
        files = self.files(table, part)
        if not files:
            return frame_of(table).lazy()
        return pl.scan_parquet(
            files, schema=schema_of(table), glob=False, missing_columns="insert", extra_columns="ignore"
        )

    def read(self, table: Table, part: str = "*") -> pl.DataFrame:
        return self.scan(table, part).collect()

    def count(self, table: Table) -> int:
        return int(self.scan(table).select(pl.len()).collect().item())

    def write(self, table: Table, frame: pl.DataFrame | pl.LazyFrame, part: str = "all") -> None:
        group = _LONG_ROWS if table.long_rows else None
        with replacing(self.path(table, part)) as draft:
            try:
                conform(table, frame.lazy()).sink_parquet(draft, compression_level=1, row_group_size=group)
            except pl.exceptions.ComputeError:
                # Polars has no class for a failed write. If the disk is the cause, this raises its OSError.
                with draft.open("ab") as file:
                    file.write(bytes(2**20))
                raise

    def upsert(self, table: Table, frame: pl.DataFrame, keys: Sequence[str], part: str = "all") -> None:
        """Add rows to a part, in place of any with the same keys. The caller holds the study's lock."""
        new = conform(table, frame)
        kept = self.read(table, part).join(new, on=list(keys), how="anti", nulls_equal=True)
        self.write(table, pl.concat([kept, new]).sort(keys), part)

    def remove(self, table: Table, part: str = "*") -> None:
        for path in self.files(table, part):
            path.unlink()

    def stamp(self, *tables: Table) -> str:
        return "".join(file_stamp(self.files(table)) for table in tables)
