"""Where a candidate fails. Each function gives rows keyed by entrant."""

import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ORDER_CHECKS
from jc_pipeline.verdicts.entrants import VERSION
from jc_pipeline.verdicts.judged import Judged, pair
from jc_pipeline.verdicts.rates import Groups

_DISAGREED = pl.col("disagreed")
_GAP = pl.col("confidence") - (~_DISAGREED).cast(pl.Float64)
_BIN = (pl.col("confidence") * 10).floor().clip(0, 9).cast(pl.Int64).alias("bin")


def performance(study: Study, judged: Judged) -> pl.DataFrame:
    rows = judged.rows
    counts = rows.group_by("entrant").agg(
        pl.col("failed", "held_back", "shortened").sum(),
        tasks=pl.col("unit").n_unique(),
        brier=(_GAP**2).mean(),
        latency_p50_ms=pl.col("latency_ms").median(),
        latency_p95_ms=pl.col("latency_ms").quantile(0.95),
        cost_per_1000=pl.col("cost_usd").mean() * 1000,
    )
    ece = calibration_error(rows, ["entrant"])
    agreement = Groups(rows, ["entrant"]).rates(~_DISAGREED, study.settings.level).drop("rate")
    table = judged.entrants.select("entrant")
    for part in (agreement, counts, ece, commonest(rows), _order_flips(study, judged)):
        table = table.join(part, on="entrant", how="left", maintain_order="left")
    return table.with_columns(pl.col("cases", "tasks", "failed", "held_back", "shortened").fill_null(0))


def commonest(rows: pl.DataFrame) -> pl.DataFrame:
    return (
        rows.group_by("entrant", "reference")
        .len()
        .with_columns(commonest_agreement=pl.col("len") / pl.col("len").sum().over("entrant"))
        .drop_nulls()
        .sort("len", "reference", descending=[True, False])
        .unique("entrant", keep="first")
        .select("entrant", "commonest_agreement", commonest="reference")
    )


def _order_flips(study: Study, judged: Judged) -> pl.DataFrame:
    checks = study.tables.read(ORDER_CHECKS).drop_nulls("answer")
    checks = checks.join(judged.entrants.select(*VERSION, "entrant"), on=VERSION, nulls_equal=True)
    return (
        judged.rows.select("entrant", "case_id", "answer")
        .join(checks, on=["entrant", "case_id"], suffix="_reversed")
        .drop_nulls("answer")
        .group_by("entrant")
        .agg(order_checked=pl.len(), order_flips=(pl.col("answer") != pl.col("answer_reversed")).mean())
    )


def confusion(routed: pl.DataFrame) -> pl.DataFrame:
    cell = ["entrant", "reference", "answer"]
    return routed.group_by(cell).agg(pl.col("routed").sum(), cases=pl.len()).sort(cell)


def breakdowns(routed: pl.DataFrame, level: float) -> pl.DataFrame:
    began = pl.col("started_at").min().over("task")
    rows = routed.select("entrant", "unit", "disagreed", "routed", "reference", "answer", "slice", began=began)
    late = pl.col("began") > pl.col("began").quantile(0.5, "lower").over("entrant")
    rows = rows.with_columns(late=late).with_columns(
        period=pl.when(pl.col("late").any().over("entrant")).then(
            pl.when("late").then(pl.lit("late")).when(~pl.col("late")).then(pl.lit("early"))
        )
    )
    tables = []
    for kind in ("reference", "answer", "slice", "period"):
        part = rows.select("entrant", "unit", "disagreed", "routed", value=kind).drop_nulls("value")
        groups = Groups(part, ["entrant", "value"])
        handed_over = groups.rates(_DISAGREED, level, weight=pl.col("routed").cast(pl.Float64)).select(
            routed="cases", routed_disagreement="rate", routed_low="low", routed_high="high"
        )
        overall = groups.rates(_DISAGREED, level).rename({"rate": "disagreement"})
        tables.append(overall.hstack(handed_over).with_columns(pl.col("value").cast(pl.String), kind=pl.lit(kind)))
    return pl.concat(tables)


def calibration(routed: pl.DataFrame, level: float) -> pl.DataFrame:
    rows = routed.select("entrant", "unit", "disagreed", "confidence", _BIN).drop_nulls()
    keys = ["entrant", "bin"]
    means = rows.group_by(keys).agg(pl.col("confidence").mean().round(11))
    agreement = Groups(rows, keys).rates(~_DISAGREED, level).rename({"rate": "agreement"})
    return agreement.join(means, keys, maintain_order="left")


def calibration_error(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """`ece` for each group: the mean gap between confidence and agreement, over ten bins."""
    gaps = rows.select(*keys, _BIN, gap=_GAP).drop_nulls("gap")
    bins = gaps.group_by(*keys, "bin").agg(pl.col("gap").sum().abs(), pl.len()).sort("bin")
    return bins.group_by(keys).agg(ece=pl.col("gap").sum() / pl.col("len").sum())


def with_task_changes(verdicts: pl.DataFrame, routed: pl.DataFrame, level: float) -> pl.DataFrame:
    """The chance that a task meets at least one changed answer."""
    changed = routed.select(pair("task").filter(pl.col("routed") & _DISAGREED)).to_series()
    tasks = routed.select("entrant", "task", "unit").filter(routed["opens_task"] & routed["threshold"].is_not_null())
    changes = Groups(tasks, ["entrant"]).rates(pair("task").is_in(changed.implode()), level)
    changes = changes.select("entrant", task_change="rate", task_change_high="high")
    return verdicts.join(changes, on="entrant", how="left", maintain_order="left")
