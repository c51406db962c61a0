"""Whole-call handover: a chat candidate gets the original request, and must write the whole reply."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import polars as pl

from jc_pipeline.choices.review.reviewed import approved_ids, reviewed_choices
from jc_pipeline.core.choice import ORIGIN, Choice
from jc_pipeline.core.digest import digest
from jc_pipeline.core.progress import note
from jc_pipeline.core.questions import Answer, Usage
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.router.whole_reply import replies_differ, whole_answer
from jc_pipeline.study.answer_rows import answer_columns
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.store import frame_of
from jc_pipeline.trials.answer_store import (
    ANSWER_KEY,
    TEST_PARTS,
    discard_answers,
    record_checkpoints,
    store_answers,
)
from jc_pipeline.trials.resending import Resent, resend

_UNSENT = Answer(error="the request was not logged in full")


def asked_digest(site: Sequence[Choice], settings: ModelSettings) -> str:
    """Changes when replies must be read again. They are in the cache, so that costs nothing."""
    return digest(site, settings.model_dump(exclude_defaults=True))


def run_whole_call(
    study: Study, name: str, task_ids: Collection[str] | None = None, redo: bool = False
) -> Counter[str]:
    """For approved choices from traces. `differs` covers the whole reply, so a routed case saves its call."""
    approved, choices = approved_ids(study), reviewed_choices(study)
    cases = (
        study.tables.scan(CASES, ORIGIN)
        .filter(pl.col("choice_id").is_in(list(approved)))
        .select("case_id", "choice_id", "task_id", "step_id")
        .join(study.tables.scan(STEPS).select("step_id", "replayable", "replay_note"), on="step_id")
        .collect()
    )
    counts: Counter[str] = Counter()
    if cases.is_empty():
        return counts
    sites: defaultdict[str, list[Choice]] = defaultdict(list)
    for choice in choices.values():
        sites[choice.site].append(choice)
    settings = study.settings.tested[name]
    asked = {
        choice_id: asked_digest(sites[choices[choice_id].site], settings) for choice_id in cases["choice_id"].unique()
    }

    with Evaluator.of(study, name, settings, refresh=redo) as model:
        version = model.current_version()
        cases = cases.with_columns(
            asked=pl.col("choice_id").replace_strict(asked), model=pl.lit(name), model_version=pl.lit(version)
        )
        earlier = study.tables.read(ANSWERS, TEST_PARTS).filter(model=name).select(*ANSWER_KEY, "asked", "error")
        earlier = cases.join(earlier, on=ANSWER_KEY, suffix="_before")
        current = pl.col("asked").eq_missing(pl.col("asked_before"))
        discard_answers(study, earlier.filter(~current).select(ANSWER_KEY))
        record_checkpoints(study, name, dict.fromkeys(asked, version))
        if task_ids is not None:
            cases = cases.filter(pl.col("task_id").is_in(list(task_ids)))
        if not redo:
            settled = earlier.filter(current, pl.col("error").is_null() | ~pl.col("replayable"))
            cases = cases.join(cases.join(settled, on="case_id", how="anti"), on="step_id", how="semi")
        by_step = cases.filter("replayable").rows_by_key("step_id", named=True)

        def keep(resent: Resent) -> None:
            rows = []
            for call, result in resent:
                for case in by_step[call.step_id]:
                    choice = choices[case["choice_id"]]
                    site = sites[choice.site]
                    answer = whole_answer(choice, site, call.request, result)
                    same = (
                        call.reply
                        and result.message
                        and not replies_differ(site, call.request, call.reply, result.message)
                    )
                    row = case | answer_columns(answer, result.usage, len(by_step[call.step_id]))
                    row.update(model_version=result.version or version, differs=bool(answer.error or not same))
                    rows.append(row | {"whole_call": True})
            store_answers(study, frame_of(ANSWERS, rows))
            counts.update(asked=len(rows), failed=sum(row["error"] is not None for row in rows))

        unsent = cases.filter(~pl.col("replayable"))
        for why, calls in unsent.group_by("replay_note").agg(pl.col("step_id").n_unique()).rows():
            note(f"{name} cannot be sent {calls:,} calls, which count as failures. {why}")
        columns = answer_columns(_UNSENT, Usage()) | {"whole_call": True, "differs": True}
        store_answers(study, frame_of(ANSWERS, (case | columns for case in unsent.iter_rows(named=True))))
        steps = cases.filter("replayable").select("task_id", "step_id").unique(maintain_order=True)
        resend(study, model, steps, settings.logprobs, keep)
    return counts
