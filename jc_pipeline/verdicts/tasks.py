"""The one rule for telling which tasks are copies of each other."""

import polars as pl


def merged_tasks(cases: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    """One row per choice and task: choice_id, task_id and `merged_id`, the least id among its copies.

    `cases` needs choice_id, task_id and state. Two tasks are copies when they hold the same set of states.
    A task with a null state is never a copy, since nothing shows it to be one.
    """
    states = cases.lazy().select(
        "choice_id", "task_id", digest=pl.col("state").hash(), unknown=pl.col("state").is_null()
    )
    return (
        states.unique()
        .group_by("choice_id", "task_id")
        .agg(pl.col("digest").sum(), pl.col("unknown").any())  # a wrapping sum, so order does not count
        .select(
            "choice_id",
            "task_id",
            merged_id=pl.when("unknown")
            .then("task_id")
            .otherwise(pl.col("task_id").sort().first().over("choice_id", "digest", "unknown")),
        )
        .collect(engine="streaming")
    )
