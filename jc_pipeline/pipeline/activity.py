"""What Dagster is doing for the study, as its page tells it."""

import dagster as dg

from jc_pipeline.pipeline.freshness import IMPORT, TEST, ask_again, exports_stamp, has_sources, is_done, tests_stamp
from jc_pipeline.pipeline.outside_assets import answers
from jc_pipeline.pipeline.run_notes import notes_of
from jc_pipeline.pipeline.tasks import has_work
from jc_pipeline.study.folder import Study
from jc_pipeline.study_page.runs import Run, RunState

_STATES: dict[dg.DagsterRunStatus, RunState] = {
    dg.DagsterRunStatus.SUCCESS: "done",
    dg.DagsterRunStatus.FAILURE: "failed",
    dg.DagsterRunStatus.CANCELED: "cancelled",
}
_STATISTICS = dg.AssetKey("statistics")


class Activity:
    def __init__(self, instance: dg.DagsterInstance) -> None:
        self._instance = instance

    def latest_runs(self, study: Study, most: int) -> list[Run]:
        return [
            Run(
                run_id=(run := record.dagster_run).run_id,
                job=run.job_name,
                state=_STATES.get(run.status, "running"),
                started=record.create_timestamp,
                notes=notes_of(study, run.run_id),
            )
            for record in self._instance.get_run_records(limit=most)
        ]

    def due_job(self, study: Study) -> str | None:
        if has_sources(study) and not is_done(study, IMPORT, exports_stamp(study)):
            return IMPORT
        return TEST if has_work(study) and not is_done(study, TEST, tests_stamp(study)) else None

    def has_unjudged_answers(self) -> bool:
        events = self._instance.get_latest_materialization_events([answers.key, _STATISTICS])
        answered, judged = events.get(answers.key), events.get(_STATISTICS)
        return bool(answered and judged and answered.timestamp > judged.timestamp)

    def run_again(self, study: Study) -> None:
        ask_again(study)
