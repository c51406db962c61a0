"""The cases that are evidence. Those of a site's earlier versions are asked of no model."""

import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES

IN_USE = pl.col("current").fill_null(True)
FAIR_STEP = pl.col("while_routing").fill_null(False).not_()


def current_cases(study: Study, part: str = "*") -> pl.LazyFrame:
    return study.tables.scan(CASES, part).filter(IN_USE)
