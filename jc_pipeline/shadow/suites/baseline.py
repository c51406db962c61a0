"""Asking the main model about a suite's items, which, unlike traffic, come without its answers."""

from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path

import msgspec
import polars as pl

from jc_pipeline.core.journal import Journal
from jc_pipeline.core.progress import note, progress
from jc_pipeline.core.questions import Question, Request, state_from_columns
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.naming import ModelName
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.shadow.recorded import recorded_questions, upstream_answers
from jc_pipeline.shadow.records import Record, Reply
from jc_pipeline.shadow.stuntdouble.config import Stuntdouble
from jc_pipeline.study.folder import Study
from jc_pipeline.study.model_names import models_in
from jc_pipeline.study.schemas.answers import BASELINE


def suite_baseline(study: Study, flag: str | None, config: Path | None) -> tuple[str, ModelSettings] | None:
    """It is not saved, since a baseline in study.yaml is also sent the study's traces."""
    if flag:
        given = ModelName.parse(flag, unnamed=BASELINE)
        return given.name, given.settings(models_in(study), study.root)
    if config:
        stuntdouble = Stuntdouble(config)
        return stuntdouble.star_name, stuntdouble.settings_of(stuntdouble.config.star)
    if study.settings.baseline:
        return BASELINE, study.settings.baseline
    if upstream_answers(study).select(pl.len()).collect().item() == 0:
        note("There is no --baseline, so the labels are the reference.")
    return None


def ask_baseline(study: Study, name: str, settings: ModelSettings) -> None:
    """Only about imported items that it has not answered. Each reply is added to the records as it comes."""
    requests = dict(_unanswered(study))
    if not requests:
        return
    with (
        Evaluator.of(study, name, settings) as evaluator,
        closing(Journal(study.records)) as journal,
        progress(f"Asking {name}", len(requests)) as advance,
    ):
        note(f"{name}: {evaluator.estimate(requests.values())}")
        for record_id, response in zip(requests, evaluator.evaluate_all(requests.values()), strict=True):
            journal.append(msgspec.json.encode(Record(record_id, replies={BASELINE: Reply.of(response)})))
            advance(1)


def _unanswered(study: Study) -> Iterator[tuple[str, Request]]:
    items = recorded_questions(study).filter(pl.col("suite"), pl.col("state").is_not_null())
    open_questions = items.join(upstream_answers(study).filter(pl.col("error").is_null()), on="case_id", how="anti")
    rows = items.join(open_questions, on="record_id", how="semi", maintain_order="left").collect()
    for record_id, group in groupby(rows.iter_rows(named=True), lambda row: row["record_id"]):
        asked = list(group)
        questions = {row["name"]: msgspec.json.decode(row["definition"], type=Question) for row in asked}
        yield record_id, Request(state_from_columns(asked[0]["state"], asked[0]["structured"]), questions)
