"""Keeping candidates' answers, and the versions that gave them."""

from collections.abc import Mapping

import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, CHECKPOINTS
from jc_pipeline.study.store import conform, frame_of
from jc_pipeline.trials.students.gate_store import discard_gated_answers

TEST_PARTS = "test-*"
ANSWER_KEY = ["case_id", "model", "model_version"]
_ROWS_PER_PART = 50_000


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
