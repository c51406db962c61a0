"""What was observed in recorded traffic: availability, latency, agreement, accuracy and calibration."""

from collections.abc import Callable

import msgspec
import polars as pl

from jc_pipeline.shadow.recorded import PART, recorded_questions
from jc_pipeline.shadow.records import DROPPED
from jc_pipeline.shadow.traffic import traffic_of
from jc_pipeline.stats.rates import Moments, rate_interval
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, BASELINE, CHECKPOINTS
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.shadow import AGREEMENTS, GATES, TRAFFIC
from jc_pipeline.study.task_copies import merged_tasks
from jc_pipeline.verdicts.diagnostics import calibration_error

THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)

_SCOPES = {"all": ["model"], "type": ["model", "type"], "choice": ["model", "type", "choice_id"]}
_ERROR_LIMIT = 0.05
_ANSWERED = pl.col("answer").is_not_null()
_DISTRIBUTION_COUNTS = (pl.col("type") == "score") | pl.col("truth").is_not_null()
_NOUL = pl.col("type") == "noul"


def measure_traffic(study: Study) -> None:
    """Fill TRAFFIC, AGREEMENTS and GATES, for each candidate's current version and for the upstream."""
    if not study.tables.files(CASES, PART):
        return
    answers = _with_distributions(study, _current_answers(study))
    level = study.settings.level
    study.tables.write(TRAFFIC, traffic_of(study, answers))
    study.tables.write(AGREEMENTS, _in_each_scope(answers, lambda rows, keys: _agreements(rows, keys, level)))
    study.tables.write(GATES, _in_each_scope(answers.filter(pl.col("agrees").is_not_null()), _gates))


def _in_each_scope(answers: pl.DataFrame, measure: Callable[[pl.DataFrame, list[str]], pl.DataFrame]) -> pl.DataFrame:
    frames = (measure(answers, keys).with_columns(scope=pl.lit(scope)) for scope, keys in _SCOPES.items())
    return pl.concat(frames, how="diagonal")


def _cases(study: Study) -> pl.LazyFrame:
    cases = study.tables.scan(CASES, PART)
    soft_truths = recorded_questions(study).select("case_id", "soft_truth").drop_nulls()
    return (
        cases.join(merged_tasks(cases).lazy(), on=["choice_id", "task_id"])
        .join(soft_truths, on="case_id", how="left")
        .select(pl.col("case_id", "step_id", "merged_id").hash(), "reference", "truth", "soft_truth")
    )


def _current_answers(study: Study) -> pl.DataFrame:
    """Ids are hashed, which more than halves the memory that a long study takes."""
    tables, pair = study.tables, ["choice_id", "model"]
    # A version found by asking the candidate is newer than one seen in the records.
    checkpoints = pl.concat([tables.scan(CHECKPOINTS, PART), tables.scan(CHECKPOINTS, "all")])
    current = checkpoints.filter("current").unique(pair, keep="last").select(*pair, "model_version", "current")
    answers = (
        tables.scan(ANSWERS)
        .join(tables.scan(CHOICES, PART).select("choice_id", "type"), on="choice_id", maintain_order="left")
        .join(current, on=[*pair, "model_version"], how="left", maintain_order="left")
        .filter(pl.col("current") | (pl.col("model") == BASELINE))
        .with_columns(pl.col("case_id").hash())
        .join(_cases(study), on="case_id", maintain_order="left")
        .select(
            pl.col("model", "model_version", "type", "choice_id").cast(pl.Categorical),
            pl.col("case_id", "step_id", "merged_id", "answer", "confidence", "truth", "soft_truth"),
            pl.col("latency_ms", "cost_usd"),
            probabilities=pl.when(_DISTRIBUTION_COUNTS).then("probabilities"),
            held_back=pl.col("held_back").is_not_null(),
            dropped=pl.col("error").eq_missing(DROPPED),
            agrees=pl.when(pl.col("model") != BASELINE, pl.col("reference").is_not_null()).then(
                pl.col("answer").eq_missing(pl.col("reference"))
            ),
            right=pl.when(pl.col("truth").is_not_null()).then(pl.col("answer").eq_missing(pl.col("truth"))),
        )
        .collect(engine="streaming")
    )
    # Where a replay asked again, an answer outranks a failure, and a failure a drop.
    best_first = answers.select("case_id", "model", merit=2 * _ANSWERED - pl.col("dropped")).with_row_index()
    best = best_first.sort("merit", descending=True, maintain_order=True).unique(["case_id", "model"], keep="first")
    return answers if best.height == answers.height else answers[best["index"].sort()]


