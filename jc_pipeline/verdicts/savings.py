"""What routing saves. A call is saved only when nothing else in its reply is needed."""

import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.runs import RUNS
from jc_pipeline.study.schemas.student import LEARNT_COPIES
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.verdicts.entrants import CANDIDATE
from jc_pipeline.verdicts.judged import Judged, among

_IS_SWAP = pl.col("verdict") == "swap"


def routed_rows(rows: pl.DataFrame, verdicts: pl.DataFrame, team: pl.Expr) -> pl.DataFrame:
    """The rows of the entrants that `verdicts` has one row for, with `routed` and `frees`.

    `frees` is the share of a main-model call that routing the case would save. The call's other choices must be
    routed too, by an entrant of the same `team`, unless the candidate wrote the whole reply.
    """
    policy = verdicts.select("entrant", "threshold", "cases_per_task", team=team)
    # Joining a single column leaves the others in place, uncopied.
    rows = rows.filter(pl.col("entrant").is_in(policy["entrant"].implode()))
    rows = rows.hstack(rows.select("entrant").join(policy, on="entrant", maintain_order="left").drop("entrant"))
    rows = rows.with_columns(
        withheld=among(verdicts, "never_route") | (pl.col("turn") > pl.col("cases_per_task")),
        choices=pl.max_horizontal("call_choices", "call_cases"),
    )
    rows = rows.with_columns(routed=(pl.col("usable") >= pl.col("threshold")).fill_null(False) & ~pl.col("withheld"))
    share = (~pl.col("needs_rest")).cast(pl.Float64) / pl.col("choices")
    if (rows["choices"] == 1).all():
        return rows.with_columns(frees=pl.when("whole_call").then(1.0).otherwise(share))
    rows = rows.with_columns(others=pl.col("routed").sum().over("team", "call") - pl.col("routed"))
    seen_whole = pl.len().over("team", "call") == pl.col("call_cases")
    rows = rows.with_columns(rest_routed=pl.when(seen_whole).then(pl.col("others") == pl.col("choices") - 1))
    # A student's choices are split separately, so a call can have one choice judged and another not.
    usual = pl.col("rest_routed").mean().over("entrant", "routed").fill_null(0)
    share *= pl.coalesce(pl.col("rest_routed").cast(pl.Float64), usual)
    return rows.with_columns(frees=pl.when("whole_call").then(1 / (pl.col("others") + 1)).otherwise(share))


def _filled(column: str) -> pl.Expr:
    """Unknown amounts are taken to be like the known ones. If none is known, neither is the result."""
    return pl.col(column).fill_null(pl.col(column).mean())


def _net(amount: str, candidates: str) -> pl.Expr:
    """Per case. The candidate is paid for every case, escalated or not."""
    return (pl.col("routed") * pl.col("frees") * _filled(amount)).mean() - pl.col(candidates).mean()


def with_savings(verdicts: pl.DataFrame, routed: pl.DataFrame) -> pl.DataFrame:
    swaps = routed.lazy().filter(pl.col("threshold").is_not_null())
    amounts = swaps.group_by("entrant").agg(
        calls_saved=(pl.col("routed") * pl.col("frees")).mean(),
        saving_per_1000=_net("call_cost_usd", "cost_usd") * 1000,
        seconds_per_1000=_net("call_ms", "latency_ms"),
        estimated=(pl.col("call_cost_usd").is_null() | pl.col("call_estimated")).any(),
    )
    priced = verdicts.join(amounts.collect(), on="entrant", how="left", maintain_order="left")
    return priced.with_columns(estimated=pl.when(pl.col("saving_per_1000").is_not_null()).then("estimated"))


def with_curve_savings(curves: pl.DataFrame, routed: pl.DataFrame) -> pl.DataFrame:
    """A threshold routes the `routed` most confident cases, so its saving is a running total."""
    priced = routed.select("entrant", "usable", "withheld", "frees", "call_cost_usd", "cost_usd").with_columns(
        gain=(pl.col("frees") * _filled("call_cost_usd") / pl.len()).over("entrant"),
        price=pl.col("cost_usd").mean().over("entrant"),
    )
    totals = (
        priced.filter(pl.col("usable").is_not_null() & ~pl.col("withheld"))
        .select("entrant", "usable", "gain", "price")
        .sort("entrant", "usable", descending=[False, True])
        .select(
            "entrant",
            routed=pl.int_range(1, pl.len() + 1).over("entrant"),
            saving_per_1000=(pl.col("gain").cum_sum().over("entrant") - pl.col("price")) * 1000,
        )
    )
    return curves.join(totals, on=["entrant", "routed"], how="left", maintain_order="left")


