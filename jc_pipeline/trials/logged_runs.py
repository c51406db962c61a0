"""What each imported task took, as the baseline arm."""

import polars as pl

from jc_pipeline.study.current_cases import FAIR_STEP
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.runs import ATTACHED_SCORES, RUN_STEPS, RUNS
from jc_pipeline.study.schemas.traces import SCORES, STEPS

MEASURES = ("duration_ms", "input_tokens", "output_tokens", "cost_usd")


def total(values: pl.Expr) -> pl.Expr:
    """A sum that is unknown if any of its terms is."""
    return pl.when(values.null_count() == 0).then(values.sum())


def measured_steps(study: Study) -> pl.LazyFrame:
    """The logged steps, with a live baseline's measurements in place of the log's where it resent them."""
    steps = study.tables.scan(STEPS).filter(FAIR_STEP).with_columns(logged_ms="duration_ms")
    if not study.tables.files(RUN_STEPS, "replay"):
        return steps.with_columns(resent=False)
    live = study.tables.scan(RUN_STEPS, "replay").filter(pl.col("error").is_null())
    resent = pl.col("resent").fill_null(False)
    return steps.join(
        live.select("step_id", *MEASURES, resent=True), on="step_id", how="left", suffix="_live"
    ).with_columns(resent, *(pl.when(resent).then(f"{name}_live").otherwise(name).alias(name) for name in MEASURES))


def write_logged_runs(study: Study) -> None:
    study.tables.write(RUNS, logged_runs(study).collect(engine="streaming"), BASELINE)


def logged_runs(study: Study) -> pl.LazyFrame:
    """A task's traces are added up: the turns of a conversation, or its repeats."""
    called = pl.col("kind") == "llm"
    # A failed call with no usage was not billed, so it does not make the task's total unknown.
    unbilled = ~called | (pl.col("error").is_not_null() & pl.col("input_tokens").is_null())
    started = pl.col("started_at").dt.epoch("us") / 1000
    top = pl.col("parent_id").is_null()
    steps = measured_steps(study).with_columns(
        *(pl.when(unbilled).then(0).otherwise(name).alias(name) for name in MEASURES[1:]),
        called=called,
        started=started,
        ended=started + pl.col("logged_ms"),
        top_ms=pl.when(top).then("logged_ms").otherwise(0),
        top=top,
        top_error=pl.when(top).then("error"),
        slower_ms=pl.when("resent").then(pl.col("duration_ms") - pl.col("logged_ms")).otherwise(0),
        resent_ms=pl.when(top).then("duration_ms").otherwise(0),
    )
    traces = steps.group_by("task_id", "trace_id").agg(
        *(total(pl.col(name)) for name in (*MEASURES[1:], "top_ms", "slower_ms", "resent_ms")),
        pl.col("resent").any(),
        pl.col("top").any(),
        main_calls=pl.col("called").sum(),
        span_ms=pl.col("ended").max() - pl.col("started").min(),
        longest_ms=pl.col("logged_ms").max(),
        error=pl.col("top_error").min(),
    )
    # Top-level steps can overlap, or have idle time between them: the lesser measure counts neither.
    span_ms = pl.when(pl.col("span_ms") > pl.col("longest_ms")).then("span_ms")
    logged_ms = pl.when("top").then(pl.min_horizontal("top_ms", span_ms)).otherwise("span_ms")
    duration = pl.coalesce((logged_ms + pl.col("slower_ms")).clip(0), pl.when("top").then("resent_ms"))
    return (
        traces.with_columns(duration_ms=duration)
        .group_by("task_id")
        .agg(
            *(total(pl.col(name)) for name in MEASURES),
            pl.col("main_calls").sum(),
            pl.col("error").min(),
            pl.col("resent").any(),
        )
        .join(_task_scores(study), on="task_id", how="left")
        .with_columns(arm=pl.lit(BASELINE), mode=pl.when("resent").then(pl.lit("replay")).otherwise(pl.lit("logged")))
        .sort("task_id")
    )


def _task_scores(study: Study) -> pl.LazyFrame:
    """Attached scores, and else the commonest logged score that runs from 0 to 1."""
    logged = study.tables.scan(SCORES).filter(pl.col("value").is_not_nan(), pl.col("task_id").is_not_null())
    name = (
        logged.group_by("name")
        .agg(tasks=pl.col("task_id").n_unique(), fits=pl.col("value").is_between(0, 1).all())
        .filter("fits")
        .sort("tasks", "name", descending=[True, False])
        .head(1)
    )
    means = (
        logged.join(name, on="name", how="semi", nulls_equal=True).group_by("task_id").agg(score=pl.col("value").mean())
    )
    attached = study.tables.scan(ATTACHED_SCORES).filter(arm=BASELINE).select("task_id", "score")
    return pl.concat([attached, means]).unique("task_id", keep="first")
