"""The one loop that asks a model about a study: with a menu, with the whole call, or as a replay of the log."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import polars as pl

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.progress import note, progress
from jc_pipeline.core.questions import Request, Response
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.failures import ModelStopped
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.student.fitted import StudentModel
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.trials.assignments import in_random_order

Row = dict[str, Any]

_TASKS_BEFORE_GIVING_UP = 20


class Call(NamedTuple):
    task_id: str
    request: Request | ChatRequest | None  # None if too little was logged to ask
    rows: list[Row]  # what it settles: cases, or a step


class Trial(ABC):
    """What to ask a model, and how to store what it says."""

    key = "case_id"  # of the rows
    batch_size = 10_000

    def __init__(self, study: Study, name: str, settings: ModelSettings) -> None:
        self.study, self.name, self.settings = study, name, settings

    @abstractmethod
    def prepare(self, model: Evaluator, version: str) -> pl.DataFrame:
        """Drop outdated results. Return all rows, with `key`, task_id, `good` (answered) and `due` (to be asked)."""

    @abstractmethod
    def calls(self, rows: pl.DataFrame) -> Iterable[Call]:
        """For some of those rows, in their order."""

    @abstractmethod
    def store(self, answered: list[tuple[Call, Row, Response]], version: str) -> Counter[str]: ...

    def run(self, task_ids: Collection[str] | None = None, redo: bool = False) -> Counter[str]:
        """Tasks go in a random order, so a run that stops early has answered a random sample of whole tasks."""
        counts: Counter[str] = Counter()
        with Evaluator.of(self.study, self.name, self.settings, refresh=redo, fitted=StudentModel) as model:
            version = model.current_version()
            rows = self.prepare(model, version)
            refusals = _Refusals(self.study, self.name, rows)
            rows = rows.filter(
                pl.col("due") | redo, True if task_ids is None else pl.col("task_id").is_in(list(task_ids))
            )
            if rows.is_empty():
                return counts
            batches, good = self._batches(rows), set(rows.filter("good")[self.key])
            if self.settings.url:
                note(f"{self.name}: {model.estimate(r for rows in batches for r in _requests(self.calls(rows)))}")
            with progress(f"Asking {self.name}", rows.height) as advance:
                for batch in batches:
                    answered = []
                    try:
                        for task in _answered_tasks(model, list(self.calls(batch))):
                            # A failure never takes the place of a good answer.
                            for call, row, response in task:
                                if row[self.key] in good and response.failed:
                                    counts["not_redone"] += 1
                                else:
                                    answered.append((call, row, response))
                            advance(len(task))
                            if self.settings.url:
                                refusals.check(task)
                    finally:
                        counts.update(self.store(answered, version))
        if failures := counts.pop("not_redone", 0):
            raise JcpError(
                f"{self.name} failed on {failures:,} of what it was asked again, and its earlier answers to those are "
                "kept. Check it with `jcp probe`, and run the same command again."
            )
        return counts

    def _batches(self, rows: pl.DataFrame) -> list[pl.DataFrame]:
        """Whole tasks, a bounded number of rows at a time."""
        tasks = pl.DataFrame({"task_id": in_random_order(rows["task_id"].unique())}, {"task_id": pl.String})
        ordered = tasks.join(rows, on="task_id", maintain_order="left_right").with_row_index("turn")
        ordered = ordered.with_columns(pl.col("turn").min().over("task_id"))
        return ordered.with_columns(batch=pl.col("turn") // self.batch_size).partition_by("batch")


class _Refusals:
    """Stops a run in which a server, though it is up, has turned down every request about one choice or site."""

    def __init__(self, study: Study, name: str, rows: pl.DataFrame) -> None:
        self._study, self._name = study, name
        # A replay's rows are steps, named after their site. Others are cases.
        self._answered = set(rows.filter("good")["name"].unique()) if "name" in rows.columns else set()
        self._refused: defaultdict[str, set[str]] = defaultdict(set)

    def check(self, task: list[tuple[Call, Row, Response]]) -> None:
        for call, row, response in task:
            if (kind := row.get("choice_id") or row["name"]) in self._answered or call.request is None:
                continue
            if not response.failed or response.usage.latency_ms is not None:  # a bad reply is evidence on the model
                self._answered.add(kind)
                continue
            self._refused[kind].add(call.task_id)
            if len(self._refused[kind]) == _TASKS_BEFORE_GIVING_UP and not self._was_answered(kind):
                cause = response.error or next(answer.error for answer in response.answers.values() if answer.error)
                raise ModelStopped(
                    f"{self._name} failed on every request about {kind}, in {_TASKS_BEFORE_GIVING_UP} tasks ({cause}). "
                    "Correct its settings or its server, or leave out that model or choice. Its other answers are kept."
                )

    def _was_answered(self, choice_id: str) -> bool:
        """If so, this run is only asking again about the cases that failed in an earlier one."""
        answers = self._study.tables.scan(ANSWERS).filter(choice_id=choice_id, model=self._name)
        replied = pl.col("error").is_null() | pl.col("latency_ms").is_not_null()
        if found := answers.select(replied.any()).collect().item():
            self._answered.add(choice_id)
        return bool(found)


def _requests(calls: Iterable[Call]) -> Iterator[Request | ChatRequest]:
    return (call.request for call in calls if call.request is not None)


def _answered_tasks(model: Evaluator, calls: list[Call]) -> Iterator[list[tuple[Call, Row, Response]]]:
    responses = model.evaluate_all(_requests(calls))
    for _, task in groupby(calls, lambda call: call.task_id):
        pairs = [(call, Response() if call.request is None else next(responses)) for call in task]
        yield [(call, row, response) for call, response in pairs for row in call.rows]
