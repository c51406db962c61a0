"""The baseline arm of imported tasks: as logged, or sent again to a live main model."""

from collections import Counter
from collections.abc import Collection

from jc_pipeline.study.folder import Study
from jc_pipeline.trials.logged_runs import write_logged_runs
from jc_pipeline.trials.replay import replay


def run_baseline(study: Study, task_ids: Collection[str] | None = None, redo: bool = False) -> Counter[str]:
    """`task_ids` limits what is sent, and `redo` sends it even if it was sent before."""
    try:
        return replay(study, task_ids, redo)
    finally:
        write_logged_runs(study)
