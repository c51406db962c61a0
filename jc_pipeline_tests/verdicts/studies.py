"""Synthetic studies, written straight into the tables that the verdict engine reads."""

import numpy as np
import polars as pl

from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.store import frame_of


def _with(frame, columns):
    """A list or array gives a value per row; anything else is the value of every row."""
    return frame.with_columns(
        pl.Series(name, value, nan_to_null=True) if isinstance(value, list | np.ndarray) else pl.lit(value).alias(name)
        for name, value in columns.items()
    )


def _numbered(choice_id, count):
    number = pl.int_range(count).cast(pl.String)
    return pl.select(number=number, case_id=f"{choice_id}-" + number, choice_id=pl.lit(choice_id))


def add_choice(study, choice_id, count, choice=None, **columns):
    """By default each case is a task and a call of its own, costs a cent and has the reference `a`.

    A constant would do as well on those, so the reviewer is taken to have said that the other options may be missed.
    """
    row = {"choice_id": choice_id, "origin": "traces", "type": "choice", "options": ["a", "b", "c"], "approved": True}
    row["miss_budgets"] = '{"b": 1, "c": 1}'
    study.tables.write(CHOICES, frame_of(CHOICES, [{**row, "cases": count, **(choice or {})}]), choice_id)
    cases = _numbered(choice_id, count).with_columns(task_id="t" + pl.col("number"), step_id="case_id", state="case_id")
    defaults = {"reference": "a", "call_choices": 1, "needs_rest": False, "call_cost_usd": 0.01, "call_ms": 500.0}
    study.tables.write(CASES, _with(cases, {**defaults, **columns}), choice_id)


def add_answers(study, choice_id, count, model="student", version="v1", **columns):
    defaults = {"answer": "a", "confidence": 0.99, "cost_usd": 0.0, "latency_ms": 0.0}
    answers = _with(_numbered(choice_id, count), {**defaults, **columns, "model": model, "model_version": version})
    study.tables.write(ANSWERS, answers, f"{choice_id}-{model}-{version}")


def configure(study, **settings):
    with study.editing_settings() as document:
        document.update(settings)
