"""Puts steps into traces and tasks, with their final ids, kinds and order."""

import polars as pl

from jc_pipeline.traces.joining.tree import ROW, all_distinct, depths, first_rows, nearest, parent_rows, text
from jc_pipeline.traces.joining.wrappers import IN_A_TREE, USAGE, count_once

_kind = pl.col("kind")


def with_tasks(spans: pl.DataFrame, by_session: bool) -> pl.DataFrame:
    """Adds `trace`, a number. A trace's own record is a step only if nothing else of the trace was exported."""
    spans = spans.with_columns(trace=first_rows(spans["trace_id"].hash()))
    named = [name for name in (("task_id", "session_id") if by_session else ("task_id",)) if spans[name].count()]
    firsts = (spans[name].gather(first_rows(spans["trace"], spans[name].is_not_null())) for name in named)
    spans = spans.with_columns(task_id=pl.coalesce(*firsts, "trace_id")).drop("session_id", "repeats")
    if (spans["kind"] == "trace").any():
        spans = spans.filter(_kind.ne_missing("trace") | pl.col("trace").is_unique())
    return spans.with_columns(
        kind=pl.when(_kind.is_in(["llm", "tool", "wrapper"])).then(_kind).otherwise(text("other"))
    )


def arranged(steps: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Also returns the order that the rows belong in."""
    parents = parent_rows(steps, ["trace"])
    steps = count_once(steps, parents)
    # A span id need only be unique in its trace. The first step to use one keeps it as it is.
    step_id, parent_id = pl.col("span_id"), pl.col("parent_id")
    if not all_distinct(steps["span_id"].hash()):
        step_id = pl.when(step_id.is_first_distinct()).then(step_id).otherwise(pl.col("trace_id") + ":" + step_id)
        parent_id = pl.coalesce(step_id.gather(parents), parent_id)
    duration = pl.coalesce("duration_ms", (pl.col("end") - pl.col("start")) / 1000)
    steps = steps.with_columns(
        *(pl.when(_kind == "llm").then(name) for name in (*USAGE, "cost_usd") if steps[name].count()),
        step_id=step_id,
        parent_id=parent_id,
        agent=nearest(steps["agent"], parents),
        site=pl.when(_kind == "llm").then("declared_site"),
        started_at=pl.col("start").cast(pl.Datetime("us")),
        duration_ms=pl.when(duration >= 0).then(duration),
    )
    return steps.drop("start", "end"), _order(steps, parents)


def with_positions(steps: pl.DataFrame) -> pl.DataFrame:
    return steps.with_columns(position=ROW - pl.when(pl.col("trace").diff().ne_missing(0)).then(ROW).forward_fill())


def _order(steps: pl.DataFrame, parents: pl.Series) -> pl.Series:
    """By trace and time, then parents first, then as logged. A step with no time follows the one logged before it."""
    keys = steps.select("trace", when=nearest(steps["start"], parents), depth=pl.when(IN_A_TREE).then(depths(parents)))
    if 0 < keys["when"].null_count() < len(keys):
        keys = keys.with_columns(pl.col("when").forward_fill().over("trace"))
    names = [name for name in keys.columns if name == "trace" or keys[name].count()]
    return keys.select(pl.arg_sort_by(names, maintain_order=True)).to_series()
