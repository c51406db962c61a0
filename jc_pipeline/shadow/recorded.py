"""The staged records with repeats resolved: one row per question, and one per answer of each version."""

import polars as pl

from jc_pipeline.models.cost.meter import price_of
from jc_pipeline.models.cost.prices import Price, listed_price, stated_price
from jc_pipeline.shadow.records import DROPPED
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.shadow import RECORDED_ANSWERS, RECORDED_QUESTIONS

PART = "shadow"
UNKNOWN_VERSION = "unknown"

_CASE_ID = pl.format("{}/{}", "record_id", "name").alias("case_id")
_ORDER = pl.col("read_order")
_TOKENS = ("call_input_tokens", "call_output_tokens", "call_cached_tokens")


def recorded_questions(study: Study) -> pl.LazyFrame:
    """A record's questions stay together and in order."""
    staged = study.tables.scan(RECORDED_QUESTIONS)
    repeats = _repeats(staged, "record_id", "name")
    return _without(staged, repeats.filter(_ORDER.lt(_ORDER.max().over("record_id", "name"))))


def recorded_answers(study: Study) -> pl.LazyFrame:
    """A drop gives way to any other reply from the same model, and a failure to a later answer.

    A candidate keeps one answer per version, and the upstream only its last.
    """
    staged, key = study.tables.scan(RECORDED_ANSWERS), ("record_id", "name", "model")
    error = pl.col("error")
    dropped = error.eq_missing(DROPPED)
    repeats = _repeats(staged, *key, also=("model_version", "error")).with_columns(
        group=pl.col("read_order").min().over(key),
        model_version=pl.when(pl.col("model") != BASELINE).then("model_version"),
    )
    last_answer = pl.when(error.is_null()).then(_ORDER).otherwise(-1).max().over("group")
    kept = repeats.filter(error.is_null() | _ORDER.gt(last_answer), ~dropped | dropped.all().over("group"))
    kept = kept.group_by("group", "model_version").agg(_ORDER.max())
    return _without(staged, repeats.join(kept, on="read_order", how="anti"))


def upstream_answers(study: Study) -> pl.LazyFrame:
    return recorded_answers(study).filter(pl.col("model") == BASELINE, pl.col("name").is_not_null())


def _repeats(staged: pl.LazyFrame, *key: str, also: tuple[str, ...] = ()) -> pl.DataFrame:
    """The rows that may share their key with another. Hashes find them without holding every key in memory."""
    hashes = staged.select(_ORDER, hash=pl.struct(key).hash()).collect(engine="streaming")
    shared = hashes.filter(pl.col("hash").is_duplicated())["read_order"]
    return staged.filter(_ORDER.is_in(shared.implode())).select(_ORDER, *key, *also).collect(engine="streaming")


def _without(staged: pl.LazyFrame, superseded: pl.DataFrame) -> pl.LazyFrame:
    return staged.filter(~_ORDER.is_in(superseded["read_order"].implode())).with_columns(_CASE_ID)


def with_costs(study: Study, answers: pl.DataFrame) -> pl.DataFrame:
    """Fill in `call_cost_usd` where the record states none."""
    keys = ["model", "model_version", *_TOKENS]
    calls = answers.filter(pl.col("call_cost_usd").is_null(), ~pl.col("failed")).select(keys).unique()
    prices = {pair: _price(study, *pair) for pair in calls.select("model", "model_version").unique().iter_rows()}
    costs = [price and price.cost(*row[2:]) for row in calls.iter_rows() for price in [prices[row[:2]]]]
    priced = calls.with_columns(priced=pl.Series(costs, dtype=pl.Float64))
    return (
        answers.join(priced, on=keys, how="left", nulls_equal=True, maintain_order="left")
        .with_columns(pl.coalesce("call_cost_usd", pl.when(~pl.col("failed")).then("priced")))
        .drop("priced")
    )


def _price(study: Study, model: str, version: str | None) -> Price | None:
    settings = study.settings
    if model in settings.shadow.prices:
        return Price(settings.shadow.prices[model], 0.0)
    if model == BASELINE and settings.price_in is not None:
        return Price(settings.price_in, settings.price_out or 0.0)
    own = settings.candidates.get(model)
    if own and (own.url or stated_price(own)):
        return price_of(own.model_copy(update={"model": version or own.model}))
    return listed_price(version) if version else None
