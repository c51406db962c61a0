"""A whole reply that is held back can never be routed, so it is kept from making its task seem long."""

import polars as pl

from jc_pipeline.stats.promise import WORTHWHILE


def with_offers_counted(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `offered`, and makes `turn` the place among a run's offers, which is what `Rule.caps_offers` counts.

    An entrant with too few offers to be worth a swap keeps all its rows, so that its verdict can say so.
    """
    if not (rows["whole_call"] & rows["held_back"]).any():
        return rows.with_columns(offered=True)
    offered = ~(pl.col("whole_call") & pl.col("held_back"))
    counts = (pl.col("whole_call").all() & (offered.mean() >= WORTHWHILE)).over("entrant")
    place = offered.cum_sum().over("entrant", "task", "run", order_by="turn").clip(1)
    return rows.with_columns(offered=offered | ~counts, turn=pl.when(counts).then(place).otherwise("turn"))
