"""Each arm against the baseline, task by task."""

from dataclasses import replace
from typing import Any

import polars as pl

from jc_pipeline.harness.attempts import MAIN
from jc_pipeline.harness.comparing.arm_notes import Pairs, describe_arm, describe_baseline
from jc_pipeline.harness.verifying import drop_outdated_verification
from jc_pipeline.stats.paired import Comparison, compare_amounts, compare_scores
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.runs import ARM_CHOICES, ARMS, ATTACHED_SCORES, COMPARISONS, RUN_STEPS, RUNS
from jc_pipeline.study.store import conform, frame_of
from jc_pipeline.study.task_copies import merged_tasks
from jc_pipeline.trials.logged_runs import MEASURES
from jc_pipeline.trials.replay_arms import replay_arms

_AMOUNTS = ("duration_ms", "main_calls", *MEASURES[1:])


def compare_arms(study: Study) -> dict[str, int]:
    """Fill ARMS and COMPARISONS. It follows the verdicts, since the recommended swaps are an arm too."""
    drop_outdated_verification(study)
    _write_imported_arms(study)
    runs = study.tables.scan(RUNS).drop("output").collect()
    _write_arm_choices(study, runs.lazy().filter(mode="harness"))
    arms, comparisons = [], []
    for family in (
        runs.with_columns(imported=pl.col("mode") != "harness")
        .sort("imported", "arm", maintain_order=True)
        .partition_by("imported")
    ):
        baseline = family.filter(arm=BASELINE)
        if baseline.is_empty():
            continue
        arms.append(describe_baseline(study, baseline))
        for arm in family.filter(pl.col("arm") != BASELINE).partition_by("arm"):
            pairs = arm.join(baseline, on="task_id", suffix="_baseline", maintain_order="left")
            if pairs.is_empty():
                continue
            compared = _compare(study, pairs)
            arms.append(describe_arm(study, pairs, compared.get("score")))
            comparisons += [_row(study, pairs, metric, comparison) for metric, comparison in compared.items()]
    study.tables.write(ARMS, frame_of(ARMS, arms))
    study.tables.write(COMPARISONS, frame_of(COMPARISONS, comparisons))
    return {"arms": len(arms), "comparisons": len(comparisons)}


def _write_imported_arms(study: Study) -> None:
    attached = study.tables.read(ATTACHED_SCORES).with_columns(mode=pl.lit("attached"))
    logged = study.tables.scan(RUNS, "baseline").select("task_id", "arm").collect()
    attached = attached.filter((pl.col("arm") != BASELINE).any().over("task_id"))
    attached = attached.join(logged, on=["task_id", "arm"], how="anti").sort("arm", "task_id")
    if not attached.is_empty():
        copies = merged_tasks(study.tables.scan(CASES, "traces").with_columns(choice_id=pl.lit("")))
        first = pl.col("task_id").min().over("merged_id")
        copies = copies.select("task_id", same_as=pl.when(first != pl.col("task_id")).then(first))
        attached = attached.join(copies, on="task_id", how="left", maintain_order="left")
    taken = pl.col("arm").is_in(attached["arm"].unique().implode())
    replayed = replay_arms(study).with_columns(arm=pl.when(taken).then(pl.col("arm") + " (replay)").otherwise("arm"))
    study.tables.write(RUNS, pl.concat([conform(RUNS, replayed), conform(RUNS, attached)]), "arms")


def _write_arm_choices(study: Study, runs: pl.LazyFrame) -> None:
    baseline = runs.filter(arm=BASELINE).select("task_id", before="score")
    gains = runs.join(baseline, on="task_id").select("arm", "task_id", gain=pl.col("score") - pl.col("before"))
    routed, changed = pl.col("source") != MAIN, pl.col("changed")
    choices = (
        study.tables.scan(RUN_STEPS)
        .filter(pl.col("arm") != BASELINE, mode="harness", kind="decision")
        .group_by("arm", "choice_id", "task_id", site="name")
        .agg(
            decisions=pl.len(),
            routed=routed.sum(),
            compared=(routed & changed.is_not_null()).sum(),
            changed=(routed & changed).sum(),
        )
        .join(gains, on=["arm", "task_id"])
        .group_by("arm", "choice_id", "site")
        .agg(
            pl.col("decisions", "routed").sum(),
            agreement=(1 - changed.sum() / pl.col("compared").sum()).fill_nan(None),
            changed_tasks=(changed > 0).sum(),
            score_change=pl.col("gain").filter(changed > 0).mean(),
        )
    )
    study.tables.write(ARM_CHOICES, choices.sort("arm", "choice_id").collect())


def _compare(study: Study, pairs: Pairs) -> dict[str, Comparison]:
    # An outage of the main model says nothing about the task, and its 0 would flatter the arm.
    pairs = pairs.filter(pl.col("stopped_baseline").ne_missing("model error"))
    settings, compared = study.settings, {}
    groups = pairs.select(pl.coalesce("same_as", "task_id").rank("dense")).to_series().to_numpy()

    scored = pairs.filter(
        pl.any_horizontal(
            pl.col(f"score{side}").is_not_null() & pl.col(f"stopped{side}").is_null() for side in ("", "_baseline")
        )
    )
    if scored.height and pairs.drop_nulls(["score", "score_baseline"]).height:
        before, after = pairs["score_baseline"].to_numpy(), pairs["score"].to_numpy()
        score = compare_scores(before, after, settings.margin, settings.level, looks="many", groups=groups)
        # No arm can lose the margin to a baseline that scores less than it: such a test cannot fail.
        vacuous = (score.baseline or 0) <= settings.margin and (score.low or 0) <= 0
        compared["score"] = replace(score, verdict="not proven", more_tasks=None) if vacuous else score

    for metric in _AMOUNTS:
        own, baseline = pl.col(metric), pl.col(f"{metric}_baseline")
        # Stopping early is no saving.
        charged = pl.when(pl.col("stopped").is_not_null() & (own < baseline)).then(baseline).otherwise(own)
        before, after = pairs.select(baseline, charged.alias(metric)).cast(pl.Float64).to_numpy().T
        if (amount := compare_amounts(before, after, settings.level, groups=groups)).tasks:
            compared[metric] = amount
    return compared


def _row(study: Study, pairs: Pairs, metric: str, comparison: Comparison) -> dict[str, Any]:
    return {
        **vars(comparison),
        "arm": pairs["arm"][0],
        "mode": pairs["mode"][0],
        "metric": metric,
        "margin": study.settings.margin if metric == "score" else None,
        "higher": comparison.wins,
        "lower": comparison.losses,
    }
