"""Counts once a model call that was logged as several spans. The innermost is the call; the rest are `other`."""

import polars as pl

from jc_pipeline.traces.joining.tree import ROW, nearest, no_rows, text

USAGE = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
_TWIN_MICROSECONDS = 20_000
_MOST_WRAPPERS = 8

IN_A_TREE = ~pl.col("format").is_in(["call-log", "conversation"])
_is_call = pl.col("kind") == "llm"


def count_once(steps: pl.DataFrame, parents: pl.Series) -> pl.DataFrame:
    """Adds `wrapper_at`."""
    steps = steps.with_columns(wrapper_at=pl.lit(None, pl.Int64))
    if not steps.select(IN_A_TREE.any()).item():
        return steps
    # A call made inside a tool is a call of its own, so the search for a wrapper stops at a tool.
    marks = steps.select(pl.when(pl.col("kind") != "other").then(ROW)).to_series()
    steps = steps.with_columns(outer=nearest(marks, parents).gather(parents))
    is_tool, in_tool = pl.col("kind") == "tool", pl.col("kind").gather("outer") == "tool"
    same_name = (pl.col("name").gather("outer") == pl.col("name")) & (pl.col("outer") == parents)
    is_wrapped = pl.when(is_tool).then(in_tool & same_name).otherwise(~in_tool & (pl.col("kind") != "other"))
    steps = _borrow(_demote(steps.with_columns(outer=pl.when(is_wrapped).then("outer"))))
    steps = _borrow(_demote(steps.with_columns(outer=_twins(steps))))
    return steps.with_columns(kind=pl.when(pl.col("kind") != "wrapper").then("kind").otherwise(text("other"))).drop(
        "outer"
    )


def _demote(steps: pl.DataFrame) -> pl.DataFrame:
    is_wrapper = ROW.is_in(steps["outer"].drop_nulls().implode())
    return steps.with_columns(kind=pl.when(is_wrapper).then(text("wrapper")).otherwise("kind"))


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
            *(
                pl.coalesce(name, outer(name))
                for name in ("declared_site", "agent", "model", "service_tier", "has_tools")
            ),
            pl.coalesce("wrapper_at", outer("input_at")),
            outer("outer").alias("from"),
        )
    return steps.drop("from")


def _twins(steps: pl.DataFrame) -> pl.Series:
    """Two instrumentations can each log a call, side by side: with other names, the same usage and the same times."""
    alike = ["trace", "input_tokens", "output_tokens"]
    calls = (
        steps.lazy()
        .with_columns(row=ROW)
        .filter(_is_call & IN_A_TREE)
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
    return no_rows(len(steps)).scatter(pairs["row"], pairs["twin"])
