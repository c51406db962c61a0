"""Walks all the traces' trees at once. A tree is a column with the row number of each row's parent."""

from collections.abc import Callable

import polars as pl

ROW = pl.int_range(pl.len(), dtype=pl.UInt32)
_MOST_DOUBLINGS = 20  # a million levels; this also ends a walk round a cycle


def text(value: str) -> pl.Expr:
    """A value for a column that has few."""
    return pl.lit(value, pl.Categorical)


def no_rows(length: int) -> pl.Series:
    return pl.repeat(None, length, dtype=pl.UInt32, eager=True)


def all_distinct(keys: pl.Series) -> bool:
    return keys.sort().n_unique() == len(keys)  # sorted, they are counted with no hash table


def first_rows(keys: pl.Series, among: pl.Series | None = None) -> pl.Series:
    """For each row, the first row that has the same key, and is among those marked."""
    rows = keys.to_frame("key").with_columns(row=ROW if among is None else pl.when(among).then(ROW))
    return rows["row"] if all_distinct(keys) else rows.select(pl.col("row").min().over("key")).to_series()


def change_columns(frame: pl.DataFrame, change: Callable[[pl.Series], pl.Series]) -> None:
    """In place and one at a time, so that there are never two copies of the table."""
    for place in range(frame.width):
        frame.replace_column(place, change(frame.to_series(place)))


def reorder(frame: pl.DataFrame, order: pl.Series) -> None:
    """Each column ends up in one piece, which makes later look-ups cheap."""
    change_columns(frame, pl.Series.rechunk if order.is_sorted() else lambda column: column.gather(order))


def parent_rows(steps: pl.DataFrame, within: list[str]) -> pl.Series:
    if steps["parent_id"].null_count() == len(steps):
        return no_rows(len(steps))
    rows = steps.select(key=pl.struct(*within, "span_id").hash(), parent=ROW)
    sought = steps.select(key=pl.when(pl.col("parent_id").is_not_null()).then(pl.struct(*within, "parent_id").hash()))
    joined = sought.join(rows, on="key", how="left", maintain_order="left")
    return joined.select(pl.when(pl.col("parent") != ROW).then("parent")).to_series()


def nearest(values: pl.Series, parents: pl.Series) -> pl.Series:
    """Each row's value, or else that of its closest ancestor that has one."""
    if values.null_count() == len(values):
        return values
    for _ in range(_MOST_DOUBLINGS):
        if parents.null_count() == len(parents):
            break
        values = values.zip_with(values.is_not_null(), values.gather(parents))
        parents = parents.gather(parents)
    return values


def depths(parents: pl.Series) -> pl.Series:
    depth = parents.is_not_null().cast(pl.Int64)
    for _ in range(_MOST_DOUBLINGS):
        if parents.null_count() == len(parents):
            break
        depth = depth + depth.gather(parents).fill_null(0)
        parents = parents.gather(parents)
    return depth
