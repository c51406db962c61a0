"""Removing tasks from what runs have stored."""

from collections.abc import Collection

import polars as pl

from jc_pipeline.harness.attempt_journal import forget_attempts
from jc_pipeline.policy.verify import discard_policy_copy
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.runs import ATTACHED_SCORES, ATTACHED_TRUTHS, RUN_STEPS, RUNS


def forget_runs(study: Study, task_ids: Collection[str]) -> None:
    """A harness runs a forgotten task again unless it is also taken out of the tasks file."""
    forget_attempts(study, task_ids)
    discard_policy_copy(study)
    kept = pl.col("task_id").is_in(list(task_ids)).fill_null(False).not_()
    for table, parts in (
        (RUNS, "*"),
        (RUN_STEPS, "*"),
        (ATTACHED_SCORES, "*"),
        (ATTACHED_TRUTHS, "*"),
        (CASES, "harness"),
    ):
        for path in study.tables.files(table, parts):
            study.tables.write(table, study.tables.read(table, path.stem).filter(kept), path.stem)
