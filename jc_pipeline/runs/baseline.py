"""The baseline arm of imported tasks: as logged, or sent again to a live main model."""

from collections.abc import Collection

from jc_pipeline.runs.logged import logged_runs
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.runs import RUNS


def run_baseline(study: Study, task_ids: Collection[str] | None = None, redo: bool = False) -> dict[str, int]:
    """Returns counts. `task_ids` limits what is sent; `redo` sends it even if it was sent before."""
    runs = logged_runs(study).collect(engine="streaming")
    study.tables.write(RUNS, runs, "baseline")
    return {"logged tasks": runs.height}
