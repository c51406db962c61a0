"""Some instrumentation logs no reply for a call that picks a tool. The tool steps that follow it show the pick."""

import polars as pl

from jc_pipeline.core.calls import Message, ToolCall
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS


def with_recovered_tools(study: Study, calls: pl.DataFrame, replied: pl.Expr) -> pl.DataFrame:
    """Adds `recovered` to calls that have `step_id` and `tools`: the tools run before the agent's next call."""
    if calls.select((pl.col("tools").is_null() | replied).all()).item():
        return calls.with_columns(recovered=pl.lit(None, pl.String))
    offers = calls.lazy().select("step_id", "tools", replied=replied).drop_nulls("tools")
    steps = (
        study.tables.scan(STEPS)
        .filter(pl.col("kind") != "other")
        .select("trace_id", "step_id", "kind", "name", "error")
    )
    steps = steps.join(offers, on="step_id", how="left", maintain_order="left")

    def of_last_call(value: pl.Expr) -> pl.Expr:
        return pl.when(pl.col("tools").is_not_null()).then(value).forward_fill().over("trace_id")

    picks = (
        steps.with_columns(
            caller=of_last_call(pl.col("step_id")),
            offered=of_last_call(pl.col("tools")).cast(pl.String).str.split("\n"),
            silent=of_last_call(~pl.col("replied") & pl.col("error").is_null()),
        )
        .filter("silent", pl.col("kind") == "tool", pl.col("offered").list.contains(pl.col("name")))
        .group_by(step_id="caller")
        .agg(recovered=pl.col("name").str.join("\n"))
    )
    return calls.join(picks.collect(), on="step_id", how="left", maintain_order="left")


def recovered_reply(tools: str | None) -> Message | None:
    """Its arguments are unknown, which is not the same as none: the call can never count as saved."""
    return (
        Message("assistant", tool_calls=[ToolCall(name, "(not logged)") for name in tools.split("\n")])
        if tools
        else None
    )
