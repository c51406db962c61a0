"""Accuracy, which only a truth or a person's ruling can give."""

import numpy as np
import polars as pl

from jc_pipeline.stats.paired import Differences
from jc_pipeline.stats.promise import Promise
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.verdicts import LABEL_SAMPLE, RULINGS
from jc_pipeline.verdicts.diagnostics import commonest
from jc_pipeline.verdicts.judged import Judged
from jc_pipeline.verdicts.rates import Groups

STRATUM = ["choice_id", "draw", "stratum"]
_KEYS = ["entrant", "from_rulings"]
_PAIRED = dict.fromkeys(("difference", "difference_low", "difference_high", "p_value"), pl.Float64)
_ANSWERS = {
    "baseline": pl.col("reference"),
    "candidate": pl.col("answer"),
    "hybrid": pl.when("routed").then("answer").otherwise("reference"),
    "commonest": pl.col("commonest"),
}


def accuracy(study: Study, judged: Judged, routed: pl.DataFrame) -> pl.DataFrame:
    level = study.settings.level
    routed = routed.select("entrant", "case_id", "unit", "reference", "answer", "routed", "truth", "threshold")
    known = routed.drop_nulls("truth").with_columns(weight=1.0, from_rulings=False)
    ruled = routed.drop("truth").join(weighted_rulings(study), on="case_id").with_columns(from_rulings=True)
    ruled = ruled.with_columns(pl.col("weight") / pl.col("weight").mean().over("entrant"))
    rows = pl.concat([known, ruled.select(known.columns)]).join(commonest(routed), on="entrant", how="left")
    rows = rows.select(
        *_KEYS, "unit", "weight", **{name: answer.eq_missing(pl.col("truth")) for name, answer in _ANSWERS.items()}
    )
    groups, tables = Groups(rows, _KEYS), []
    for decider in _ANSWERS:
        table = groups.rates(pl.col(decider), level, pl.col("weight")).rename({"rate": "accuracy"})
        if decider in ("candidate", "hybrid"):
            table = table.hstack(_against_baseline(groups, decider, level))
        tables.append(table.with_columns(decider=pl.lit(decider)))

    has_baseline = pl.col("entrant").is_in(_with_main_model(judged).implode())
    has_swap = pl.col("entrant").is_in(routed.drop_nulls("threshold")["entrant"].unique().implode())
    return (
        pl.concat(tables, how="diagonal")
        .filter(has_baseline | ~pl.col("decider").is_in(["baseline", "hybrid"]))
        .filter(has_swap | (pl.col("decider") != "hybrid"))
        .with_columns(
            pl.when(has_baseline).then(pl.col(*_PAIRED)),
            source=pl.when("from_rulings").then(pl.lit("rulings")).otherwise(pl.lit("truth")),
        )
    )


def _with_main_model(judged: Judged) -> pl.Series:
    """A suite that was run with no baseline has its labels for references, and no main model to score."""
    answered = (pl.col("model") == BASELINE).any().over("choice_id")
    return judged.entrants.filter(pl.col("origin").ne_missing("shadow") | answered)["entrant"]


def _against_baseline(groups: Groups, decider: str, level: float) -> pl.DataFrame:
    tasks = groups.totals(pl.col(decider).cast(pl.Int8) - pl.col("baseline"), pl.col("weight"))
    order = np.argsort(tasks.group, kind="stable")
    results: dict[bytes, tuple[float, ...]] = {}  # a suite can hold thousands of tiny groups, most of them alike
    rows = []
    for members in np.split(order, np.cumsum(np.bincount(tasks.group)))[:-1]:
        gains, weights = tasks.hits[members], tasks.trials[members]
        if (key := gains.tobytes() + weights.tobytes()) not in results:
            differences = Differences(gains, weights, Promise(level=level))
            results[key] = (gains.sum() / weights.sum(), *differences.interval(), differences.p_of_no_difference())
        rows.append(results[key])
    return pl.DataFrame(rows, _PAIRED, orient="row")


def weighted_rulings(study: Study) -> pl.DataFrame:
    """case_id, truth and weight: how many cases of its stratum a ruling stands for.

    A stratum with no ruling cannot be estimated, so the cases that joined the sample with it are left out.
    """
    rulings = study.tables.read(RULINGS).select("case_id", truth=pl.col("ruling").cast(pl.Categorical))
    sample = study.tables.read(LABEL_SAMPLE).join(rulings, on="case_id", how="left")
    return (
        sample.with_columns(ruled=pl.col("truth").count().over(STRATUM), size=pl.len().over(STRATUM))
        .filter((pl.col("ruled") > 0).all().over("choice_id", "draw"), pl.col("truth").is_not_null())
        .select("case_id", "truth", weight=pl.col("size") / pl.col("ruled"))
    )
