"""What imported tasks would have taken with a candidate's answers in them, if all else had gone as logged."""

import polars as pl

from jc_pipeline.study.current_cases import current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, CHECKPOINTS
from jc_pipeline.study.schemas.runs import RUNS
from jc_pipeline.study.schemas.student import GATED_ANSWERS
from jc_pipeline.study.schemas.verdicts import RECOMMENDATIONS, ROUTES
from jc_pipeline.trials.logged_runs import MEASURES, measured_steps, total

RECOMMENDED_ARM = "recommended"

_ANSWER = ("case_id", "choice_id", "whole_call", "spares", "latency_ms", "cost_usd")


def replay_arms(study: Study) -> pl.DataFrame:
    """An arm for each candidate, which takes every choice that it can, and one for the recommended swaps alone."""
    tables = study.tables
    current = tables.scan(CHECKPOINTS).filter("current", pl.col("model").is_in(list(study.settings.tested)))
    answers = tables.scan(ANSWERS).join(current, on=["choice_id", "model", "model_version"], how="semi")
    everything = answers.select(
        *_ANSWER,
        "answer",
        "differs",
        arm="model",
        routed=pl.col("answer").is_not_null() & pl.col("held_back").is_null(),
    )
    swaps = tables.scan(RECOMMENDATIONS).filter(verdict="swap")
    routes = tables.scan(ROUTES).join(swaps, on=["choice_id", "model"], how="semi").select("case_id", "model", "routed")
    gated = swaps.drop_nulls("gate").select("choice_id", "model")
    used = [
        answers.join(gated, on=["choice_id", "model"], how="anti"),
        tables.scan(GATED_ANSWERS).join(gated, on=["choice_id", "model"], how="semi"),
    ]
    recommended = (
        pl.concat(used)
        .join(routes, on=["case_id", "model"])
        .select(*_ANSWER, "answer", "differs", pl.lit(RECOMMENDED_ARM).alias("arm"), "routed")
    )
    return replayed_runs(study, pl.concat([everything, recommended]))


def replayed_runs(study: Study, answers: pl.LazyFrame) -> pl.DataFrame:
    """Rows of RUNS from answers that also have `arm` and `routed`, for the tasks that an arm answered in full."""
    cases = current_cases(study, "traces").select(
        "case_id", "choice_id", "task_id", "step_id", "reference", "call_choices", "needs_rest", "call_passes_on_usd"
    )
    answered = cases.join(answers.drop("choice_id"), on="case_id").collect(engine="streaming").lazy()
    due = (
        cases.group_by("choice_id", "task_id")
        .len()
        .join(answered.select("arm", "choice_id").unique(), on="choice_id")
        .group_by("arm", "task_id")
        .agg(decisions=pl.col("len").sum())
    )
    differs = pl.coalesce("differs", pl.col("answer").ne_missing(pl.col("reference")))
    calls = (
        answered.with_columns(changed=pl.col("routed") & differs)
        .group_by("arm", "task_id", "step_id")
        .agg(
            pl.col("routed", "changed").sum(),
            pl.col("call_choices", "needs_rest", "whole_call", "spares", "call_passes_on_usd").max(),
            decisions=pl.len(),
            added_ms=pl.col("latency_ms").max(),
            added_usd=total(
                pl.when(pl.col("answer").is_null()).then(pl.col("cost_usd").fill_null(0)).otherwise("cost_usd")
            ),
        )
    )
    routed, whole = pl.col("routed"), pl.col("whole_call").fill_null(False)
    saved = (
        pl.when(whole)
        .then((routed > 0) & (pl.col("spares").fill_null(1) == 1))
        .otherwise((routed >= pl.col("call_choices")) & ~pl.col("needs_rest"))
        .fill_null(False)
    )
    tasks = (
        calls.join(measured_steps(study).select("step_id", *MEASURES), on="step_id")
        .with_columns(
            *(pl.when(saved).then(name).otherwise(0).alias(name) for name in MEASURES),
            pl.col("added_ms").fill_null(0),
            pl.col("added_usd") + saved * pl.col("call_passes_on_usd").fill_null(0),
            main_calls=saved,
        )
        .group_by("arm", "task_id")
        .agg(
            pl.col("decisions", "routed", "changed", "main_calls", "added_ms").sum(),
            *(total(pl.col(name)) for name in (*MEASURES, "added_usd")),
        )
        .join(due, on=["arm", "task_id", "decisions"], how="semi")
    )
    baseline = study.tables.scan(RUNS, "baseline").select("task_id", "main_calls", *MEASURES)
    return (
        tasks.join(baseline, on="task_id", suffix="_before")
        .with_columns(
            (pl.col(f"{name}_before") - pl.col(name)).clip(0).alias(name) for name in ("main_calls", *MEASURES)
        )
        .with_columns(
            pl.col("duration_ms") + pl.col("added_ms"),
            pl.col("cost_usd") + pl.col("added_usd"),
            compared="routed",
            mode=pl.lit("replay"),
        )
        .sort("arm", "task_id")
        .collect()
    )
