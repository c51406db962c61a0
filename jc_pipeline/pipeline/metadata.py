"""What the UI shows of a table: its columns, its size and a few rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.table import Table

_PREVIEW_ROWS = 5
_PREVIEW_CHARACTERS = 80


def columns_of(table: Table) -> dict[str, Any]:
    columns = [dg.TableColumn(name, kind, about) for name, (kind, about) in table.columns.items()]
    return {"dagster/table_name": table.name, "dagster/column_schema": dg.TableSchema(columns)}


def contents_of(study: Study, table: Table) -> dict[str, Any]:
    rows = study.tables.scan(table).head(_PREVIEW_ROWS).collect()
    return {"dagster/row_count": study.tables.count(table), "preview": preview(rows)}


def preview(rows: pl.DataFrame) -> dg.MetadataValue[Any]:
    cut = [{name: _shortened(value) for name, value in row.items()} for row in rows.iter_rows(named=True)]
    return as_table(cut, rows.columns)


def _shortened(value: Any) -> str | None:
    if value is None:
        return None
    text = str(value)
    return text if len(text) <= _PREVIEW_CHARACTERS else f"{text[:_PREVIEW_CHARACTERS]}…"


def as_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> dg.MetadataValue[Any]:
    """A table value, which the UI shows as text. Markdown would let a trace load an image from anywhere."""
    schema = dg.TableSchema([dg.TableColumn(name) for name in columns])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows], schema=schema)
