"""Compares each trial's arms, and stops a policy whose tasks did worse."""

from collections.abc import Iterator
from dataclasses import asdict

import msgspec
import polars as pl

from jc_pipeline.core.progress import note
from jc_pipeline.live.ledgers import read_ledgers, tasks_of
from jc_pipeline.router.live.trial import USUAL_HOLDOUT, Trial, TrialFolder
from jc_pipeline.stats.arms import compare_arm_amounts, compare_arm_scores
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.live import LIVE_COMPARISONS, LIVE_REASONS, LIVE_TASKS, LIVE_TRIALS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.store import frame_of
from jc_pipeline.study.trial_folders import trial_folders

# What a metric was promised as, and how that becomes a difference for one task. No routed task is held out.
_PROMISES = {
    "main_calls": ("calls_per_1000_tasks", -0.001),
    "cost_usd": ("usd_per_1000_tasks", -0.001),
    "duration_ms": ("seconds_per_1000_tasks", -1),
}


def measure_trials(study: Study) -> None:
    folders = trial_folders(study)
    if not (folders or study.tables.files(LIVE_TRIALS)):
        return
    entries = read_ledgers(study)
    tasks, calls = tasks_of(study, entries), entries.drop_nulls("trial")
    reasons = calls.group_by("trial", "site", "reason").agg(
        calls=pl.len(), first_at=pl.col("at").min(), last_at=pl.col("at").max()
    )
    rows, comparisons = [], []
    for trial in {trial.id: trial for folder in folders for trial in folder.notes(Trial)}.values():
        own, times = tasks.filter(trial=trial.id), reasons.filter(trial=trial.id)
        if own.is_empty():
            continue
        comparisons += (compared := list(_compared(study, trial, own)))
        verdict = next((row["verdict"] for row in compared if row["metric"] == "score"), None)
        if verdict == "worse" or any(folder.is_stopped(trial.policy) for folder in folders):
            verdict = "worse"
            _stop(trial, folders)
        rows.append(
            {
                "trial": trial.id,
                "policy": trial.policy,
                "choices": list(trial.budgets),
                "budgets": msgspec.json.encode(trial.budgets).decode(),
                "holdout": trial.holdout,
                "first_at": times["first_at"].min(),
                "last_at": times["last_at"].max(),
                "routed_tasks": (~own["held_out"]).sum(),
                "held_out_tasks": own["held_out"].sum(),
                **{name: own[name].sum() for name in ("main_calls", "spared_calls")},
                "estimated": own["estimated"].any(),
                "verdict": verdict,
            }
        )
    study.tables.write(LIVE_TASKS, tasks)
    study.tables.write(LIVE_REASONS, reasons.sort("first_at", "site", "reason"))
    study.tables.write(LIVE_COMPARISONS, frame_of(LIVE_COMPARISONS, comparisons))
    study.tables.write(LIVE_TRIALS, frame_of(LIVE_TRIALS, rows).sort("first_at"))


def _compared(study: Study, trial: Trial, tasks: pl.DataFrame) -> Iterator[Row]:
    settings, arms = study.settings, [tasks.filter(held_out=held_out) for held_out in (True, False)]
    for metric, (promised_as, scale) in _PROMISES.items():
        # Leaving out the tasks that met an unpriced model would favour the arm that meets it less.
        if not tasks[metric].has_nulls():
            held_out, routed = (arm[metric].cast(pl.Float64).to_numpy() for arm in arms)
            promised = getattr(trial.promise, promised_as, None)
            names = {
                "trial": trial.id,
                "metric": metric,
                "promised": promised and promised * scale / (1 - USUAL_HOLDOUT),
            }
            yield asdict(compare_arm_amounts(held_out, routed, settings.level)) | names
    if tasks["score"].count():
        held_out, routed = (arm["score"].drop_nulls().to_numpy() for arm in arms)
        scores = compare_arm_scores(held_out, routed, settings.margin, settings.level)
        yield asdict(scores) | {"trial": trial.id, "metric": "score"}


def _stop(trial: Trial, folders: list[TrialFolder]) -> None:
    for folder in folders:
        try:
            folder.stop(trial.policy)
        except OSError as error:
            note(f"Routed tasks did worse, but {folder.path} cannot be told ({error.strerror}). Run `jcp export`.")
