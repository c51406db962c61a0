"""Accuracy, which only a truth or a person's ruling can give."""

import polars as pl

from jc_pipeline.stats.paired import Differences
from jc_pipeline.stats.promise import Promise
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.verdicts import LABEL_SAMPLE, RULINGS
from jc_pipeline.verdicts.diagnostics import commonest
from jc_pipeline.verdicts.judged import Judged
from jc_pipeline.verdicts.rates import rates

_KEYS = ["entrant", "source"]
_PAIRED = dict.fromkeys(("difference", "difference_low", "difference_high", "p_value"), pl.Float64)
_ANSWERS = {
    "baseline": pl.col("reference"),
    "candidate": pl.col("answer"),
    "hybrid": pl.when("routed").then("answer").otherwise("reference"),
    "commonest": pl.col("commonest"),
}


def accuracy(study: Study, judged: Judged, routed: pl.DataFrame) -> pl.DataFrame:
    level = study.settings.level
    routed = routed.select("entrant", "case_id", "unit", "reference", "answer", "routed", "threshold", "truth")
    known = routed.drop_nulls("truth").with_columns(weight=1.0, source=pl.lit("truth"))
    ruled = routed.drop("truth").join(weighted_rulings(study), on="case_id").with_columns(source=pl.lit("rulings"))
    rows = pl.concat([known, ruled]).join(commonest(routed), on="entrant", how="left")
    rows = rows.with_columns(
        pl.col("weight") / pl.col("weight").mean().over(_KEYS),
        **{decider: answer.eq_missing(pl.col("truth")) for decider, answer in _ANSWERS.items()},
    ).select(*_KEYS, "unit", "threshold", "weight", *_ANSWERS)

    has_baseline = pl.col("entrant").is_in(_with_main_model(judged).implode())
    applies = {"baseline": has_baseline, "hybrid": has_baseline & pl.col("threshold").is_not_null()}
    tables = []
    for decider in _ANSWERS:
        part = rows.filter(applies.get(decider, True))
        table = rates(part, _KEYS, pl.col(decider), level, "weight").rename({"rate": "accuracy"})
        if decider in ("candidate", "hybrid"):
            paired = _against_baseline(part.filter(has_baseline), decider, level)
            table = table.join(paired, on=_KEYS, how="left", maintain_order="left")
        tables.append(table.with_columns(decider=pl.lit(decider)))
    return pl.concat(tables, how="diagonal")


def _with_main_model(judged: Judged) -> pl.Series:
    """A suite that was run with no baseline has its labels for references, and no main model to score."""
    answered = (pl.col("model") == BASELINE).any().over("choice_id")
    return judged.entrants.filter(pl.col("origin").ne_missing("shadow") | answered)["entrant"]


def _against_baseline(rows: pl.DataFrame, decider: str, level: float) -> pl.DataFrame:
    gain = (pl.col(decider).cast(pl.Float64) - pl.col("baseline")) * pl.col("weight")
    tasks = rows.group_by(*_KEYS, "unit").agg(pl.col("weight").sum(), gain=gain.sum())
    results = []
    for keys, group in tasks.partition_by(_KEYS, as_dict=True).items():
        gains, weights = group["gain"].to_numpy(), group["weight"].to_numpy()
        differences = Differences(gains, weights, Promise(level=level))
        results.append((*keys, gains.sum() / weights.sum(), *differences.interval(), differences.p_of_no_difference()))
    return pl.DataFrame(results, {**rows.select(_KEYS).schema, **_PAIRED}, orient="row")


def weighted_rulings(study: Study) -> pl.DataFrame:
    """case_id, truth and weight: how many cases of its stratum a ruling stands for.

    A stratum with no ruling cannot be estimated, so the cases that joined the sample with it are left out.
    """
    rulings = study.tables.read(RULINGS).select("case_id", truth="ruling")
    sample = study.tables.read(LABEL_SAMPLE).join(rulings, on="case_id", how="left")
    stratum = ["choice_id", "draw", "stratum"]
    return (
        sample.with_columns(ruled=pl.col("truth").count().over(stratum), size=pl.len().over(stratum))
        .filter((pl.col("ruled") > 0).all().over("choice_id", "draw"), pl.col("truth").is_not_null())
        .select("case_id", "truth", weight=pl.col("size") / pl.col("ruled"))
    )
