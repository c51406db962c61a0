"""A live baseline: logged calls, sent again to the main model."""

from collections import Counter
from collections.abc import Collection, Iterator

import msgspec
import polars as pl

from jc_pipeline.choices.review.reviewed import approved_ids, reviewed_choices
from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.core.digest import digest
from jc_pipeline.core.questions import Answer, Response
from jc_pipeline.core.replies.fields import parts_of
from jc_pipeline.core.replies.reading import offered_options, read_field
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.answer_rows import answer_columns
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, BASELINE
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.runs import REPLAYS, RUN_STEPS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.store import frame_of
from jc_pipeline.trials.answer_store import record_checkpoints
from jc_pipeline.trials.loop import Call, Row, Trial
from jc_pipeline.trials.resending import sendable_calls
from jc_pipeline.trials.stamps import stated_forms

PART = "replay"

_CALL_LOG = "call-log"
_LEFT = "left as logged"


def replay(study: Study, task_ids: Collection[str] | None, redo: bool) -> Counter[str]:
    settings = study.settings.baseline
    if settings is None or not (approved := approved_ids(study)):
        for table in (RUN_STEPS, ANSWERS, REPLAYS):
            study.tables.remove(table, PART)
        return Counter()
    # One call at a time unless the user says otherwise, so that its time is like the agent's own.
    trial = _Replay(study, settings.model_copy(update={"concurrency": settings.concurrency or 1}), approved)
    try:
        return trial.run(task_ids, redo)
    finally:
        _account_for(study, trial.steps)


class _Replay(Trial):
    key = "step_id"

    def __init__(self, study: Study, settings: ModelSettings, approved: Collection[str]) -> None:
        super().__init__(study, BASELINE, settings)
        choices = reviewed_choices(study)
        self._approved = {key: choices[key] for key in sorted(approved)}
        cases = study.tables.scan(CASES, ORIGIN).filter(pl.col("choice_id").is_in(list(approved)))
        self._cases = cases.select("step_id", "case_id", "choice_id").collect()
        self.steps = _calls(study, self._cases, {each.site for each in choices.values() if each.id not in approved})

    def prepare(self, model: Evaluator, version: str) -> pl.DataFrame:
        tables, steps = self.study.tables, self.steps.filter(pl.col("outcome").is_null())
        stamps = [digest(stated, version, list(self._approved.values())) for stated in stated_forms(self.settings)]
        for table, rows, key in ((RUN_STEPS, steps, "step_id"), (ANSWERS, self._cases, "case_id")):
            current = tables.read(table, PART).filter(pl.col("asked").is_in(stamps)).join(rows, on=key, how="semi")
            tables.write(table, current.with_columns(asked=pl.lit(stamps[0])), PART)
        record_checkpoints(self.study, BASELINE, dict.fromkeys(self._approved, version))
        good = pl.col("step_id").is_in(
            tables.read(RUN_STEPS, PART).filter(pl.col("error").is_null())["step_id"].implode()
        )
        return steps.with_columns(good=good, due=~good, asked=pl.lit(stamps[0]))

    def calls(self, rows: pl.DataFrame) -> Iterator[Call]:
        requests = {call.step_id: call.request for call in sendable_calls(self.study, rows["step_id"].to_list())}
        return (Call(step["task_id"], requests[step["step_id"]], [step]) for step in rows.iter_rows(named=True))

    def store(self, answered: list[tuple[Call, Row, Response]], version: str) -> Counter[str]:
        made = self._cases.filter(pl.col("step_id").is_in([step["step_id"] for _, step, _ in answered])).rows_by_key(
            "step_id"
        )
        steps, answers = [], []
        for call, place, response in answered:
            assert isinstance(call.request, ChatRequest)
            reply, usage, own = response.message, response.usage, made.get(place["step_id"], [])
            step = place | msgspec.structs.asdict(usage)
            step.update(arm=BASELINE, mode=PART, kind="decision" if own else "llm", source="main", main_calls=1)
            step.update(duration_ms=usage.latency_ms, error=response.error)
            if reply:
                step["output"] = msgspec.json.encode(reply.tool_calls).decode() if reply.tool_calls else reply.content
            steps.append(step)
            for case_id, choice_id in own:
                choice = self._approved[choice_id]
                said = reply and read_field(choice.field, parts_of(reply), offered_options(choice, call.request))
                answer = Answer(said.said) if said else Answer(error=response.error or "it called another tool")
                row = {"case_id": case_id, "choice_id": choice_id, "model": BASELINE, "asked": place["asked"]}
                answers.append(row | {"model_version": version} | answer_columns(answer, usage, len(own)))
        self.study.tables.upsert(ANSWERS, frame_of(ANSWERS, answers), ["case_id"], PART)
        self.study.tables.upsert(RUN_STEPS, frame_of(RUN_STEPS, steps), ["step_id"], PART)
        return Counter(resent=len(steps), failed=sum(step["error"] is not None for step in steps))


def _calls(study: Study, cases: pl.DataFrame, unapproved_sites: set[str]) -> pl.DataFrame:
    """Every logged model call, with an outcome and a reason if it is not to be sent."""
    decision = pl.col("step_id").is_in(cases["step_id"].implode())
    rules = (
        (~decision & pl.col("site").is_in(list(unapproved_sites)), _LEFT, pl.lit("they hold an unapproved choice")),
        (
            ~decision & pl.col("format").ne_missing(_CALL_LOG),
            _LEFT,
            pl.lit("of a run tree, only approved choices are sent"),
        ),
        (
            ~pl.col("replayable").fill_null(False),
            "not replayable",
            pl.col("replay_note").fill_null("no request was logged"),
        ),
        (~decision & pl.col("error").is_not_null(), _LEFT, pl.lit("they failed in the log")),
    )
    return (
        study.tables.scan(STEPS)
        .filter(kind="llm")
        .select(
            *("task_id", "step_id", "position"),
            name="site",
            outcome=pl.coalesce(pl.when(applies).then(pl.lit(outcome)) for applies, outcome, _ in rules),
            reason=pl.coalesce(pl.when(applies).then(reason) for applies, _, reason in rules),
        )
        .collect()
    )


def _account_for(study: Study, calls: pl.DataFrame) -> None:
    sent = study.tables.scan(RUN_STEPS, PART).select(
        "step_id", "error", result=pl.when(pl.col("error").is_null()).then(pl.lit("resent")).otherwise(pl.lit("failed"))
    )
    unsent = pl.when(pl.col("result").is_null()).then(pl.lit("their tasks have not been run"))
    outcomes = (
        calls.lazy()
        .join(sent, on="step_id", how="left")
        .group_by(
            site="name",
            outcome=pl.coalesce("outcome", "result", pl.lit(_LEFT)),
            reason=pl.coalesce("reason", "error", unsent),
        )
        .agg(steps=pl.len())
        .sort("site", "outcome", "reason")
    )
    study.tables.write(REPLAYS, outcomes.collect(), PART)
