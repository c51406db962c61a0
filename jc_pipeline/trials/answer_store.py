"""Keeping candidates' answers, and the versions that gave them."""

from collections.abc import Mapping
from functools import cache

import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, CHECKPOINTS
from jc_pipeline.study.store import conform, frame_of
from jc_pipeline.trials.students.gate_store import discard_gated_answers

TEST_PARTS = "test-*"
ANSWER_KEY = ["case_id", "model", "model_version"]
_ROWS_PER_PART = 50_000
_MOST_HELD = 25_000
_NO_ANSWERS = frame_of(ANSWERS)


class AnswerStore:
    """What a trial reads and writes of the study's answers."""

    def __init__(self, study: Study) -> None:
        self.study = study

    def given_by(self, model: str, version: str, part: str = "*") -> pl.LazyFrame:
        return self.study.tables.scan(ANSWERS, part).filter(model=model, model_version=version)

    def add(self, answers: pl.DataFrame) -> None:
        store_answers(self.study, answers)

    def mark_current(self, model: str, versions: Mapping[str, str]) -> None:
        record_checkpoints(self.study, model, versions)


class StudentAnswers(AnswerStore):
    """Each choice's student has a trial of its own. The tables are read once for them all, and written in batches."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._by_version = cache(self._read)
        self._answers: list[pl.DataFrame] = []
        self._held = 0
        self._versions: dict[str, dict[str, str]] = {}

    def _read(self, model: str, part: str) -> dict[tuple[object, ...], pl.DataFrame]:
        own = self.study.tables.scan(ANSWERS, part).filter(model=model).select(*ANSWER_KEY, "asked", "error")
        return own.collect().partition_by("model_version", as_dict=True)

    def given_by(self, model: str, version: str, part: str = "*") -> pl.LazyFrame:
        return self._by_version(model, part).get((version,), _NO_ANSWERS).lazy()

    def add(self, answers: pl.DataFrame) -> None:
        self._answers.append(answers)
        self._held += answers.height
        if self._held >= _MOST_HELD:
            self.flush()

    def mark_current(self, model: str, versions: Mapping[str, str]) -> None:
        self._versions.setdefault(model, {}).update(versions)

    def flush(self) -> None:
        while self._versions:
            super().mark_current(*self._versions.popitem())
        answers, self._answers, self._held = self._answers, [], 0
        super().add(pl.concat([_NO_ANSWERS, *answers]))


def discard_answers(study: Study, keys: pl.DataFrame) -> None:
    """Remove the test answers that match a row of `keys`. Parts that hold none are not rewritten."""
    if keys.is_empty():
        return
    for path in study.tables.files(ANSWERS, TEST_PARTS):
        part = study.tables.scan(ANSWERS, path.stem)
        hit = part.join(keys.lazy(), on=keys.columns, how="semi").select("choice_id").unique().collect()
        if hit.height:
            discard_gated_answers(study, hit["choice_id"].to_list())
            study.tables.write(ANSWERS, part.join(keys.lazy(), on=keys.columns, how="anti").collect(), path.stem)


def store_answers(study: Study, answers: pl.DataFrame) -> None:
    """Add test answers, in place of earlier ones to the same cases from the same versions."""
    if answers.is_empty():
        return
    answers = conform(ANSWERS, answers)
    discard_answers(study, answers.select(ANSWER_KEY))
    number = max((int(path.stem.split("-")[1]) for path in study.tables.files(ANSWERS, TEST_PARTS)), default=0)
    last = study.tables.read(ANSWERS, f"test-{number:05}")
    if last.height < _ROWS_PER_PART:
        study.tables.write(ANSWERS, pl.concat([last, answers]), f"test-{number:05}")
    else:
        study.tables.write(ANSWERS, answers, f"test-{number + 1:05}")


def record_checkpoints(study: Study, model: str, versions: Mapping[str, str]) -> None:
    """Make these the candidate's current versions, by choice id. Earlier ones stay on record."""
    known = study.tables.read(CHECKPOINTS, "all").filter(pl.col("model") == model)
    rows = []
    earlier = known.rows_by_key("choice_id", named=True, include_key=True)
    for choice_id, version in versions.items():
        tried = earlier.get(choice_id, [])
        if all(row["model_version"] != version for row in tried):
            tried.append({"choice_id": choice_id, "model": model, "model_version": version, "number": len(tried) + 1})
        rows += [{**row, "current": row["model_version"] == version} for row in tried]
    study.tables.upsert(CHECKPOINTS, frame_of(CHECKPOINTS, rows), ["choice_id", "model", "model_version"])
