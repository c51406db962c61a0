"""Copies of a task share its side, so a very common input can be missing from a student's test altogether."""

import polars as pl

from jc_pipeline.core.questions import Request, state_from_columns
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.study.answer_rows import answer_columns
from jc_pipeline.study.current_cases import current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.student import LEARNT_COPIES, SPLITS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.store import frame_of
from jc_pipeline.study.task_copies import BARE_STATE, COMMON
from jc_pipeline.trials.assignments import Assignment

_MOST_INPUTS = 1000


def choices_with_copies(study: Study) -> set[str]:
    """Those for which `answer_learnt_copies` has something to record or to remove."""
    fitting = study.tables.read(SPLITS).filter(side="fit")
    common = fitting.filter(pl.len().over("choice_id", "draw") >= COMMON)
    return {*common["choice_id"].unique(), *study.tables.read(LEARNT_COPIES)["choice_id"].unique()}


def answer_learnt_copies(study: Study, student: Assignment, evaluator: Evaluator) -> None:
    """Record what the student says on its fitting side's commonest inputs, so that they can count against it."""
    ((choice_id, question),) = student.questions.items()
    common = common_tasks(study, choice_id)
    rows: list[Row] = []
    if len(common):
        inputs = (
            current_cases(study)
            .filter(pl.col("task_id").is_in(common.implode()), pl.col("state").is_not_null(), choice_id=choice_id)
            .group_by(BARE_STATE.alias("bare"), "structured", "options")
            .agg("case_id", pl.col("state").min())
            .sort(-pl.col("case_id").list.len().cast(pl.Int64), "state")
            .head(_MOST_INPUTS)
            .collect(engine="streaming")
        )
        responses = evaluator.evaluate_all(
            Request(state_from_columns(state, structured), {choice_id: question.offering(options)})
            for state, structured, options in inputs.select("state", "structured", "options").iter_rows()
        )
        for case_ids, response in zip(inputs["case_id"].to_list(), responses, strict=True):
            row = {"choice_id": choice_id, "model": student.name, "model_version": response.version}
            row |= answer_columns(response.answers[choice_id], response.usage) | {
                "probabilities": None,
                "latency_ms": None,
            }
            rows += (row | {"case_id": case_id} for case_id in sorted(case_ids))
    keep_learnt_copies(study, choice_id, student.name, rows)


def common_tasks(study: Study, choice_id: str) -> pl.Series:
    fitting = study.tables.read(SPLITS).filter(choice_id=choice_id, side="fit")
    return fitting.filter(pl.len().over("draw") >= COMMON)["task_id"]


def keep_learnt_copies(study: Study, choice_id: str, name: str, rows: list[Row]) -> None:
    known = study.tables.read(LEARNT_COPIES)
    others = known.remove(choice_id=choice_id, model=name)
    if rows or others.height < known.height:
        study.tables.write(LEARNT_COPIES, pl.concat([others, frame_of(LEARNT_COPIES, rows)]))
