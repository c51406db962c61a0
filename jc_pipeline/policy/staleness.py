"""Whether a recommendation still describes what would be exported."""

from typing import Any

import polars as pl

from jc_pipeline.choices.sites.sample import before_decision
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.questions import Question, state_to_columns
from jc_pipeline.core.templates import split
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.student.fitted import saved_version
from jc_pipeline.study.current_cases import current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.traces.payloads import logged_calls
from jc_pipeline.trials.answer_store import TEST_PARTS
from jc_pipeline.trials.stamps import menu_stamps, reply_stamps
from jc_pipeline.trials.students.gate_store import stored_gate

_CASES_CHECKED = 50


def why_stale(
    study: Study, swap: dict[str, Any], model: ModelSettings, question: Question, reviewed: dict[str, Choice]
) -> str | None:
    choice_id = swap["choice_id"]
    choice = reviewed.get(choice_id)
    if model.fitted and not (model.path and saved_version(study.root / model.path) == swap["model_version"]):
        return "its student has been refitted, forgotten or damaged"
    if choice and not set(choice.never_route) <= set(swap["never_route"] or ()):
        return "its never_route has changed"
    if swap["gate"] and (cause := _why_gate_is_stale(study, swap, question, reviewed)):
        return cause

    if choice and swap["whole_call"]:
        stamps = pl.lit(reply_stamps(model, [other for other in reviewed.values() if other.site == choice.site]))
    else:
        stamps = menu_stamps(model, {choice_id: question})
    # A change of wording or settings touches every answer, so a few tell.
    answers = study.tables.scan(ANSWERS, TEST_PARTS).filter(
        choice_id=choice_id, model=swap["model"], model_version=swap["model_version"]
    )
    then = dict(answers.select("case_id", "asked").drop_nulls().head(_CASES_CHECKED).collect().rows())
    cases = current_cases(study).filter(pl.col("case_id").is_in(list(then)))
    cases_now = cases.select("case_id", "step_id", "state", stamps=stamps).collect(engine="streaming")
    if any(then[case_id] not in now for case_id, now in cases_now.select("case_id", "stamps").rows()):
        return f"its question, its cases or the settings of {swap['model']} have changed"
    if choice and not _reads_as_before(study, choice, cases_now):
        return "its prompts are now read differently"
    return None


def _why_gate_is_stale(
    study: Study, swap: dict[str, Any], question: Question, reviewed: dict[str, Choice]
) -> str | None:
    gate, student = stored_gate(study, swap) or (None, "")
    if not gate or saved_version(study.root / student) != gate.student:
        return "its gate has been refitted, forgotten or damaged"
    for step in gate.steps[1:]:
        if not (partner := study.settings.tested.get(step.model)):
            return f"{step.model} is in its chain, and is no longer a candidate"
        own = swap | {"model": step.model, "model_version": step.version, "gate": None}
        if cause := why_stale(study, own, partner, question, reviewed):
            return cause
    return None


def _reads_as_before(study: Study, choice: Choice, cases: pl.DataFrame) -> bool:
    """An import can change a site's template, and the router must see the states that were judged."""
    states = dict(cases.select("step_id", "state").drop_nulls().rows())
    for call in logged_calls(study, list(states)):
        request = before_decision(call.request, call.reply, choice.template.logged_late)
        if state_to_columns(split(choice.template, request))[0] != states[call.step_id]:
            return False
    return True
