"""Asking every candidate about every case that it has not yet answered."""

import gc
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any

import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.core.progress import note, progress
from jc_pipeline.core.questions import Answer, Question, Request, Usage, state_from_columns
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.failures import CostLimitReached
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.answer_rows import answer_columns
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.store import frame_of
from jc_pipeline.trials.answer_store import (
    ANSWER_KEY,
    TEST_PARTS,
    discard_answers,
    record_checkpoints,
    store_answers,
)
from jc_pipeline.trials.assignments import Assignment, assignments, in_random_order
from jc_pipeline.trials.students.common_inputs import answer_learnt_copies

_CASES_PER_BATCH = 25_000
_NO_STATE = Answer(error="the state was not logged")

Case = dict[str, Any]


def test_candidates(
    study: Study, task_ids: Collection[str] | None = None, names: Collection[str] | None = None, redo: bool = False
) -> Counter[str]:
    """Tasks are asked in a random order, so a run that stops early has answered a random sample of whole tasks."""
    gc.freeze()  # a full collection over Dagster's heap pauses for long enough to show in latencies
    counts: Counter[str] = Counter()
    stop = None
    for assignment in assignments(study, names):
        try:
            counts.update(_test(study, assignment, task_ids, redo))
        except CostLimitReached as reached:
            stop = reached  # the others may be free, and must at least lose their outdated answers
    if stop:
        raise stop
    return counts


