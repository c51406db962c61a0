"""Choices of one call are proven one by one, but a router spares the call only when all of them pass."""

import polars as pl

_CLAIMS = ("threshold", "coverage", "disagreement")


def over_budget_together(verdicts: pl.DataFrame, routes: pl.DataFrame) -> list[int]:
    """The swaps that break their budget in the calls where every swap is routed: those may hold all their errors."""
    swaps = routes.lazy().filter(pl.col("threshold").is_not_null(), pl.col("call_cases") > 1)
    jointly = swaps.select("entrant", "call", "routed", "disagreed").filter(pl.col("routed").all().over("call"))
    observed = jointly.group_by("entrant").agg(together=pl.col("disagreed").mean()).collect()
    broken = (
        verdicts.filter(budget_of="routed").join(observed, on="entrant").filter(pl.col("together") > pl.col("budget"))
    )
    return broken["entrant"].to_list()


def withdrawn(verdicts: pl.DataFrame, entrants: list[int]) -> pl.DataFrame:
    stands = ~pl.col("entrant").is_in(entrants)
    return verdicts.with_columns(
        pl.when(stands).then(pl.col(_CLAIMS)),
        verdict=pl.when(stands).then("verdict").otherwise(pl.lit("not proven")),
        reason=pl.when(stands).then("reason").otherwise(pl.lit("routed_together")),
    )
