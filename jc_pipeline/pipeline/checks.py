"""The rules that the tables must obey. Those that guard a verdict stop the run before the report."""

from typing import Any

import dagster as dg
import polars as pl

from jc_pipeline.choices.review.reviewed import approved_ids
from jc_pipeline.pipeline.import_assets import cases, steps
from jc_pipeline.pipeline.metadata import preview
from jc_pipeline.pipeline.resources import StudyFolder
from jc_pipeline.pipeline.result_assets import statistics
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.student import SPLITS
from jc_pipeline.study.schemas.traces import PROBLEMS, STEPS
from jc_pipeline.study.schemas.verdicts import VERDICTS


def _none_of(
    offenders: pl.LazyFrame, severity: dg.AssetCheckSeverity = dg.AssetCheckSeverity.ERROR
) -> dg.AssetCheckResult:
    rows = offenders.collect()
    metadata: dict[str, Any] = {"rows": rows.height, "examples": preview(rows.head(5))} if rows.height else {}
    return dg.AssetCheckResult(passed=rows.is_empty(), severity=severity, metadata=metadata)


def _repeated(rows: pl.LazyFrame, column: str) -> pl.LazyFrame:
    return rows.select(column).filter(pl.col(column).is_duplicated())


@dg.asset_check(asset=steps, blocking=True)
def step_ids_are_unique(folder: StudyFolder) -> dg.AssetCheckResult:
    """Overlapping exports do not double a step."""
    with folder.working() as study:
        return _none_of(_repeated(study.tables.scan(STEPS), "step_id"))


@dg.asset_check(asset=steps)
def nothing_was_skipped(folder: StudyFolder) -> dg.AssetCheckResult:
    """Warns when the problems table has rows."""
    with folder.working() as study:
        return _none_of(study.tables.scan(PROBLEMS), dg.AssetCheckSeverity.WARN)


@dg.asset_check(asset=cases, blocking=True)
def cases_are_approved(folder: StudyFolder) -> dg.AssetCheckResult:
    """Each case taken from traces belongs to a choice that choices.yaml approves."""
    with folder.working() as study:
        present = study.tables.scan(CASES, "traces*").select("choice_id").unique()
        return _none_of(present.filter(~pl.col("choice_id").is_in(list(approved_ids(study)))))


@dg.asset_check(asset=cases, blocking=True)
def case_ids_are_unique(folder: StudyFolder) -> dg.AssetCheckResult:
    """No case counts twice."""
    with folder.working() as study:
        return _none_of(_repeated(study.tables.scan(CASES), "case_id"))


@dg.asset_check(asset=statistics, blocking=True)
def no_case_both_fits_and_certifies(folder: StudyFolder) -> dg.AssetCheckResult:
    """A student has answered no case of a task that it was fitted on."""
    with folder.working() as study:
        names = [name for name, settings in study.settings.tested.items() if settings.fitted]
        answered = study.tables.scan(ANSWERS).filter(pl.col("model").is_in(names))
        fitted = study.tables.scan(SPLITS).filter(side="fit")
        judged = study.tables.scan(CASES).select("case_id", "choice_id", "task_id").join(answered, "case_id", "semi")
        return _none_of(judged.join(fitted, ["choice_id", "task_id"], "semi"))


@dg.asset_check(asset=statistics, blocking=True)
def only_a_swap_claims_anything(folder: StudyFolder) -> dg.AssetCheckResult:
    """A verdict other than swap has no threshold, coverage or saving."""
    with folder.working() as study:
        claims = pl.any_horizontal(pl.col("threshold", "coverage", "saving_per_1000").is_not_null())
        return _none_of(study.tables.scan(VERDICTS).filter(claims, pl.col("verdict") != "swap"))
