"""Whole-call handover: a chat candidate gets the original request, and must write the whole reply."""

from collections import Counter
from collections.abc import Collection, Iterator

import polars as pl

from jc_pipeline.choices.review.reviewed import approved_ids, reviewed_choices
from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.core.progress import note
from jc_pipeline.core.questions import Answer, Response
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.router.whole_reply import replies_differ, whole_answer
from jc_pipeline.student.gate import arguments_found
from jc_pipeline.study.answer_rows import answer_columns
from jc_pipeline.study.current_cases import current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.trials.answer_store import record_checkpoints
from jc_pipeline.trials.loop import Call, Row
from jc_pipeline.trials.resending import sendable_calls
from jc_pipeline.trials.stamps import reply_stamps
from jc_pipeline.trials.testing import CaseTrial

_UNSENT = Answer(error="the request was not logged in full")


def run_whole_call(
    study: Study, name: str, task_ids: Collection[str] | None = None, redo: bool = False
) -> Counter[str]:
    """For approved choices from traces. `differs` covers the whole reply, so a routed case saves its call."""
    cases = (
        current_cases(study, ORIGIN)
        .filter(pl.col("choice_id").is_in(list(approved_ids(study))))
        .select("case_id", "choice_id", "task_id", "step_id")
        .join(study.tables.scan(STEPS).select("step_id", "replay_note", askable="replayable"), on="step_id")
        .collect()
    )
    return _WholeCalls(study, name, cases).run(task_ids, redo) if cases.height else Counter()


class _WholeCalls(CaseTrial):
    def __init__(self, study: Study, name: str, cases: pl.DataFrame) -> None:
        super().__init__(study, name, study.settings.tested[name])
        self._cases, self._choices = cases, reviewed_choices(study)
        self._sites = {
            choice_id: [other for other in self._choices.values() if other.site == self._choices[choice_id].site]
            for choice_id in cases["choice_id"].unique()
        }

    def prepare(self, model: Evaluator, version: str) -> pl.DataFrame:
        stamps = [reply_stamps(self.settings, site) for site in self._sites.values()]
        by_choice = pl.DataFrame({"choice_id": list(self._sites), "stamps": stamps})
        rows = self.standing(self._cases.join(by_choice, on="choice_id"), version)
        record_checkpoints(self.study, self.name, dict.fromkeys(self._sites, version))
        for why, calls in (
            rows.filter("due", ~pl.col("askable")).group_by("replay_note").agg(pl.col("step_id").n_unique()).rows()
        ):
            note(f"{self.name} cannot be sent {calls:,} calls, which count as failures. {why}")
        return rows.with_columns(pl.col("due").any().over("step_id"))  # one reply settles all of a call's cases

    def calls(self, rows: pl.DataFrame) -> Iterator[Call]:
        logged = {
            call.step_id: call for call in sendable_calls(self.study, rows.filter("askable")["step_id"].to_list())
        }
        for step_id, cases in rows.rows_by_key("step_id", named=True).items():
            call = logged.get(step_id)
            yield Call(cases[0]["task_id"], call.request if call else None, cases, call.reply if call else None)

    def columns(self, call: Call, case: Row, response: Response) -> Row:
        answer, same, found = _UNSENT, False, None
        if isinstance(call.request, ChatRequest):
            site = self._sites[case["choice_id"]]
            answer = whole_answer(self._choices[case["choice_id"]], site, call.request, response)
            found = arguments_found(call.request, response.message)
            if call.logged and response.message and not answer.error:
                same = not replies_differ(site, call.request, call.logged, response.message)
        row = answer_columns(answer, response.usage, len(call.rows)) | {"whole_call": True, "differs": not same}
        return row | {"arguments_found": found}
