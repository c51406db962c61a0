"""The staged records with repeats resolved: one row per question, and one per answer of each version."""

import polars as pl

from jc_pipeline.models.prices import Price, listed_price, stated_price
from jc_pipeline.shadow.records import DROPPED
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.shadow import RECORDED_ANSWERS, RECORDED_QUESTIONS

PART = "shadow"
UNKNOWN_VERSION = "unknown"

_CASE_ID = pl.format("{}/{}", "record_id", "name").alias("case_id")
_TOKENS = ("call_input_tokens", "call_output_tokens", "call_cached_tokens")


def recorded_questions(study: Study) -> pl.LazyFrame:
    """A record's questions stay together and in order."""
    staged = study.tables.scan(RECORDED_QUESTIONS).with_columns(_CASE_ID)
    latest = staged.group_by("case_id").agg(pl.col("read_order").max()).collect()
    return staged.join(latest.lazy(), on=["case_id", "read_order"], how="semi", maintain_order="left")


def recorded_answers(study: Study) -> pl.LazyFrame:
    """A drop gives way to any other reply from the same model, and a failure to a later answer."""
    error, order, pair = pl.col("error"), pl.col("read_order"), ("case_id", "model")
    dropped = error.eq_missing(DROPPED)
    last_answer = pl.when(error.is_null()).then(order).otherwise(0).max().over(pair)
    return (
        study.tables.scan(RECORDED_ANSWERS)
        .with_columns(_CASE_ID)
        .filter(error.is_null() | (order > last_answer), ~dropped | dropped.all().over(pair))
        .filter(order == order.max().over("record_id", "name", "model", "model_version"))
    )


def upstream_answers(study: Study) -> pl.LazyFrame:
    answers = recorded_answers(study).filter(pl.col("model") == BASELINE, pl.col("name").is_not_null())
    return answers.filter(pl.col("read_order") == pl.col("read_order").max().over("case_id"))


def with_costs(study: Study, answers: pl.DataFrame) -> pl.DataFrame:
    """Fill in `call_cost_usd` where the record states none."""
    keys = ["model", "model_version", *_TOKENS]
    calls = answers.filter(pl.col("call_cost_usd").is_null(), pl.col("error").is_null()).select(keys).unique()
    prices = {pair: _price(study, *pair) for pair in calls.select("model", "model_version").unique().iter_rows()}
    costs = [price and price.cost(*row[2:]) for row in calls.iter_rows() for price in [prices[row[:2]]]]
    priced = calls.with_columns(priced=pl.Series(costs, dtype=pl.Float64))
    return (
        answers.join(priced, on=keys, how="left", nulls_equal=True, maintain_order="left")
        .with_columns(pl.coalesce("call_cost_usd", pl.when(pl.col("error").is_null()).then("priced")))
        .drop("priced")
    )


def _price(study: Study, model: str, version: str | None) -> Price | None:
    settings = study.settings
    if model in settings.shadow.prices:
        return Price(settings.shadow.prices[model], 0.0)
    if model == BASELINE and settings.price_in is not None:
        return Price(settings.price_in, settings.price_out or 0.0)
    own = settings.candidates.get(model)
    return (own and stated_price(own)) or (listed_price(version) if version else None)