def bills(study: Study, judged: Judged) -> pl.DataFrame:
    """What the main model takes today, for each origin. Only cases are known of traffic that has no trace."""
    origins = judged.entrants.select("choice_id", "origin").unique()
    cases = judged.cases.lazy().join(origins.lazy(), on="choice_id")
    steps = study.tables.scan(STEPS).select(
        "task_id",
        origin=pl.lit("traces"),
        calls=pl.col("kind") == "llm",
        usd=pl.when(kind="llm").then("cost_usd"),
        ms=pl.when(kind="llm").then("duration_ms"),
        billed=(pl.col("kind") == "llm") & (pl.col("error").is_null() | pl.col("cost_usd").is_not_null()),
    )
    runs = study.tables.scan(RUNS).filter(mode="harness", arm="baseline")
    runs = runs.select("task_id", origin=pl.lit("harness"), calls="main_calls", usd="cost_usd", ms="duration_ms")
    known = pl.concat([_bill(steps), _bill(runs.with_columns(billed=True))]).collect()
    calls = cases.join(known.lazy(), on="origin", how="anti").filter(pl.col("case") == pl.col("call"))
    calls = calls.select("task_id", "origin", calls=True, usd="call_cost_usd", ms="call_ms", billed=True)
    return pl.concat([known, _bill(calls).collect()]).join(origins, on="origin", how="semi").sort("origin")


def _bill(calls: pl.LazyFrame) -> pl.LazyFrame:
    per_1000 = 1000 / pl.col("task_id").n_unique()
    return calls.group_by("origin").agg(
        origin_tasks=pl.col("task_id").n_unique(),
        bill_per_1000_tasks=pl.col("usd").mean() * pl.col("billed").sum() * per_1000,
        main_calls_per_1000_tasks=pl.col("calls").sum() * per_1000,
        main_seconds_per_1000_tasks=pl.col("ms").mean() * pl.col("billed").sum() * per_1000 / 1000,
        bill_estimated=(pl.col("billed") & pl.col("usd").is_null()).any(),
    )


def per_task(study: Study, recommended: pl.DataFrame, today: pl.DataFrame) -> pl.DataFrame:
    """Each recommendation's saving, spread over all the tasks of its origin."""
    # The judged cases say nothing of the common inputs that a student learnt from, and it may not route those.
    copies = study.tables.read(LEARNT_COPIES).join(recommended.select(*CANDIDATE, "threshold"), on=CANDIDATE)
    unrouted = (pl.col("confidence") < pl.col("threshold")).fill_null(True).sum()
    passed_on = copies.group_by(CANDIDATE).agg(passed_on=unrouted)
    recommended = recommended.join(passed_on, on=CANDIDATE, how="left", maintain_order="left")
    cases_per_task = (pl.col("choice_cases") - pl.col("passed_on").fill_null(0)) / pl.col("origin_tasks")
    usd = pl.col("saving_per_1000") * cases_per_task
    return recommended.join(today, on="origin", how="left", maintain_order="left").with_columns(
        usd_per_1000_tasks=usd,
        seconds_per_1000_tasks=pl.col("seconds_per_1000") * cases_per_task,
        calls_per_1000_tasks=pl.col("calls_saved") * cases_per_task * 1000,
        share_of_bill=pl.when(pl.col("bill_per_1000_tasks") > 0).then(usd / pl.col("bill_per_1000_tasks")),
        usd_per_month=usd * pl.lit(study.settings.monthly_tasks, pl.Float64) / 1000,
    )


def totals(recommended: pl.DataFrame, today: pl.DataFrame, judged: Judged) -> pl.DataFrame:
    """All swaps of an origin together. One unknown amount makes the total unknown."""
    asked_in = judged.cases.group_by("choice_id").agg(choice_tasks=(pl.col("task") == pl.col("case")).sum())
    amounts = pl.col(
        "usd_per_1000_tasks", "seconds_per_1000_tasks", "calls_per_1000_tasks", "share_of_bill", "usd_per_month"
    )
    changes = pl.col("task_change", "task_change_high") * pl.col("choice_tasks") / pl.col("origin_tasks")
    swaps = (
        recommended.filter(_IS_SWAP)
        .join(asked_in, on="choice_id", maintain_order="left")
        .group_by("origin")
        .agg(
            pl.when(amounts.null_count() == 0).then(amounts.sum()),
            changes.sum().clip(0, 1),
            swaps=pl.len(),
            estimated=(pl.col("estimated") | pl.col("bill_estimated") & pl.col("share_of_bill").is_not_null()).any(),
        )
    )
    summed = today.join(swaps, on="origin", how="left", maintain_order="left")
    return summed.with_columns(pl.col("swaps").fill_null(0), tasks="origin_tasks")
