"""Right answers from `jcp attach`, laid over cases whenever those are rebuilt."""

import polars as pl

from jc_pipeline.study.schemas.runs import ATTACHED_TRUTHS
from jc_pipeline.study.store import Frame, Store


def with_attached_truth(tables: Store, cases: Frame) -> Frame:
    """A truth for one call outranks one for its whole task, which outranks the case's own."""
    if not tables.files(ATTACHED_TRUTHS):
        return cases
    merged = cases.lazy()
    for key in ("task_id", "step_id"):
        attached = tables.scan(ATTACHED_TRUTHS).select("choice_id", key, attached="truth").drop_nulls()
        merged = (
            merged.join(attached, on=["choice_id", key], how="left", maintain_order="left")
            .with_columns(truth=pl.coalesce("attached", "truth"))
            .drop("attached")
        )
    return merged if isinstance(cases, pl.LazyFrame) else merged.collect()
