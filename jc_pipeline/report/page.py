"""report.html: one file that works offline."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.report.adoption import adoption
from jc_pipeline.report.call_map import call_map
from jc_pipeline.report.details import choice_details
from jc_pipeline.report.headline import at_each_budget
from jc_pipeline.report.html import render
from jc_pipeline.report.redaction import without_prompt_names
from jc_pipeline.report.side_by_side import walks
from jc_pipeline.report.summary import summarize
from jc_pipeline.report.text import SYNTHETIC
from jc_pipeline.report.traffic import one_off_questions
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.runs import ARMS
from jc_pipeline.study.schemas.shadow import AGREEMENTS, GATES

_MOST_ROWS = 60


def write_report(study: Study, redact: bool = False, output: Path | None = None) -> Path:
    summary = summarize(study, redact)
    advised = {advice.choice_id for advice in summary.advice}
    recommendations = [row for row in summary.recommendations if row["choice_id"] in advised]
    shown = dict(
        summary=summary,
        settings=study.settings,
        synthetic=SYNTHETIC,
        release=version("jc-pipeline"),
        redact=redact,
        most_rows=_MOST_ROWS,
        study_folder=None if redact else study.root,
        budgets=[] if summary.outdated else at_each_budget(study),
        details=choice_details(study, recommendations, summary.outdated, redact),
        call_map=call_map(study, [] if summary.outdated else summary.recommendations),
        walks=[] if redact else walks(study),
        adoption=None if redact else adoption(study),
        arms=_arms(study, redact),
        **_recorded_traffic(study),
    )
    page = render("report.html", **(without_prompt_names(study, shown) if redact else shown))
    write_atomically(output or study.report, page)
    return output or study.report


def _arms(study: Study, redact: bool) -> list[dict[str, Any]]:
    arms = study.tables.read(ARMS)
    if redact:
        # A note about stopped tasks ends by quoting the first one's error.
        arms = arms.with_columns(pl.col("notes").list.eval(pl.element().str.replace(r"(?s) The first: .*", "")))
    return arms.to_dicts() if (arms["arm"] != BASELINE).any() else []


def _recorded_traffic(study: Study) -> dict[str, Any]:
    agreements = study.tables.read(AGREEMENTS).sort(pl.col("scope") == "choice", -pl.col("cases"), maintain_order=True)
    agreements = agreements.filter(~pl.col("choice_id").is_in(list(one_off_questions(study))).fill_null(False))
    return {
        "agreements": agreements.head(_MOST_ROWS).sort("model", maintain_order=True).to_dicts(),
        "gates": study.tables.read(GATES).filter(pl.col("model") != BASELINE, scope="all").to_dicts(),
    }
