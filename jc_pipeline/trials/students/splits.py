"""Which tasks a student may learn from and which judge it."""

import polars as pl
import xxhash

from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.student import SPLITS

FIT, TEST = "fit", "test"
MIN_TASKS = 10
_ENOUGH_TASKS = 2000
_ENOUGH_CASES = 8000
_TASK = ["choice_id", "task_id"]
_COPIES = ["choice_id", "merged_id"]


def share_to_test(tasks: int, cases: int) -> float:
    """Proof needs a few hundred tasks before it can begin, and gains little past a few thousand.

    Long tasks teach more each than short ones and prove no more, so more of them are tested.
    """
    best = 3.6 * tasks**-0.32 * (cases / tasks) ** 0.15  # fitted to the coverage that other shares gave
    enough = max(_ENOUGH_TASKS / tasks, _ENOUGH_CASES / cases)
    return float(min(0.6, max(1 / 3, best), enough))


def draw_of(task_id: str) -> float:
    """The same for a task in every choice, so that the choices of one call are tested on the same calls."""
    return (xxhash.xxh3_64_intdigest(task_id.encode()) >> 11) / 2**53


def assign_sides(study: Study, tasks: pl.DataFrame) -> pl.DataFrame:
    """Give new tasks their sides, and return `tasks` (choice_id, site, task_id, merged_id, cases) with side and draw.

    The share is never revised: that would weigh early and late traffic differently on the test side.
    """
    stored = study.tables.read(SPLITS)
    tasks = tasks.join(stored.select(*_TASK, "side", "draw"), on=_TASK, how="left")
    new = tasks.filter(pl.col("side").is_null()).select(*_TASK, "merged_id")
    if new.is_empty():
        return tasks

    # A copy of a task joins it. Should copies be on both sides, `test` sorts last and wins.
    copies = tasks.group_by(_COPIES).agg(pl.col("task_id").min(), pl.col("side").max(), pl.col("draw").min())
    copies = copies.join(new, on=_COPIES, how="semi").join(_shares(tasks, stored), on="choice_id")
    drawn = pl.Series([draw_of(task_id) for task_id in copies["task_id"]], dtype=pl.Float64)
    by_draw = pl.when(pl.col("draw") < pl.col("test_share")).then(pl.lit(TEST)).otherwise(pl.lit(FIT))
    copies = copies.with_columns(pl.col("draw").fill_null(drawn)).with_columns(pl.col("side").fill_null(by_draw))
    stored = pl.concat([stored, new.join(copies.drop("task_id"), on=_COPIES).select(stored.columns)])
    study.tables.write(SPLITS, stored.sort(_TASK))
    return tasks.drop("side", "draw").join(stored.select(*_TASK, "side", "draw"), on=_TASK)


def _shares(tasks: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Each choice's test share: its own, else its site's, else one sized to its site's largest choice."""
    sizes = tasks.group_by("choice_id", "site").agg(
        pl.col("merged_id").n_unique().alias("tasks"), pl.col("cases").sum()
    )
    sized = pl.Series([share_to_test(*size) for size in sizes.select("tasks", "cases").rows()], dtype=pl.Float64)
    fixed = pl.col("test_share")
    return (
        sizes.with_columns(sized=sized)
        .join(stored.group_by("choice_id").agg(fixed.first()), on="choice_id", how="left")
        .select("choice_id", pl.coalesce(fixed, fixed.min().over("site"), pl.col("sized").min().over("site")))
    )


def learnable(tasks: pl.DataFrame) -> pl.DataFrame:
    """The fitting side, less any task that has since grown into a copy of one on the test side."""
    return tasks.filter((pl.col("side") == FIT).all().over(_COPIES))
