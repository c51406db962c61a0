"""What a study holds after an import, and what to do next."""

from typing import Any

import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CHOICES
from jc_pipeline.study.schemas.traces import PROBLEMS, STEPS

_PROBLEMS_SHOWN = 5


def inventory(study: Study) -> dict[str, Any]:
    counts = study.tables.scan(STEPS).select(
        traces=pl.col("trace_id").n_unique(),
        tasks=pl.col("task_id").n_unique(),
        steps=pl.len(),
        model_calls=(pl.col("kind") == "llm").sum(),
        tool_calls=(pl.col("kind") == "tool").sum(),
    )
    choices = study.tables.read(CHOICES).select(
        "choice_id", "site", "field", "type", "options", "options_from", "cases", "approved", "writes"
    )
    return {
        **counts.collect().row(0, named=True),
        "problems": study.tables.count(PROBLEMS),
        "first_problems": study.tables.scan(PROBLEMS).head(_PROBLEMS_SHOWN).collect().to_dicts(),
        "choices": choices.to_dicts(),
    }
