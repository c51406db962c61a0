"""Whether a recommendation still describes what would be exported."""

from typing import Any

import polars as pl

from jc_pipeline.choices.choice import Choice
from jc_pipeline.choices.splitting import split
from jc_pipeline.models.student.model import Student
from jc_pipeline.models.student.onnx import ModelUnavailable
from jc_pipeline.questions import Question, state_to_columns
from jc_pipeline.runs.answer_store import TEST_PARTS
from jc_pipeline.runs.testing import asked_column
from jc_pipeline.runs.whole_call import asked_digest
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.settings.models import ModelSettings
from jc_pipeline.traces.payloads import logged_calls

_PROMPTS_CHECKED = 50


def why_stale(
    study: Study, swap: dict[str, Any], model: ModelSettings, question: Question, reviewed: dict[str, Choice]
) -> str | None:
    choice_id = swap["choice_id"]
    choice = reviewed.get(choice_id)
    if model.api == "student" and _student_version(study, model) != swap["model_version"]:
        return "its student has been refitted, forgotten or damaged"
    if choice and not set(choice.never_route) <= set(swap["never_route"] or ()):
        return "its never_route has changed"

    if choice and swap["whole_call"]:
        asked = pl.lit(asked_digest([other for other in reviewed.values() if other.site == choice.site], model))
    else:
        asked = asked_column(model, {choice_id: question})
    cases = study.tables.scan(CASES).filter(choice_id=choice_id)
    answers = study.tables.scan(ANSWERS, TEST_PARTS).filter(
        choice_id=choice_id, model=swap["model"], model_version=swap["model_version"]
    )
    both = cases.select("case_id", now=asked).join(answers.select("case_id", "asked"), on="case_id")
    if both.select((pl.col("now") != pl.col("asked")).any()).collect(engine="streaming").item():
        return f"its question, its cases or the settings of {swap['model']} have changed"
    if choice and not _reads_as_before(study, choice, cases):
        return "its prompts are now read differently"
    return None


def _student_version(study: Study, model: ModelSettings) -> str | None:
    try:
        return Student.load(study.root / model.path).version if model.path else None
    except ModelUnavailable:
        return None


def _reads_as_before(study: Study, choice: Choice, cases: pl.LazyFrame) -> bool:
    """An import can change a site's template, and the router must see the states that were judged."""
    sample = cases.select("step_id", "state").drop_nulls().head(_PROMPTS_CHECKED).collect()
    states = dict(sample.rows())
    return all(
        state_to_columns(split(choice.template, call.request))[0] == states[call.step_id]
        for call in logged_calls(study, list(states))
    )
