"""The cases that a student learns from, and the record of them that is kept beside it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.digest import digest
from jc_pipeline.study.current_cases import IN_USE
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.student import SPLITS
from jc_pipeline.study.task_copies import BARE_STATE
from jc_pipeline.trials.students.splits import TEST, draw_of

LESSON_FILE = "lesson.json"
LEFT_OUT_FILE = "left_out.npz"  # what the student would say of each of its lesson's cases, without that task
_MAX_CASES = 8000  # fitting is cubic in time and square in memory
_MIN_CASES = 2000
_STUDY_CASES = 50_000
_CASES_PER_TASK = 100
_GROWTH = 1.25
_GROWTH_WHEN_FULL = 2.0


class Lesson(msgspec.Struct, frozen=True):
    """What one student was fitted on."""

    settings: str  # a digest of the options and the encoder's name
    content: str  # a digest of the cases
    case_ids: list[str]
    task_ids: list[str]
    available: int  # tasks on the fitting side at the time
    sated: bool  # it left some of them unused

    @classmethod
    def read(cls, folder: Path) -> "Lesson | None":
        try:
            return msgspec.json.decode((folder / LESSON_FILE).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return None

    def write(self, folder: Path) -> None:
        write_atomically(folder / LESSON_FILE, msgspec.json.encode(self))


@dataclass
class FittingSide:
    cases: pl.LazyFrame  # one choice's
    tasks: pl.DataFrame  # task_id, merged_id, draw, cases and current
    earlier_cases: int = 0

    @classmethod
    def of(cls, study: Study, choice_id: str, cases: pl.LazyFrame, tasks: pl.DataFrame) -> "FittingSide":
        """Tasks of the site's earlier versions come last, less any that are, or share an input with, a test task."""
        tasks = tasks.select("task_id", "merged_id", "draw", "cases", current=True)
        if not (count := cases.select((~IN_USE).sum()).collect().item()):
            return cls(cases, tasks)
        tested = study.tables.scan(SPLITS).filter(choice_id=choice_id, side=TEST)
        inputs = cases.select("task_id", current=IN_USE, input=BARE_STATE.hash())
        judged = inputs.filter("current").join(tested, on="task_id", how="semi")
        barred = [tested, inputs.filter("current"), inputs.join(judged, on="input", how="semi")]
        earlier = inputs.join(pl.concat(part.select("task_id") for part in barred), on="task_id", how="anti")
        old = earlier.group_by("task_id").agg(cases=pl.len()).collect()
        draws = pl.Series([1 + draw_of(task_id) for task_id in old["task_id"]], dtype=pl.Float64)
        old = old.with_columns(merged_id="task_id", draw=draws, current=False)
        return cls(cases, pl.concat([tasks, old.select(tasks.columns)]), count)

    @property
    def size(self) -> int:
        return self.tasks.filter("current")["merged_id"].n_unique()

    def sample(self, students: int) -> pl.DataFrame:
        """Whole tasks in the order of their draws, up to this student's part of a bound on the study's work."""
        most = min(_MAX_CASES, max(_MIN_CASES, _STUDY_CASES // students))
        copies = self.tasks.sort("draw", "task_id").filter(pl.int_range(pl.len()).over("merged_id") < 3)
        taken = pl.col("cases").clip(upper_bound=_CASES_PER_TASK) * pl.col("merged_id").is_first_distinct()
        wanted = copies.filter(taken.cum_sum() <= most)["task_id"]
        ids = self.cases.filter(pl.col("task_id").is_in(wanted.implode())).select("task_id", "case_id").collect()
        spread = ids.sort(pl.Series([digest(case_id) for case_id in ids["case_id"]], dtype=pl.String))
        rows = self._rows(spread.filter(pl.int_range(pl.len()).over("task_id") < _CASES_PER_TASK)["case_id"].to_list())
        return rows.unique(["merged_id", "state", "reference"], keep="first", maintain_order=True).head(most)

    def still_taught_by(self, lesson: Lesson) -> bool:
        """Each refit is one more checkpoint to allow for, so it takes a real change or real growth."""
        if self.size >= lesson.available * (_GROWTH_WHEN_FULL if lesson.sated else _GROWTH):
            return False
        return content_of(self._rows(lesson.case_ids)) == lesson.content

    def _rows(self, case_ids: Collection[str]) -> pl.DataFrame:
        return (
            self.cases.filter(pl.col("case_id").is_in(case_ids))
            .select("case_id", "task_id", "state", "structured", "options", "reference")
            .collect(engine="streaming")
            .drop_nulls(["state", "reference"])
            .join(self.tasks.select("task_id", "merged_id", "draw", "current"), on="task_id")
            .sort("draw", "task_id", "case_id")
        )


def content_of(rows: pl.DataFrame) -> str:
    taught = rows.sort("case_id").select("case_id", "state", "structured", "options", "reference")
    return digest([digest(row) for row in taught.iter_rows()])
