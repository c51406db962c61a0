"""Asking every candidate about every case that it has not yet answered, as a question with a menu of options."""

import gc
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import polars as pl

from jc_pipeline.core.questions import Answer, Request, Response, state_from_columns
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.failures import CostLimitReached
from jc_pipeline.study.answer_rows import answer_columns
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.store import frame_of
from jc_pipeline.trials.answer_store import ANSWER_KEY, TEST_PARTS, AnswerStore, StudentAnswers, discard_answers
from jc_pipeline.trials.assignments import Assignment, assignments
from jc_pipeline.trials.loop import Call, Row, Trial
from jc_pipeline.trials.stamps import IS_CURRENT, menu_stamps
from jc_pipeline.trials.students.common_inputs import answer_learnt_copies, choices_with_copies

_NO_STATE = Answer(error="the state was not logged")


def test_candidates(
    study: Study, task_ids: Collection[str] | None = None, names: Collection[str] | None = None, redo: bool = False
) -> Counter[str]:
    gc.freeze()  # a full collection over Dagster's heap pauses for long enough to show in latencies
    counts: Counter[str] = Counter()
    stop = None
    students, with_copies = StudentAnswers(study), choices_with_copies(study)
    try:
        for assignment in assignments(study, names):
            trial = MenuTrial(study, assignment)
            if assignment.settings.fitted:
                trial.answers, trial.has_copies = students, not with_copies.isdisjoint(assignment.questions)
            else:
                students.flush()  # a model can take hours
            try:
                counts.update(trial.run(task_ids, redo))
            except CostLimitReached as reached:
                stop = reached  # the others may be free, and must at least lose their outdated answers
    finally:
        students.flush()
    if stop:
        raise stop
    return counts


def fill_cache(study: Study, task_ids: Collection[str], names: Collection[str] | None = None) -> int:
    """Make the calls that `test_candidates` would, and write no table, so that many workers can share them out."""
    return sum(_CacheOnly(study, each).run(task_ids)["asked"] for each in assignments(study, names, students=False))


def discard_outdated_answers(study: Study) -> None:
    """Those to a question or state that has since changed. No model is asked, not even for its version."""
    for each in assignments(study):
        cases = each.cases.select("case_id", menu_stamps(each.settings, each.questions)).collect(engine="streaming")
        discard_answers(study, _outdated(study.tables.scan(ANSWERS, TEST_PARTS).filter(model=each.name), cases))


def _outdated(answers: pl.LazyFrame, cases: pl.DataFrame) -> pl.DataFrame:
    tested = answers.select(*ANSWER_KEY, "asked").collect()
    return tested.drop_nulls("asked").join(cases, on="case_id").filter(~IS_CURRENT).select(ANSWER_KEY)


class CaseTrial(Trial):
    """A candidate's, whose rows are cases and whose results are test answers."""

    writes = True

    @cached_property
    def answers(self) -> AnswerStore:
        return AnswerStore(self.study)

    def standing(self, cases: pl.DataFrame, version: str) -> pl.DataFrame:
        """`prepare` for cases with `stamps` and `askable`. A failure is asked again, if it can be."""
        outdated = _outdated(self.answers.given_by(self.name, version, TEST_PARTS), cases)
        answers = (
            self.answers.given_by(self.name, version).group_by("case_id").agg(good=pl.col("error").is_null().any())
        )
        current = answers.collect().join(outdated, on="case_id", how="anti")
        if self.writes:
            discard_answers(self.study, outdated)
        rows = cases.join(current, on="case_id", how="left", maintain_order="left")
        due = pl.col("good").is_null() | (~pl.col("good") & pl.col("askable"))
        return rows.with_columns(
            asked=pl.col("stamps").list.first(), due=due, good=pl.col("good").fill_null(False)
        ).drop("stamps")

    def store(self, answered: list[tuple[Call, Row, Response]], version: str) -> Counter[str]:
        rows = []
        for call, case, response in answered:
            row = self.columns(call, case, response)
            row.update(case_id=case["case_id"], choice_id=case["choice_id"], asked=case["asked"])
            row.update(model=self.name, model_version=response.version or version)
            rows.append(row)
        if self.writes:
            self.answers.add(frame_of(ANSWERS, rows))
        return Counter(asked=len(rows), failed=sum(row["error"] is not None for row in rows))

    def columns(self, call: Call, case: Row, response: Response) -> Row:
        answer = response.answers.get(case["choice_id"], _NO_STATE)
        return answer_columns(answer, response.usage, len(call.rows)) | {"shortened": response.shortened}


class MenuTrial(CaseTrial):
    batch_size = 25_000
    has_copies = False  # it is a student, and some inputs that it learnt are common

    def __init__(self, study: Study, assignment: Assignment) -> None:
        super().__init__(study, assignment.name, assignment.settings)
        self._assignment = assignment

    def prepare(self, model: Evaluator, version: str) -> pl.DataFrame:
        questions, askable = self._assignment.questions, pl.col("state").is_not_null()
        cases = self._assignment.cases.select(
            "case_id", "task_id", menu_stamps(self.settings, questions), askable=askable
        )
        rows = self.standing(cases.collect(engine="streaming"), version)
        if self.writes:
            self.answers.mark_current(self.name, dict.fromkeys(questions, version))
        if self.has_copies:
            answer_learnt_copies(self.study, self._assignment, model)
        return rows

    def calls(self, rows: pl.DataFrame) -> Iterator[Call]:
        """Cases of one call and state go in one request. It holds a question once, so repeats of a choice go alone."""
        cases = (
            self._assignment.cases.filter(pl.col("case_id").is_in(rows["case_id"].implode()))
            .select("case_id", "choice_id", "step_id", "state", "structured", "options")
            .collect(engine="streaming")
            .join(rows.select("case_id", "task_id", "asked", "turn"), on="case_id")
            .sort("turn", "step_id", "case_id")
        )
        questions = self._assignment.questions
        for (task_id, _, state), group in groupby(
            cases.iter_rows(named=True), itemgetter("task_id", "step_id", "state")
        ):
            call = list(group)
            for own in [call] if len({case["choice_id"] for case in call}) == len(call) else [[case] for case in call]:
                asked = {case["choice_id"]: questions[case["choice_id"]].offering(case["options"]) for case in own}
                request = None if state is None else Request(state_from_columns(state, own[0]["structured"]), asked)
                yield Call(task_id, request, own)


class _CacheOnly(MenuTrial):
    writes = False
