"""A study's tasks, whichever way they came in."""

import polars as pl

from jc_pipeline.choices.review.reviewed import approved_ids
from jc_pipeline.harness.tasks import harness_task_ids
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.schemas.verdicts import VERDICTS
from jc_pipeline.trials.assignments import in_random_order


def all_tasks(study: Study) -> set[str]:
    tables = (study.tables.scan(table).select("task_id") for table in (STEPS, CASES))
    return {*pl.concat(tables).drop_nulls().unique().collect().to_series(), *harness_task_ids(study)}


def sampled_tasks(study: Study, size: int) -> set[str]:
    """A random sample of the tasks that have something to test."""
    with_cases = study.tables.scan(CASES).select("task_id").unique().collect().to_series()
    return set(in_random_order({*with_cases, *harness_task_ids(study)})[:size])


def has_work(study: Study) -> bool:
    """Cases and verdicts count with nothing approved: they need no approval, or must go as it was withdrawn."""
    return bool(approved_ids(study) or study.settings.harness or any(map(study.tables.count, (CASES, VERDICTS))))
