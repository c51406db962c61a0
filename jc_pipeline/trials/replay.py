"""A live baseline: logged calls, sent again to the main model."""

from collections import Counter
from collections.abc import Collection

import msgspec
import polars as pl

from jc_pipeline.choices.review.reviewed import approved_ids, reviewed_choices
from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.core.digest import digest
from jc_pipeline.core.questions import Answer
from jc_pipeline.core.replies.fields import parts_of
from jc_pipeline.core.replies.reading import offered_options, read_field
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.study.answer_rows import answer_columns
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, BASELINE
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.runs import REPLAYS, RUN_STEPS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.store import frame_of
from jc_pipeline.trials.answer_store import record_checkpoints
from jc_pipeline.trials.resending import Resent, resend

PART = "replay"

_CALL_LOG = "call-log"
_LEFT = "left as logged"


def replay(study: Study, task_ids: Collection[str] | None, redo: bool) -> Counter[str]:
    tables, settings = study.tables, study.settings.baseline
    approved = approved_ids(study) if settings else set()
    counts: Counter[str] = Counter()
    if settings is None or not approved:
        for table in (RUN_STEPS, ANSWERS, REPLAYS):
            tables.remove(table, PART)
        return counts

    choices = reviewed_choices(study)
    cases = tables.scan(CASES, ORIGIN).filter(pl.col("choice_id").is_in(list(approved)))
    cases_of = cases.select("step_id", "case_id", "choice_id").collect()
    calls = _calls(study, cases_of, {choice.site for choice in choices.values() if choice.id not in approved})
    # One call at a time unless the user says otherwise, so that its time is like the agent's own.
    settings = settings.model_copy(update={"concurrency": settings.concurrency or 1})
    with Evaluator.of(study, BASELINE, settings, refresh=redo) as main:
        version = main.current_version()
        asked = digest(settings.model_dump(exclude_defaults=True), version, [choices[key] for key in sorted(approved)])
        due = calls.filter(pl.col("outcome").is_null())
        done = tables.read(RUN_STEPS, PART).filter(asked=asked).join(due, on="step_id", how="semi")
        answered = tables.read(ANSWERS, PART).filter(asked=asked).join(cases_of, on="case_id", how="semi")
        tables.write(RUN_STEPS, done, PART)
        tables.write(ANSWERS, answered, PART)
        record_checkpoints(study, BASELINE, dict.fromkeys(approved, version))
        if task_ids is not None:
            due = due.filter(pl.col("task_id").is_in(list(task_ids)))
        if not redo:
            due = due.join(done.filter(pl.col("error").is_null()), on="step_id", how="anti")

        def keep(resent: Resent) -> None:
            sent = pl.col("step_id").is_in([call.step_id for call, _ in resent])
            places, made = (
                due.filter(sent).rows_by_key("step_id", named=True),
                cases_of.filter(sent).rows_by_key("step_id"),
            )
            steps, answers = [], []
            for call, result in resent:
                reply, usage, own = result.message, result.usage, made.get(call.step_id, [])
                step = places[call.step_id][0] | msgspec.structs.asdict(usage)
                step.update(step_id=call.step_id, arm=BASELINE, mode=PART, kind="decision" if own else "llm")
                step.update(source="main", main_calls=1, duration_ms=usage.latency_ms, error=result.error, asked=asked)
                if reply:
                    step["output"] = (
                        msgspec.json.encode(reply.tool_calls).decode() if reply.tool_calls else reply.content
                    )
                steps.append(step)
                for case_id, choice_id in own:
                    choice = choices[choice_id]
                    said = reply and read_field(choice.field, parts_of(reply), offered_options(choice, call.request))
                    answer = Answer(said.said) if said else Answer(error=result.error or "it called another tool")
                    row = {"case_id": case_id, "choice_id": choice_id, "model": BASELINE, "asked": asked}
                    answers.append(row | {"model_version": version} | answer_columns(answer, usage, len(own)))
            tables.upsert(ANSWERS, frame_of(ANSWERS, answers), ["case_id"], PART)
            tables.upsert(RUN_STEPS, frame_of(RUN_STEPS, steps), ["step_id"], PART)
            counts.update(resent=len(steps), failed=sum(step["error"] is not None for step in steps))

        try:
            resend(study, main, due.select("task_id", "step_id"), False, keep)
        finally:
            _account_for(study, calls)
    return counts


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
