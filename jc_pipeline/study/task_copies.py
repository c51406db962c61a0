"""The one rule for telling which tasks are copies of each other.

Two tasks of a choice are copies when they hold the same set of states, dates, clocks and request ids aside. A task with
a null state is never a copy, since nothing shows it to be one.
"""

import polars as pl

from jc_pipeline.core.variables import CLOCKS_AND_IDS

BARE_STATE = pl.col("state").str.replace_all(r"\\n?", " ").str.replace_all(CLOCKS_AND_IDS, "")  # JSON has escapes
COMMON = 5  # copies. Rarer tasks are as well sampled by a split as any other


def merged_tasks(cases: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    """One row per choice and task: choice_id, task_id and `merged_id`, the least id among its copies."""
    numbered = numbered_tasks(cases.lazy().select("choice_id", "task_id", "state"))
    numbered = numbered.with_columns(merged_id=pl.col("task_id").gather("unit"))
    return numbered.filter(pl.col("case") == pl.col("task")).select("choice_id", "task_id", "merged_id")


def numbered_tasks(cases: pl.LazyFrame) -> pl.DataFrame:
    """The cases without their states, and with three row numbers.

    `case` is the row's own, `task` that of its task's first row, and `unit` the `task` of its copy with the least id.
    """
    hashed = cases.with_columns(digest=BARE_STATE.hash(), unknown=pl.col("state").is_null()).drop("state")
    rows = hashed.collect(engine="streaming").with_row_index("case")
    rows = rows.with_columns(task=pl.col("case").min().over("choice_id", "task_id"))
    stateless = rows.filter("unknown")["task"]
    # Only a task whose every state recurs can be a copy, and most traffic has few.
    rows = rows.with_columns(recurs=pl.col("digest").is_duplicated())
    distinctive = pl.concat([stateless, rows.filter(~pl.col("recurs"))["task"]])
    ruled_out = pl.repeat(False, rows.height, eager=True).scatter(distinctive, True)
    copies = (
        rows.filter(~ruled_out.gather(rows["task"]))
        .unique(["task", "digest"])
        .group_by("task", "choice_id", "task_id")
        .agg(pl.col("digest").sum())  # a wrapping sum, so order does not count
        .sort("task_id")
        .select("task", unit=pl.col("task").first().over("choice_id", "digest"))
    )
    rows = rows.join(copies, on="task", how="left", maintain_order="left")
    return rows.with_columns(pl.col("unit").fill_null(pl.col("task"))).drop("digest", "unknown", "recurs")
