"""An answer that was paid for still stands once the secrets are taken out of its request."""

from contextlib import ExitStack

import polars as pl

from jc_pipeline.core.secrets import question_without_secrets, without_secrets
from jc_pipeline.models.cache import REPLIES
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import CHAT_APIS
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, BASELINE
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.traces.screening import cleared_column
from jc_pipeline.trials.answer_store import TEST_PARTS
from jc_pipeline.trials.assignments import assignments
from jc_pipeline.trials.resending import sendable_calls
from jc_pipeline.trials.stamps import menu_stamps


def carry_answers_over(study: Study) -> None:
    """Call it while the study still holds them. No model is asked."""
    _restamp_answers(study)
    if study.is_writable and any(study.cache.glob(f"*/{REPLIES}")):
        _copy_replies(study)


def _restamp_answers(study: Study) -> None:
    renewed = []
    for each in assignments(study):
        questions = {name: question_without_secrets(question) for name, question in each.questions.items()}
        cases = each.cases.select("case_id", "choice_id", "state", "options").collect()
        cleared = cases.with_columns(cleared_column(cases["state"]))
        if questions != each.questions or not cleared.equals(cases):
            stamps = cases.select("case_id", model=pl.lit(each.name), asked=menu_stamps(each.settings, each.questions))
            now = cleared.select(now=menu_stamps(each.settings, questions).list.first())
            renewed.append(stamps.hstack(now).explode("asked"))
    for path in study.tables.files(ANSWERS, TEST_PARTS) if renewed else ():
        answers = study.tables.read(ANSWERS, path.stem)
        answers = answers.join(pl.concat(renewed), on=["case_id", "model", "asked"], how="left", maintain_order="left")
        study.tables.write(ANSWERS, answers.with_columns(asked=pl.coalesce("now", "asked")), path.stem)


def _copy_replies(study: Study) -> None:
    """A whole reply is read again from the cache whenever its choices are edited."""
    tested = study.settings.tested
    writers = {name: each.model_copy(update={"whole_call": True}) for name, each in tested.items()}
    writers |= {BASELINE: study.settings.baseline} if study.settings.baseline else {}
    writers = {name: each for name, each in writers.items() if each.api in CHAT_APIS}  # no user's code may run here
    step_ids = study.tables.scan(STEPS).filter(kind="llm").select("step_id").collect().to_series().to_list()
    with ExitStack() as stack:
        models = [stack.enter_context(Evaluator.of(study, name, settings)) for name, settings in writers.items()]
        for call in sendable_calls(study, step_ids):
            if (cleared := without_secrets(call.request)) is not call.request:
                for model in models:
                    model.copy_reply(call.request, cleared)
