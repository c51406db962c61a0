"""Asking a sample of cases again with the options reversed, to see whether their order sways a candidate."""

from collections.abc import Collection

import polars as pl

from jc_pipeline.core.questions import Request, state_from_columns
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ORDER_CHECKS
from jc_pipeline.study.store import frame_of
from jc_pipeline.trials.assignments import assignments, in_random_order

_CASES_PER_CHOICE = 200


def check_option_order(study: Study, names: Collection[str] | None = None) -> dict[str, int]:
    """Levels and yes or no have a fixed order, and a student has no use for it, so only models' menus are checked."""
    rows = []
    for assignment in assignments(study, names, students=False):
        with Evaluator.of(study, assignment.name, assignment.settings) as evaluator:
            for choice_id, question in assignment.questions.items():
                if question.type != "choice":
                    continue
                own = assignment.cases.filter(pl.col("state").is_not_null(), choice_id=choice_id)
                sample = in_random_order(own.select("case_id").collect().to_series())[:_CASES_PER_CHOICE]
                cases = own.filter(pl.col("case_id").is_in(sample)).collect().to_dicts()
                requests = (
                    Request(
                        state_from_columns(case["state"], case["structured"]),
                        {choice_id: question.offering(list(case["options"] or question.options)[::-1])},
                    )
                    for case in cases
                )
                for case, response in zip(cases, evaluator.evaluate_all(requests), strict=True):
                    answer = response.answers[choice_id].answer
                    rows.append({**case, "model": assignment.name, "model_version": response.version, "answer": answer})
    study.tables.upsert(ORDER_CHECKS, frame_of(ORDER_CHECKS, rows), ["case_id", "model"])
    return {"order_checks": len(rows)}
