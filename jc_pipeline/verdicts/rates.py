"""Shares with intervals, for groups of rows."""

from collections.abc import Sequence

import polars as pl

from jc_pipeline.stats.rates import Moments, rate_interval


def rates(
    rows: pl.DataFrame, keys: Sequence[str], hit: pl.Expr, level: float, weight: str | None = None
) -> pl.DataFrame:
    """For each group: cases, and the rate of `hit` with its low and high. Rows of one `unit` are one task."""
    worth = pl.col(weight) if weight else pl.lit(1.0)
    hits, trials = pl.col("hits"), pl.col("trials")
    sums = (
        rows.lazy()
        .select(*keys, "unit", hits=hit.cast(pl.Float64) * worth, trials=worth)
        .group_by(*keys, "unit")
        .agg(hits.sum(), trials.sum(), cases=pl.len())
        .group_by(keys)
        .agg(
            hits.sum(),
            trials.sum(),
            hits_squared=(hits * hits).sum(),
            cross=(hits * trials).sum(),
            trials_squared=(trials * trials).sum(),
            cases=pl.col("cases").sum(),
        )
        .sort(keys)
        .collect()
    )
    moments = Moments(**{name: sums[name].to_numpy() for name in Moments.__dataclass_fields__})
    low, high = rate_interval(moments, (1 - level) / 2)
    return sums.select(*keys, "cases", rate=hits / trials, low=pl.Series(low), high=pl.Series(high))
