"""Puts steps into traces and tasks, with their final ids, kinds and order."""

import polars as pl

from jc_pipeline.traces.joining.tree import ROW, all_distinct, depths, first_rows, nearest, no_rows, parent_rows, text
from jc_pipeline.traces.joining.wrappers import IN_A_TREE, USAGE, count_once

_kind = pl.col("kind")


def with_tasks(spans: pl.DataFrame, by_session: bool) -> pl.DataFrame:
    """Adds `trace`, a number. A trace's own record is a step only if nothing else of the trace was exported."""
    spans = spans.with_columns(trace=first_rows(spans["trace_id"].hash()))

    def of_trace(name: str) -> pl.Series:
        return spans[name].gather(first_rows(spans["trace"], spans[name].is_not_null()))

    conversation = [of_trace("session_id")] if by_session and spans["session_id"].count() else []
    if spans["continues"].count():
        conversation.append(_first_traces(spans))
    if spans["prompt_key"].count() and (spans["format"] == "conversation").any():
        spans = _with_shared_ids_parted(spans)
    run = pl.coalesce(*conversation, "trace_id")
    spans = spans.with_columns(
        *(of_trace(name) for name in ("task_id", "user_id") if spans[name].count()), run_id=run
    ).with_columns(task_id=pl.coalesce("task_id", "run_id"))
    spans = spans.drop("session_id", "repeats", "prompt_key", "continues")
    if (spans["kind"] == "trace").any():
        spans = spans.filter(_kind.ne_missing("trace") | pl.col("trace").is_unique())
    return spans.with_columns(
        kind=pl.when(_kind.is_in(["llm", "tool", "wrapper"])).then(_kind).otherwise(text("other"))
    )


def _with_shared_ids_parted(spans: pl.DataFrame) -> pl.DataFrame:
    """Conversations that share a bare `id` are one task only if they open alike. The first keeps the id."""
    task, opening = pl.col("task_id"), pl.when(pl.col("format") == "conversation").then("prompt_key")
    differs = opening != opening.drop_nulls().first().over(task)
    return spans.with_columns(
        pl.when(differs).then(task + "-" + (opening % 10**10).cast(pl.String)).otherwise(task).alias("task_id")
    )


def _first_traces(spans: pl.DataFrame) -> pl.Series:
    """For calls that name no trace, the one that began their conversation. Those that open alike pair up in order."""
    calls = spans.select("trace", "prompt_key", "continues", "start").drop_nulls("prompt_key")
    calls = calls.sort("start", maintain_order=True)
    earlier = calls.select(continues="prompt_key", place=ROW.over("prompt_key"), parent="trace")
    later = calls.drop_nulls("continues").join(earlier.group_by("continues").len(), "continues", maintain_order="left")
    later = later.with_columns(place=ROW.over("continues") % pl.col("len")).join(earlier, ["continues", "place"])
    later = later.filter(pl.col("prompt_key") != pl.col("continues"))
    parents = no_rows(len(spans)).scatter(later["trace"], later["parent"])
    firsts = nearest(spans.select(pl.when(parents.is_null()).then("trace_id")).to_series(), parents)
    return firsts.gather(spans["trace"])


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