def _test(study: Study, assignment: Assignment, task_ids: Collection[str] | None, redo: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    with assignment.evaluator(study, refresh=redo) as evaluator:
        version = evaluator.current_version()
        pending, outdated = _pending(study, assignment, version, task_ids, redo)
        discard_answers(study, outdated)
        _announce(assignment, evaluator, pending)
        record_checkpoints(study, assignment.name, dict.fromkeys(assignment.questions, version))
        if assignment.settings.api == "student":
            answer_learnt_copies(study, assignment, evaluator)
        with progress(f"Asking {assignment.name}", pending.height) as advance:
            for batch in _batches(assignment, pending):
                rows: list[Case] = []
                try:
                    for task_rows in _answered_tasks(assignment, evaluator, version, batch):
                        rows += task_rows
                        advance(len(task_rows))
                finally:
                    store_answers(study, frame_of(ANSWERS, rows))
                counts.update(asked=len(rows), failed=sum(row["error"] is not None for row in rows))
    return counts


def fill_cache(study: Study, task_ids: Collection[str], names: Collection[str] | None = None) -> int:
    """Make the calls that `test_candidates` would, and write no table, so that many workers can share them out."""
    asked = 0
    for assignment in assignments(study, names):
        if assignment.settings.api != "student":
            with assignment.evaluator(study) as evaluator:
                pending, _ = _pending(study, assignment, evaluator.current_version(), task_ids, redo=False)
                _announce(assignment, evaluator, pending)
                asked += sum(1 for _ in evaluator.evaluate_all(_all_requests(assignment, pending)))
    return asked


def discard_outdated_answers(study: Study) -> None:
    """Those to a question or state that has since changed. No model is asked, not even for its version."""
    for assignment in assignments(study):
        tested = study.tables.scan(ANSWERS, TEST_PARTS).filter(model=assignment.name).select(*ANSWER_KEY, "asked")
        now = assignment.cases.select("case_id", now=asked_column(assignment.settings, assignment.questions))
        discard_answers(
            study, tested.join(now, "case_id").filter(pl.col("asked") != pl.col("now")).select(ANSWER_KEY).collect()
        )


def asked_column(settings: ModelSettings, questions: dict[str, Question]) -> pl.Expr:
    """For rows of CASES, a digest of all that goes into the request."""
    shaping = settings.model_dump(exclude_defaults=True)
    wordings = {choice_id: digest(question, shaping) for choice_id, question in questions.items()}
    parts = (pl.col("choice_id").replace_strict(wordings, default=None), "state", pl.col("options").list.join("\n"))
    return pl.concat_str(*parts, separator="\0", ignore_nulls=True).hash().cast(pl.String).alias("asked")


def _pending(
    study: Study, assignment: Assignment, version: str, task_ids: Collection[str] | None, redo: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The cases to ask and, whatever the task, the answers to a question or state that has since changed."""
    asked = asked_column(assignment.settings, assignment.questions)
    stateless = pl.col("state").is_null().alias("stateless")
    cases = assignment.cases.select("case_id", "task_id", asked, stateless).collect(engine="streaming")
    own = (pl.col("model") == assignment.name) & (pl.col("model_version") == version)
    tested = study.tables.scan(ANSWERS, TEST_PARTS).filter(own).select(*ANSWER_KEY, "asked").collect()
    outdated = tested.join(cases, on="case_id").filter(pl.col("asked") != pl.col("asked_right")).select(ANSWER_KEY)
    if task_ids is not None:
        cases = cases.filter(pl.col("task_id").is_in(list(task_ids)))
    if not redo:
        answers = study.tables.scan(ANSWERS).filter(own).select("case_id", "error").collect()
        standing = cases.join(answers.join(outdated, on="case_id", how="anti"), on="case_id")
        cases = cases.join(standing.filter(pl.col("error").is_null() | pl.col("stateless")), on="case_id", how="anti")
    return cases, outdated


def _batches(assignment: Assignment, pending: pl.DataFrame) -> Iterator[list[list[Case]]]:
    """Whole tasks, a bounded number of cases at a time. Cases of one call and state go in one request."""
    order = pl.DataFrame({"task_id": in_random_order(pending["task_id"].unique())}, {"task_id": pl.String})
    tasks = order.join(pending.group_by("task_id").len(), on="task_id", maintain_order="left")
    tasks = tasks.with_row_index("turn").with_columns(batch=pl.col("len").cum_sum() // _CASES_PER_BATCH)
    wanted = pending.join(tasks, on="task_id").select("case_id", "asked", "turn", "batch")
    for batch in wanted.sort("batch").partition_by("batch"):
        cases = (
            assignment.cases.filter(pl.col("case_id").is_in(batch["case_id"].implode()))
            .select("case_id", "choice_id", "task_id", "step_id", "state", "structured", "options")
            .collect(engine="streaming")
            .join(batch, on="case_id")
            .sort("turn", "step_id", "case_id")
        )
        calls = groupby(cases.iter_rows(named=True), lambda case: (case["turn"], case["step_id"], case["state"]))
        yield [request_cases for _, call in calls for request_cases in _one_per_choice(list(call))]


def _one_per_choice(call: list[Case]) -> list[list[Case]]:
    """A request holds a question once, so repeats of a choice go alone."""
    return [call] if len({case["choice_id"] for case in call}) == len(call) else [[case] for case in call]


def _requests(assignment: Assignment, batch: list[list[Case]]) -> Iterator[Request]:
    for cases in batch:
        if cases[0]["state"] is not None:
            yield Request(
                state_from_columns(cases[0]["state"], cases[0]["structured"]),
                {
                    case["choice_id"]: assignment.questions[case["choice_id"]].offering(case["options"])
                    for case in cases
                },
            )


def _all_requests(assignment: Assignment, pending: pl.DataFrame) -> Iterator[Request]:
    return (request for batch in _batches(assignment, pending) for request in _requests(assignment, batch))


def _answered_tasks(
    assignment: Assignment, evaluator: Evaluator, version: str, batch: list[list[Case]]
) -> Iterator[list[Case]]:
    responses = evaluator.evaluate_all(_requests(assignment, batch))
    for _, task in groupby(batch, lambda cases: cases[0]["turn"]):
        rows = []
        for cases in task:
            response = None if cases[0]["state"] is None else next(responses)
            for case in cases:
                row = {key: case[key] for key in ("case_id", "choice_id", "asked")}
                row.update(model=assignment.name, model_version=version)
                if response is None:
                    row.update(answer_columns(_NO_STATE, Usage()))
                else:
                    row.update(answer_columns(response.answers[case["choice_id"]], response.usage, len(cases)))
                    row.update(model_version=response.version or version, shortened=response.shortened)
                rows.append(row)
        yield rows


def _announce(assignment: Assignment, evaluator: Evaluator, pending: pl.DataFrame) -> None:
    if pending.is_empty() or not assignment.settings.url:
        return
    note(f"{assignment.name}: {evaluator.estimate(_all_requests(assignment, pending))}")
