"""Sets aside what an agent logged while it was routing, which shows the main model on the hard cases alone."""

from datetime import datetime, timedelta

import polars as pl

from jc_pipeline.core.routing_marks import FAIR, ROUTED
from jc_pipeline.traces.joining.tree import text

# A sign may be as rare as one audit in fifty calls, and an agent may be quiet for days.
_A_SIGN_LASTS = timedelta(days=7)
_WHY = "The agent was routing, so its own traces are no fair sample."


def with_routed_tasks_aside(steps: pl.DataFrame, audited_at: list[datetime]) -> tuple[pl.DataFrame, list[str]]:
    """Their model calls become `other` steps. What a router logged of tasks drawn at random stays.

    The signs of routing are such a log, the times of one that was not imported, and a reply that is marked as ours.
    """
    drawn = steps["trace_id"].cast(pl.String).str.starts_with(FAIR).fill_null(False)
    sign = drawn | steps["model"].cast(pl.String).str.contains(ROUTED, literal=True).fill_null(False)
    if not (sign.any() or audited_at):
        return steps, []
    rows = steps.select("task_id", "source", at="started_at").with_columns(drawn=drawn, sign=sign)
    signs = rows.filter("sign")["at"].drop_nulls().extend(pl.Series(audited_at, dtype=pl.Datetime("us"))).sort()
    marked, lately = pl.col("sign") & ~pl.col("drawn"), sign
    if len(signs):
        passed = signs.search_sorted(rows["at"].fill_null(signs[0]), side="right").cast(pl.Int64)
        latest = signs.gather((passed - 1).clip(0))
        lately = sign | ((passed > 0) & (rows["at"] - latest < _A_SIGN_LASTS)).fill_null(False)
    undated = pl.col("at").is_null().all().over("task_id") & marked.any().over("source")
    rows = rows.with_columns(lately=lately, undated=undated)
    aside = (
        rows.select(((pl.col("lately") | pl.col("undated")) & ~pl.col("drawn")).any().over("task_id")).to_series()
        & ~drawn
    )
    is_call = aside & (steps["kind"] == "llm")
    steps = steps.with_columns(
        while_routing=aside,
        kind=pl.when(is_call).then(text("other")).otherwise("kind"),
        replayable=pl.col("replayable") & ~is_call,
        replay_note=pl.when(is_call).then(text(_WHY)).otherwise("replay_note"),
    )
    note = (
        f"Tasks set aside: {steps['task_id'].filter(aside).n_unique():,}. {_WHY} Verdicts rest on the tasks that the "
        "proxy or Router held out: import the policy's audit folder if it is outside the study."
    )
    return steps, [note] if aside.any() else []
