"""What the main model takes today, and what the recommended swaps would save of it, for each 1,000 runs of a task."""

from collections.abc import Mapping

import polars as pl

from jc_pipeline.router.live.trial import LIVE_SHARE
from jc_pipeline.study.current_cases import FAIR_STEP, IN_USE
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.runs import RUNS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.schemas.verdicts import RECOMMENDATIONS, SAVINGS
from jc_pipeline.verdicts.judged import Judged

_AMOUNTS = ("usd_per_1000_tasks", "seconds_per_1000_tasks", "calls_per_1000_tasks", "share_of_bill", "usd_per_month")
_TODAY = ("origin", "tasks", "bill_per_1000_tasks", "main_calls_per_1000_tasks", "main_seconds_per_1000_tasks")


def bills(study: Study, judged: Judged) -> pl.DataFrame:
    """A row for each origin. Only cases are known of traffic that has no trace."""
    origins = judged.entrants.select("choice_id", "origin").unique()
    is_call = pl.col("kind") == "llm"
    steps = study.tables.scan(STEPS).filter(FAIR_STEP)
    steps = steps.select(
        *("task_id", "site", "model"),
        run=pl.struct("task_id", "run_id").hash(),
        current=IN_USE,
        origin=pl.lit("traces"),
        calls=is_call,
        usd=pl.when(is_call).then("cost_usd"),
        ms=pl.when(is_call).then("duration_ms"),
        billed=is_call & (pl.col("error").is_null() | pl.col("cost_usd").is_not_null()),
    )
    whole = {"run": pl.col("task_id"), "model": pl.lit(""), "current": pl.lit(True), "billed": pl.lit(True)}
    runs = study.tables.scan(RUNS).filter(mode="harness", arm="baseline")
    runs = runs.select(
        "task_id", origin=pl.lit("harness"), site=0, calls="main_calls", usd="cost_usd", ms="duration_ms", **whole
    )
    known = pl.concat([_bill(steps), _bill(runs)]).collect()
    cases = judged.cases.lazy().join(origins.lazy(), on="choice_id").join(known.lazy(), on="origin", how="anti")
    calls = cases.filter(pl.col("case") == pl.col("call")).select(
        "task_id", "origin", site="choice_id", calls=True, usd="call_cost_usd", ms="call_ms", **whole
    )
    return pl.concat([known, _bill(calls).collect()]).join(origins, on="origin", how="semi").sort("origin")


def _bill(calls: pl.LazyFrame) -> pl.LazyFrame:
    """A call with no amount is taken to be like its own model's others, and one of an earlier version like today's."""
    kinds = calls.group_by("origin", "site", "model", "current").agg(
        pl.col("calls", "billed").sum(),
        pl.col("usd", "ms").mean(),
        unpriced=pl.col("billed").sum() > pl.col("usd").count(),
    )

    def total(name: str) -> pl.Expr:
        amount = pl.col(name)
        today = amount.filter("current").mean().over("origin", "site")
        return pl.when("current").then(amount.fill_null(amount.mean().over("origin", "model"))).otherwise(today)

    amounts = pl.col("usd", "ms").filter(pl.col("billed") > 0)
    totals = (
        kinds.with_columns((total(name) * pl.col("billed")).alias(name) for name in ("usd", "ms"))
        .group_by("origin")
        .agg(
            pl.col("calls").sum(),
            pl.when(amounts.null_count() == 0).then(amounts.sum()),
            bill_estimated=(pl.col("unpriced") | ~pl.col("current")).any(),
        )
    )
    counts = calls.group_by("origin").agg(tasks=pl.col("task_id").n_unique(), runs=pl.col("run").n_unique())
    return totals.join(counts, on="origin").select(
        *("origin", "tasks", "runs", "bill_estimated"),
        bill_per_1000_tasks=pl.col("usd") * 1000 / pl.col("runs"),
        main_calls_per_1000_tasks=pl.col("calls") * 1000 / pl.col("runs"),
        main_seconds_per_1000_tasks=pl.col("ms") / pl.col("runs"),
    )


def per_task(study: Study, recommended: pl.DataFrame, today: pl.DataFrame) -> pl.DataFrame:
    """Each recommendation's saving, spread over all the runs of its origin, once the policy is live."""
    cases_per_run = pl.col("choice_cases") / pl.col("runs") * LIVE_SHARE
    usd, bill = pl.col("saving_per_1000") * cases_per_run, pl.col("bill_per_1000_tasks")
    today = today.rename({"tasks": "origin_tasks"})
    return recommended.join(today, on="origin", how="left", maintain_order="left").with_columns(
        usd_per_1000_tasks=usd,
        seconds_per_1000_tasks=pl.col("seconds_per_1000") * cases_per_run,
        calls_per_1000_tasks=pl.col("calls_saved") * cases_per_run * 1000,
        share_of_bill=pl.when(bill > 0).then(usd / bill),
        usd_per_month=usd * pl.lit(study.settings.monthly_tasks, pl.Float64) / 1000,
        share_of_tasks=pl.col("choice_tasks") / pl.col("origin_tasks"),
        estimated=pl.col("estimated") | pl.col("bill_estimated") & (usd / bill).is_not_null(),
    )


def totals(recommended: pl.DataFrame, today: pl.DataFrame) -> pl.DataFrame:
    """All that is handed over, for each origin. One unknown amount makes the total unknown."""
    amounts = pl.col(_AMOUNTS)
    swaps = (
        recommended.filter(pl.col("calls_per_1000_tasks") > 0)
        .group_by("origin")
        .agg(
            pl.when(amounts.null_count() == 0).then(amounts.sum()),
            (pl.col("task_change", "task_change_high") * pl.col("share_of_tasks")).sum().clip(0, 1),
            pl.col("estimated").any(),
            swaps=pl.len(),
        )
    )
    summed = today.select(_TODAY).join(swaps, on="origin", how="left", maintain_order="left")
    return summed.with_columns(pl.col("swaps").fill_null(0))


def leave_out(study: Study, reasons: Mapping[str, str]) -> None:
    """Take the savings of the swaps that will not be exported, by choice id, out of the tables."""
    if reasons:
        recommended = study.tables.read(RECOMMENDATIONS)
        recommended = recommended.with_columns(left_out=pl.col("choice_id").replace_strict(reasons, default=None))
        recommended = recommended.with_columns(pl.when(pl.col("left_out").is_null()).then(pl.col(_AMOUNTS)))
        study.tables.write(SAVINGS, totals(recommended, study.tables.read(SAVINGS)))
        study.tables.write(RECOMMENDATIONS, recommended)
