"""Whole-call handover: a candidate gets the original request, and must write the whole reply."""

from collections import Counter
from collections.abc import Collection, Iterator

import msgspec
import polars as pl

from jc_pipeline.choices.review.reviewed import approved_ids, choices_by_site, whole_call_sites
from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.core.progress import note
from jc_pipeline.core.questions import Answer, Response
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.router.exchange import wire_message
from jc_pipeline.router.whole_reply import agreement, share_spared, whole_answer
from jc_pipeline.student.gate import arguments_found
from jc_pipeline.study.answer_rows import answer_columns
from jc_pipeline.study.current_cases import current_cases
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, CHECKPOINTS, REPLIES
from jc_pipeline.study.schemas.choices import CHOICES
from jc_pipeline.study.schemas.student import SPLITS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.trials.answer_store import record_checkpoints
from jc_pipeline.trials.loop import Call, Row
from jc_pipeline.trials.resending import exchanges
from jc_pipeline.trials.stamps import reply_stamps
from jc_pipeline.trials.students.common_inputs import common_tasks, keep_learnt_copies
from jc_pipeline.trials.students.fitting import fitted_settings
from jc_pipeline.trials.students.splits import TEST
from jc_pipeline.trials.testing import CaseTrial

_UNSENT = Answer(error="the request was not logged in full, or is unlike the others of its site")
_MOST_LEARNT = 1000


def run_whole_call(
    study: Study, name: str, task_ids: Collection[str] | None = None, redo: bool = False
) -> Counter[str]:
    """For approved choices from traces. `differs` covers the whole reply."""
    settings, counts = study.settings.tested[name], Counter[str]()
    trials = []
    if settings.fitted:
        for choice_id in whole_call_sites(study, settings.api):
            if fitted := fitted_settings(study, name, choice_id):
                trials.append(_WholeCalls(study, name, fitted, [choice_id]))
    elif asked := approved_ids(study) if settings.whole_call else whole_call_sites(study, settings.api):
        trials.append(_WholeCalls(study, name, settings, asked))
    for trial in trials:
        counts.update(trial.run(task_ids, redo) if trial.cases.height else {})
    return counts


def write_replies(study: Study) -> None:
    tables = study.tables
    current = tables.scan(CHECKPOINTS).filter("current", pl.col("model").is_in(list(study.settings.tested)))
    approved = tables.scan(CHOICES).filter("approved").select("choice_id", "site", "field")
    replies = (
        tables.scan(ANSWERS)
        .drop_nulls("reply")
        .join(current, on=["choice_id", "model", "model_version"], how="semi")
        .join(approved, on="choice_id")
        .join(current_cases(study, ORIGIN).select("case_id", "step_id", "task_id"), on="case_id")
        .sort("model", "step_id", pl.col("field").str.starts_with("argument:"), "case_id")
    )
    tables.write(REPLIES, replies.unique(["model", "step_id"], keep="first", maintain_order=True).collect())


class _WholeCalls(CaseTrial):
    def __init__(self, study: Study, name: str, settings: ModelSettings, choice_ids: Collection[str]) -> None:
        super().__init__(study, name, settings.model_copy(update={"whole_call": True}))
        self._stated = settings
        sites = choices_by_site(study).values()
        self._sites = {each.id: site for site in sites for each in site if each.id in choice_ids}
        self._choices = {each.id: each for site in sites for each in site}
        self._replies: dict[str, list[Message]] = {}
        cases = (
            current_cases(study, ORIGIN)
            .filter(pl.col("choice_id").is_in(list(choice_ids)))
            .select("case_id", "choice_id", "task_id", "step_id", admitted=pl.col("state").is_not_null())
            .join(study.tables.scan(STEPS).select("step_id", "replay_note", "replayable"), on="step_id")
            .with_columns(askable=pl.col("admitted") & (pl.col("replayable") | settings.fitted))
        )
        self.cases = self._every_case = cases.collect(engine="streaming")
        if settings.fitted:
            tested = study.tables.read(SPLITS).filter(side=TEST)
            self.cases = self.cases.join(tested, on=["choice_id", "task_id"], how="semi")

    def prepare(self, model: Evaluator, version: str) -> pl.DataFrame:
        stamps = [reply_stamps(self._stated, site) for site in self._sites.values()]
        by_choice = pl.DataFrame({"choice_id": list(self._sites), "stamps": stamps})
        rows = self.standing(self.cases.join(by_choice, on="choice_id"), version)
        record_checkpoints(self.study, self.name, dict.fromkeys(self.cases["choice_id"].unique(), version))
        if self.settings.fitted:
            self._answer_learnt_copies(model, version)
        else:
            unsent = rows.filter("due", ~pl.col("replayable"))
            for why, calls in unsent.group_by("replay_note").agg(pl.col("step_id").n_unique()).rows():
                note(f"{self.name} cannot be sent {calls:,} calls, which count as failures. {why}")
        return rows.with_columns(pl.col("due").any().over("step_id"))  # one reply settles all of a call's cases

    def _answer_learnt_copies(self, model: Evaluator, version: str) -> None:
        (choice_id,) = self._sites
        common = pl.col("task_id").is_in(common_tasks(self.study, choice_id).implode())
        rows = []
        for call in self.calls(self._every_case.filter(common, "askable").sort("case_id").head(_MOST_LEARNT)):
            assert call.request is not None
            row = self.columns(call, call.rows[0], model.evaluate_one(call.request))
            names = {"case_id": call.rows[0]["case_id"], "choice_id": choice_id, "model": self.name}
            rows.append(row | names | {"model_version": version, "latency_ms": None, "reply": None})
        keep_learnt_copies(self.study, choice_id, self.name, rows)

    def calls(self, rows: pl.DataFrame) -> Iterator[Call]:
        asked = rows.filter("askable")["step_id"].to_list()
        logged = exchanges(self.study, asked, self.settings.fitted) if asked else {}
        self._replies = {step_id: exchange.replies for step_id, exchange in logged.items()}
        for step_id, cases in rows.rows_by_key("step_id", named=True, include_key=True).items():
            yield Call(cases[0]["task_id"], logged[step_id].request if step_id in logged else None, cases)

    def columns(self, call: Call, case: Row, response: Response) -> Row:
        answer, site, reply = _UNSENT, self._sites[case["choice_id"]], response.message
        row: Row = {"whole_call": True, "differs": True}
        if isinstance(call.request, ChatRequest):
            answer = whole_answer(self._choices[case["choice_id"]], site, call.request, response)
            row["reply"] = reply and msgspec.json.encode(wire_message(reply)).decode()
            row["arguments_found"] = None if self.settings.fitted else arguments_found(call.request, reply)
            if reply and not answer.error:
                main = self._replies[case["step_id"]]
                row["differs"] = not agreement(site, call.request, reply, main)
                row["spares"] = share_spared(site, call.request, reply, main[0])
        return answer_columns(answer, response.usage, len(call.rows)) | row