def _with_distributions(study: Study, answers: pl.DataFrame) -> pl.DataFrame:
    """Add P(true), the Brier score, and a score's distance from the upstream's."""
    options = dict(study.tables.read(CHOICES, PART).select("choice_id", "options").iter_rows())
    needed = answers.filter(_ANSWERED, _DISTRIBUTION_COUNTS)
    columns = needed.select("choice_id", "type", "answer", "probabilities", "truth", "soft_truth")
    schema = dict.fromkeys(("p_true", "brier", "level"), pl.Float64)
    scores = pl.DataFrame([_scored(options[row[0]], *row[1:]) for row in columns.iter_rows()], schema, orient="row")
    upstream_level = pl.when(pl.col("model") == BASELINE).then("level").max().over("case_id")
    scores = needed.select("case_id", "model").hstack(scores)
    scores = scores.with_columns(
        gap=pl.when(pl.col("model") != BASELINE).then((pl.col("level") - upstream_level).abs())
    )
    return answers.join(scores.drop("level"), on=["case_id", "model"], how="left", maintain_order="left")


def _scored(
    options: list[str], kind: str, answer: str, probabilities: str | None, truth: str | None, soft_truth: str | None
) -> tuple[float | None, float | None, float | None]:
    shares = msgspec.json.decode(probabilities) if probabilities else {answer: 1.0}
    level = sum(place * shares.get(option, 0) for place, option in enumerate(options)) if kind == "score" else None
    if not probabilities or truth is None:
        return None, None, level
    gold = msgspec.json.decode(soft_truth) if soft_truth else {truth: 1.0}
    brier = sum((shares.get(option, 0) - gold.get(option, 0)) ** 2 for option in options)
    return (shares.get("true", 0), brier / 2, None) if kind == "noul" else (None, brier, level)


def _agreements(answers: pl.DataFrame, keys: list[str], level: float) -> pl.DataFrame:
    agrees, true = pl.col("agrees"), (pl.col("truth") == "true").filter(pl.col("p_true").is_not_null())
    positives = true.sum().cast(pl.Float64)
    rank_sum = pl.col("p_true").drop_nulls().rank().filter(true).sum()
    totals = answers.group_by(keys, maintain_order=True).agg(
        cases=pl.len(),
        answered=_ANSWERED.sum(),
        agreement=agrees.mean(),
        disagreed=(~agrees).sum(),
        judged=agrees.count(),
        independent=pl.col("merged_id").n_unique() == pl.len(),
        score_within_half=(pl.col("gap") <= 0.5).mean(),
        score_gap=pl.col("gap").mean(),
        labelled=pl.col("right").count(),
        accuracy=pl.col("right").mean(),
        brier=pl.col("brier").mean(),
        auroc=((rank_sum - positives * (positives + 1) / 2) / (positives * (true.len() - positives))).fill_nan(None),
    )
    hits, trials = (totals[name].cast(pl.Float64).to_numpy() for name in ("disagreed", "judged"))
    high = pl.Series(rate_interval(Moments(hits, trials, hits, hits, trials), 1 - level)[1])
    return (
        totals.with_columns(disagreement_high=pl.when("independent", pl.col("judged") > 0).then(high))
        .filter((pl.col("model") != BASELINE) | (pl.col("labelled") > 0))
        .join(_calibration_error(answers, keys), on=keys, how="left", maintain_order="left")
        .join(_coverage_at_error(answers, keys), on=keys, how="left", maintain_order="left")
    )


def _calibration_error(answers: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Nouls that share bins with other types go by their confidence too."""
    by_p_true = _NOUL & ("type" in keys)
    rows = answers.filter(pl.col("brier").is_not_null()).select(
        *keys,
        confidence=pl.when(by_p_true).then("p_true").otherwise("confidence"),
        disagreed=~pl.when(by_p_true).then(pl.col("truth") == "true").otherwise("right"),
    )
    return calibration_error(rows, keys)


def _coverage_at_error(answers: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Answers of equal confidence are taken together, and the first breach ends the run."""
    count, known = pl.col("len"), pl.col("confidence").is_not_null()
    within = ((pl.col("wrong").cum_sum() <= _ERROR_LIMIT * count.cum_sum()) & known).cum_min()
    return (
        answers.filter(pl.col("right").is_not_null())
        .group_by(*keys, "confidence")
        .agg(pl.len(), wrong=(~pl.col("right")).sum())
        .sort("confidence", descending=True, nulls_last=True)
        .group_by(keys)
        .agg(coverage_at_error=pl.when(known.any()).then(count.filter(within).sum() / count.sum()))
    )


def _gates(answers: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    def gate(threshold: float) -> pl.DataFrame:
        routed = (pl.col("confidence") >= threshold).fill_null(False) & ~pl.col("held_back")
        return answers.group_by(keys).agg(
            threshold=pl.lit(threshold),
            routed=routed.sum(),
            coverage=routed.mean(),
            agreement=pl.col("agrees").filter(routed).mean(),
        )

    return pl.concat(map(gate, THRESHOLDS)).sort(*keys, "threshold")
