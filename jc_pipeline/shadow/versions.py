"""The versions of a recorded question: its wording, and the upstream model that answered it."""

import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.shadow.recorded import PART
from jc_pipeline.stats.succession import still_in_use

_PLACE = ["site", "name"]
_VERSION = [*_PLACE, "question_key", "main_model"]


def with_versions(cases: pl.DataFrame) -> pl.DataFrame:
    """Adds `current` and `choice_key`. A model that answers a question beside another makes a choice of its own."""
    named = pl.coalesce(pl.col("main_model").forward_fill().backward_fill().over(_PLACE), "asked_for")
    cases = cases.with_columns(main_model=pl.when(~pl.col("suite")).then(named))
    tasks = cases.filter(~pl.col("suite")).select(*_VERSION, "task_id", "at", "read_order").sort("at", "read_order")
    tasks = tasks.unique([*_VERSION, "task_id"], keep="first", maintain_order=True).with_row_index()
    tasks = tasks.with_columns(version=pl.col("index").min().over(_VERSION))
    rivals = tasks.filter(pl.col("version").n_unique().over(_PLACE) > 1).partition_by(_PLACE)
    ended = [number for own in rivals for number in {*own["version"]} - {*still_in_use(own["version"].to_numpy())}]
    versions = tasks.filter(pl.col("index") == pl.col("version")).with_columns(current=~pl.col("version").is_in(ended))
    first_model = pl.col("main_model").filter("current").first().over("question_key")
    beside = versions.select(pl.col("current") & pl.col("main_model").ne_missing(first_model)).to_series()
    keys = [
        digest(key, model)[:10] if is_beside else key
        for (key, model), is_beside in zip(versions.select(_VERSION[2:]).iter_rows(), beside, strict=True)
    ]
    versions = versions.select(*_VERSION, "current", choice_key=pl.Series(keys, dtype=pl.Categorical))
    return cases.join(versions, on=_VERSION, how="left", nulls_equal=True, maintain_order="left").with_columns(
        pl.col("current").fill_null(True), choice_key=pl.coalesce("choice_key", "question_key")
    )


def version_history(cases: pl.DataFrame) -> pl.DataFrame:
    """Rows of VERSIONS."""
    versions = (
        cases.filter(~pl.col("suite"))
        .group_by(*_VERSION, "choice_id", "current")
        .agg(pl.min("read_order"), first_at=pl.min("at"), last_at=pl.max("at"), calls=pl.len())
        .sort("first_at", "read_order")
    )
    model, before = pl.col("main_model"), pl.col("main_model").shift().over(_PLACE)
    change = (
        pl.when(pl.col("question_key") != pl.col("question_key").shift().over(_PLACE))
        .then(pl.lit("the question is worded otherwise"))
        .otherwise(pl.format("the main model is {}, not {}", model, before))
    )
    return versions.with_columns(
        origin=pl.lit(PART), model=model, change=change, number=pl.int_range(1, pl.len() + 1).over(_PLACE)
    )
