"""What has changed since the results were worked out, so that none is shown under the wrong settings."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import msgspec
import polars as pl

from jc_pipeline.choices.review.reviewed import reviewed_choices
from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.digest import digest
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.traces import STEPS

# Stored answers are enough to apply these.
JUDGING = frozenset({"budget", "budget_of", "level", "cases_per_task", "margin", "monthly_tasks"})
PRICES = frozenset({"price_in", "price_out", "shadow.prices"})
# These two are no settings.
DATA, CHOICES_EDITED = "data", "choices"
_NEED_A_RUN = {"task_is", "harness", "baseline", "shadow"}
_RECORD = "results-settings.json"


def record_settings(study: Study, names: Collection[str] | None = None) -> None:
    """Note that the results stand on these settings, or on all, as they are now."""
    now = {name: value for name, value in _digests(study).items() if names is None or name in names}
    write_atomically(study.state / _RECORD, msgspec.json.encode(_recorded(study) | now, order="sorted"))


def edits(study: Study) -> set[str]:
    then = _recorded(study)
    return {name for name, value in _digests(study).items() if then.get(name, value) != value} if then else set()


@contextmanager
def keeping_edits(study: Study) -> Iterator[None]:
    """What is edited on entering still is on leaving."""
    edited = edits(study)
    then = {name: value for name, value in _recorded(study).items() if name in edited}
    yield
    if then:
        write_atomically(study.state / _RECORD, msgspec.json.encode(_recorded(study) | then, order="sorted"))


def _recorded(study: Study) -> dict[str, str]:
    path = study.state / _RECORD
    return msgspec.json.decode(path.read_bytes(), type=dict[str, str]) if path.exists() else {}


def _digests(study: Study) -> dict[str, str]:
    values = study.settings.model_dump(include={*JUDGING, *PRICES, *_NEED_A_RUN})
    values["shadow.prices"] = values["shadow"].pop("prices")
    values["candidates"] = {name: model.result_settings for name, model in study.settings.tested.items()}
    values[CHOICES_EDITED] = reviewed_choices(study)
    answers = study.tables.scan(ANSWERS).select(pl.len(), pl.col("differs").count()).collect().row(0)
    values[DATA] = study.tables.count(STEPS), study.tables.count(CASES), answers
    return {name: digest(value) for name, value in values.items()}
