"""Walks all the traces' trees at once. A tree is a column with the row number of each row's parent."""

import polars as pl

_MOST_DOUBLINGS = 20  # a million levels; this also ends a walk round a cycle


def parent_rows(steps: pl.DataFrame, within: list[str]) -> pl.Series:
    if steps["parent_id"].null_count() == len(steps):
        return pl.repeat(None, len(steps), dtype=pl.UInt32, eager=True)
    rows = steps.select(*within, parent_id="span_id").with_row_index("parent")
    joined = steps.select(*within, "parent_id").join(rows, on=[*within, "parent_id"], how="left", maintain_order="left")
    return joined.select(pl.when(pl.col("parent") != pl.int_range(pl.len())).then("parent")).to_series()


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
