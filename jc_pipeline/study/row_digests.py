"""Digests of rows that can be stored. Polars' own hashes may change with its version."""

import polars as pl
from xxhash import xxh3_64_intdigest

_ROWS_AT_ONCE = 50_000


def row_digests(rows: pl.DataFrame) -> pl.Series:
    joined = pl.concat_str(pl.all().cast(pl.String).fill_null("\1"), separator="\0").cast(pl.Binary)
    slices = (part.select(joined).to_series().to_list() for part in rows.iter_slices(_ROWS_AT_ONCE))
    return pl.Series([xxh3_64_intdigest(row) >> 1 for part in slices for row in part], dtype=pl.Int64)
