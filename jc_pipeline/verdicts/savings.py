"""What a verdict routes, and what that saves for each case."""

import polars as pl

from jc_pipeline.verdicts.judged import among

_WEIGHT = pl.col("weight")


def routed_rows(rows: pl.DataFrame, verdicts: pl.DataFrame) -> pl.DataFrame:
    """Of the rows from `as_calls`, those of the entrants that `verdicts` has one row for, with `routed`."""
    policy = verdicts.select("entrant", "threshold", "cases_per_task")
    # Joining a single column leaves the others in place, uncopied.
    rows = rows.filter(pl.col("entrant").is_in(policy["entrant"].implode()))
    rows = rows.hstack(rows.select("entrant").join(policy, on="entrant", maintain_order="left").drop("entrant"))
    withheld = among(verdicts, "never_route") | (pl.col("turn") > pl.col("cases_per_task")) | ~pl.col("asked")
    rows = rows.with_columns(withheld=withheld)
    return rows.with_columns(routed=(pl.col("usable") >= pl.col("threshold")).fill_null(False) & ~pl.col("withheld"))


def _mean(values: pl.Expr) -> pl.Expr:
    """Over the traffic that the rows stand for, where the value is known."""
    return ((values * _WEIGHT).sum() / _WEIGHT.filter(values.is_not_null()).sum()).fill_nan(None)


def _filled(column: str) -> pl.Expr:
    """A choice's calls are one model's, so an unknown amount is taken to be like the known ones."""
    return pl.col(column).fill_null(pl.col(column).mean())


def _net(amount: str, candidates: pl.Expr) -> pl.Expr:
    """Per case. The candidate is paid for every case, escalated or not."""
    return _mean(pl.col("routed") * pl.col("frees") * _filled(amount)) - candidates.mean()


def with_savings(verdicts: pl.DataFrame, routed: pl.DataFrame) -> pl.DataFrame:
    swaps = routed.lazy().filter(pl.col("threshold").is_not_null())
    amounts = swaps.group_by("entrant").agg(
        coverage=_mean(pl.col("routed")).round(12),
        calls_saved=_mean(pl.col("routed") * pl.col("frees")),
        saving_per_1000=_net("call_cost_usd", pl.col("cost_usd")) * 1000,
        seconds_per_1000=_net("call_ms", pl.col("latency_ms") / pl.col("call_cases")),  # a call's choices share a wait
        estimated=(pl.col("call_cost_usd").is_null() | pl.col("call_estimated")).any(),
    )
    priced = verdicts.join(amounts.collect(), on="entrant", how="left", maintain_order="left")
    return priced.with_columns(estimated=pl.when(pl.col("saving_per_1000").is_not_null()).then("estimated"))


def with_curve_savings(curves: pl.DataFrame, routed: pl.DataFrame) -> pl.DataFrame:
    """A threshold routes the most confident cases, so what it takes and saves are running totals."""
    share = _WEIGHT / _WEIGHT.sum()
    priced = routed.select(
        *("entrant", "usable", "withheld", "learnt"),
        share=share.over("entrant"),
        gain=(pl.col("frees") * _filled("call_cost_usd") * share).over("entrant"),
        price=pl.col("cost_usd").mean().over("entrant"),
    )
    totals = (
        priced.filter(pl.col("usable").is_not_null() & ~pl.col("withheld"))
        .sort("entrant", "usable", descending=[False, True])
        .select(
            "entrant",
            doubt=-pl.col("usable"),
            routed=(~pl.col("learnt")).cum_sum().over("entrant"),
            coverage=pl.col("share").cum_sum().over("entrant").round(12),
            saving_per_1000=(pl.col("gain").cum_sum().over("entrant") - pl.col("price")) * 1000,
        )
    )
    points = curves.with_columns(doubt=-pl.col("threshold")).sort("entrant", "doubt")
    return points.join_asof(totals, on="doubt", by="entrant", check_sortedness=False).drop_nulls("routed")
