"""Which choices may reach a model."""

import polars as pl

from jc_pipeline.choices.review.reviewed import approved_ids
from jc_pipeline.core.choice import ORIGIN
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CHOICES


def cleared_choices(study: Study) -> pl.DataFrame:
    """Those found in traces that choices.yaml approves now, and all others, which the user asked for."""
    approved = pl.col("choice_id").is_in(list(approved_ids(study)))
    return study.tables.read(CHOICES).filter((pl.col("origin") != ORIGIN) | approved)
