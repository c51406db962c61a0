"""Counts once a model call that was logged as several spans. The innermost is the call; the rest are `other`."""

import polars as pl

from jc_pipeline.traces.joining.tree import nearest

USAGE = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
_TWIN_MICROSECONDS = 20_000
_MOST_WRAPPERS = 8

_row = pl.int_range(pl.len(), dtype=pl.UInt32)
_is_call = pl.col("kind") == "llm"


def count_once(steps: pl.DataFrame) -> pl.DataFrame:
    """Needs the column `parent`. Adds `wrapper_at`."""
    steps = steps.with_columns(wrapper_at=pl.lit(None, pl.Int64))
    if steps["format"].is_in(["call-log", "conversation"]).all():
        return steps
    # A call made inside a tool is a call of its own, so the search for a wrapper stops at a tool.
    marks = steps.select(pl.when(pl.col("kind").is_in(["llm", "tool", "wrapper"])).then(_row)).to_series()
    steps = steps.with_columns(outer=nearest(marks, steps["parent"]).gather(steps["parent"]))
    is_tool, in_tool = pl.col("kind") == "tool", pl.col("kind").gather("outer") == "tool"
    same_name = (pl.col("name").gather("outer") == pl.col("name")) & (pl.col("parent") == pl.col("outer"))
    is_wrapped = pl.when(is_tool).then(in_tool & same_name).otherwise(~in_tool & (pl.col("kind") != "other"))
    steps = steps.with_columns(outer=pl.when(is_wrapped).then("outer"))
    steps = _borrow(_demote(steps, steps["outer"]))
    steps = steps.with_columns(outer=_twins(steps))
    steps = _borrow(_demote(steps, steps["outer"]))
    if (steps["kind"] == "wrapper").any():
        is_wrapper = pl.col("kind") == "wrapper"
        steps = steps.with_columns(
            pl.when(~is_wrapper).then(pl.col(*USAGE, "cost_usd")),
            kind=pl.when(is_wrapper).then(pl.lit("other")).otherwise("kind"),
        )
    return steps.drop("outer")


def _demote(steps: pl.DataFrame, wrappers: pl.Series) -> pl.DataFrame:
    if wrappers.null_count() == len(wrappers):
        return steps
    return steps.with_columns(steps["kind"].clone().scatter(wrappers.drop_nulls().unique(), "wrapper"))


def _borrow(steps: pl.DataFrame) -> pl.DataFrame:
    """What the inner span lacks is taken from a wrapper that wraps nothing else."""

    def outer(name: str) -> pl.Expr:
        return pl.col(name).gather("from")

    def taken(when: pl.Expr, *names: str) -> list[pl.Expr]:
        return [pl.when(when).then(outer(name)).otherwise(name).alias(name) for name in names]

    steps = steps.with_columns(pl.when(_is_call).then("outer").alias("from"))
    for _ in range(_MOST_WRAPPERS):
        if steps["from"].null_count() == len(steps):
            break
        alone = pl.col("from").is_not_null() & pl.col("from").is_unique()
        fault = pl.col("prompt_fault")
        better_prompt = fault.is_null() | ((fault != "") & (outer("prompt_fault") == ""))
        steps = steps.with_columns(
            *taken(alone & better_prompt, "input_at", "prompt_fault"),
            *taken(alone & pl.col("reply_fault").is_null(), "output_at", "reply_fault", "calls_tools"),
            *taken(alone & pl.col("input_tokens").is_null(), *USAGE),
            *taken(alone & pl.col("cost_usd").is_null(), "cost_usd"),
            *(pl.coalesce(name, outer(name)) for name in ("declared_site", "agent", "model", "has_tools")),
            pl.coalesce("wrapper_at", outer("input_at")),
            outer("outer").alias("from"),
        )
    return steps.drop("from")


def _twins(steps: pl.DataFrame) -> pl.Series:
    """Two instrumentations can each log a call, side by side: with other names, the same usage and the same times."""
    alike = ["trace_id", "input_tokens", "output_tokens"]
    calls = (
        steps.lazy()
        .with_columns(row=_row)
        .filter(_is_call & ~pl.col("format").is_in(["call-log", "conversation"]))
        .select("row", "name", "start", "end", "declared_site", *alike)
        .drop_nulls([*alike, "start", "end"])
        .sort(*alike, "start")
    )
    site = pl.col("declared_site")
    is_twin = pl.all_horizontal(
        *(pl.col(name) == pl.col(name).shift() for name in alike),
        *(pl.col(name).diff().abs() <= _TWIN_MICROSECONDS for name in ("start", "end")),
        pl.col("name") != pl.col("name").shift(),
        (site == site.shift()).fill_null(True),
    )
    pairs = calls.select("row", twin=pl.when(is_twin).then(pl.col("row").shift())).drop_nulls().collect()
    return pl.repeat(None, len(steps), dtype=pl.UInt32, eager=True).scatter(pairs["row"], pairs["twin"])
