"""Where the agent spends its calls today, and where it would with the recommended swaps."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.choices import CHOICES
from jc_pipeline.study.schemas.runs import RUN_STEPS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.schemas.traces import STEPS

_MOST_PLACES = 16
_MOST_FOLLOWERS = 3


def call_map(study: Study, recommendations: Sequence[Row]) -> list[Row]:
    """A row per site or tool, in the order in which tasks tend to reach them. Counts are per 1,000 tasks."""
    origin, steps = _steps(study)
    tasks = steps["task_id"].n_unique()
    steps = steps.with_columns(
        then=pl.col("place").shift(-1).over("run"), reached=pl.col("position").min().over("run", "place")
    )
    places = (
        steps.group_by("place", "is_tool")
        .agg(pl.len(), pl.col("reached").median(), pl.col("then").drop_nulls().value_counts(sort=True))
        .sort("len", "place", descending=True)
        .head(_MOST_PLACES)
        .sort("reached", "place")
    )
    site_of = dict(study.tables.read(CHOICES).filter(origin=origin).select("choice_id", "site").iter_rows())
    saved: Counter[str] = Counter()
    for row in recommendations:
        if row["verdict"] == "swap" and row["choice_id"] in site_of:
            saved[site_of[row["choice_id"]]] += row["calls_per_1000_tasks"] or 0
    return [
        {
            "place": place["place"],
            "is_tool": place["is_tool"],
            "before": (before := round(1000 * place["len"] / tasks, 2)),
            "saved": 0 if place["is_tool"] else min(before, round(saved[place["place"]], 2)),
            "then": [follower["then"] for follower in place["then"][:_MOST_FOLLOWERS]],
        }
        for place in places.iter_rows(named=True)
    ]


def _steps(study: Study) -> tuple[str, pl.DataFrame]:
    is_tool = (pl.col("kind") == "tool").alias("is_tool")
    origin, run, place = "traces", "trace_id", pl.when(is_tool).then("name").otherwise("site")
    steps = study.tables.scan(STEPS).filter(pl.col("kind") != "other")
    if not study.tables.count(STEPS):
        origin, run, place = "harness", "task_id", pl.col("name")
        steps = study.tables.scan(RUN_STEPS).filter(arm=BASELINE, mode="harness")
    columns = ("task_id", "position", is_tool, pl.col(run).alias("run"), place.fill_null("(unnamed)").alias("place"))
    return origin, steps.select(columns).collect().sort("run", "position")
