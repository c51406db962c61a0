"""Copies of a task share its side, so a very common input can be missing from a student's test altogether."""

import polars as pl

from jc_pipeline.core.questions import Request, state_from_columns
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.student import LEARNT_COPIES, SPLITS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.store import frame_of
from jc_pipeline.trials.assignments import Assignment

_COMMON = 5  # copies. Rarer tasks are as well sampled by the split as any other
_MOST_INPUTS = 1000


def answer_learnt_copies(study: Study, student: Assignment, evaluator: Evaluator) -> None:
    """Record what the student says on its fitting side's commonest inputs, so that they can count against it."""
    ((choice_id, question),) = student.questions.items()
    fitting = study.tables.read(SPLITS).filter(choice_id=choice_id, side="fit")
    common = fitting.filter(pl.len().over("draw") >= _COMMON)["task_id"]
    rows: list[Row] = []
    if len(common):
        inputs = (
            study.tables.scan(CASES)
            .filter(pl.col("task_id").is_in(common.implode()), choice_id=choice_id)
            .drop_nulls(["state", "reference"])
            .group_by("state", "structured", "options")
            .agg("reference")
            .sort(-pl.col("reference").list.len().cast(pl.Int64), "state")
            .head(_MOST_INPUTS)
            .collect(engine="streaming")
        )
        responses = evaluator.evaluate_all(
            Request(state_from_columns(state, structured), {choice_id: question.offering(options)})
            for state, structured, options, _ in inputs.iter_rows()
        )
        for references, response in zip(inputs["reference"].to_list(), responses, strict=True):
            answer = response.answers[choice_id]
            confidence = None if answer.error or answer.held_back else answer.confidence
            row = {"choice_id": choice_id, "model": student.name, "answer": answer.answer, "confidence": confidence}
            rows += ({**row, "disagreed": reference != answer.answer} for reference in sorted(references))
    known = study.tables.read(LEARNT_COPIES)
    others = known.remove(choice_id=choice_id, model=student.name)
    if rows or others.height < known.height:
        study.tables.write(LEARNT_COPIES, pl.concat([others, frame_of(LEARNT_COPIES, rows)]))
