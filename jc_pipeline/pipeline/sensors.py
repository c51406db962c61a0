"""What starts runs by itself."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import dagster as dg
from polars.exceptions import PanicException

from jc_pipeline.harness.experiment import lend_keys
from jc_pipeline.pipeline.freshness import (
    IMPORT,
    INPUTS_TAG,
    SCAN,
    TEST,
    attempt,
    exports_stamp,
    has_sources,
    is_done,
    tests_stamp,
)
from jc_pipeline.pipeline.jobs import import_job, retest_job, run_config, scan_job, test_job
from jc_pipeline.pipeline.outside_assets import record_inputs
from jc_pipeline.pipeline.partitions import all_partitions
from jc_pipeline.pipeline.resources import StudyFolder
from jc_pipeline.pipeline.tasks import has_work
from jc_pipeline.scan.saved import scans_stamp
from jc_pipeline.study.damage import explained
from jc_pipeline.study.folder import Study
from jc_pipeline.trials.assignments import moved_checkpoints

Tick = dg.RunRequest | dg.SkipReason
Watcher = Callable[[dg.SensorEvaluationContext, Study], Tick]
Context = TypeVar("Context", dg.SensorEvaluationContext, dg.ScheduleEvaluationContext)

UNFINISHED = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
_AUTOMATIC_TAG = "jcp/automatic"


def _reason_to_wait(study: Study, instance: dg.DagsterInstance) -> str | None:
    if not study.trusted:
        return "This study was copied from elsewhere. Read its study.yaml, then `jcp run` it once to let sensors act."
    running = dg.RunsFilter(statuses=UNFINISHED, tags={_AUTOMATIC_TAG: "true"})
    if study.is_locked("run") or study.is_locked("tables") or instance.get_run_ids(running, limit=1):
        return "Another run is working on the study."
    return None


def _ticked(watch: Callable[[Context, Study], Tick], context: Context, folder: StudyFolder) -> Tick:
    try:
        study = folder.open()
        reason = _reason_to_wait(study, context.instance)
        return dg.SkipReason(reason) if reason else watch(context, study)
    except (Exception, PanicException) as error:
        # Not thoroughly, since the next tick is seconds away.
        if sentence := explained(Study(Path(folder.root)), error, thorough=False):
            return dg.SkipReason(sentence)
        raise


def study_sensor(job: Any, seconds: int) -> Callable[[Watcher], dg.SensorDefinition]:
    def define(watch: Watcher) -> dg.SensorDefinition:
        def tick(context: dg.SensorEvaluationContext, folder: StudyFolder) -> Tick:
            return _ticked(watch, context, folder)

        return dg.sensor(
            name=watch.__name__,
            description=watch.__doc__,
            job=job,
            minimum_interval_seconds=seconds,
            default_status=dg.DefaultSensorStatus.RUNNING,
        )(tick)

    return define


def run_request(tags: dict[str, str], **options: Any) -> dg.RunRequest:
    return dg.RunRequest(run_config=run_config(**options), tags={**tags, _AUTOMATIC_TAG: "true"})


def is_new(context: dg.SensorEvaluationContext, study: Study, job: str, stamp: str) -> bool:
    """Each state of the inputs is tried once, so that a run that fails is not repeated without end."""
    tried = context.cursor == (cursor := f"{stamp} {attempt(study)}")
    context.update_cursor(cursor)
    return not tried and not is_done(study, job, stamp)


@study_sensor(None, seconds=10)
def changed_inputs(context: dg.SensorEvaluationContext, study: Study) -> Tick:
    """Starts nothing. It records new versions of the study's files, which marks what was made from them as stale."""
    changed = record_inputs(study, context.instance)
    return dg.SkipReason(f"New versions of {', '.join(changed)}." if changed else "No input has changed.")


@study_sensor(import_job, seconds=3)
def new_exports(context: dg.SensorEvaluationContext, study: Study) -> Tick:
    """Imports files that appear or change in exports/ and the study's sources, and newly recorded traffic."""
    stamp = exports_stamp(study)
    if not has_sources(study) or not is_new(context, study, IMPORT, stamp):
        return dg.SkipReason("No file is new or changed.")
    return run_request({INPUTS_TAG: stamp})


@study_sensor(test_job, seconds=2)
def approved_choices(context: dg.SensorEvaluationContext, study: Study) -> Tick:
    """Runs the tests when choices.yaml, study.yaml, the harness or the imported data change."""
    if not has_work(study):
        all_partitions(study, context.instance)
        return dg.SkipReason("Waiting for approval in choices.yaml.")
    stamp = tests_stamp(study)
    if not is_new(context, study, TEST, stamp) or not (partitions := all_partitions(study, context.instance)):
        return dg.SkipReason("Nothing has changed since the last run.")
    return run_request({**partitions, INPUTS_TAG: stamp})


@study_sensor(retest_job, seconds=30)
def new_checkpoints(context: dg.SensorEvaluationContext, study: Study) -> Tick:
    """Tests a candidate again when its folder, its Hugging Face revision or its endpoint's version changes."""
    lend_keys(study)
    moved = moved_checkpoints(study)
    if not is_new(context, study, "checkpoints", json.dumps(moved)) or not moved:
        return dg.SkipReason("No candidate has a new version.")
    return run_request(all_partitions(study, context.instance), candidates=list(moved))


@study_sensor(scan_job, seconds=5)
def changed_tables(context: dg.SensorEvaluationContext, study: Study) -> Tick:
    """Scans a table again when its file changes."""
    if not study.settings.scans or not is_new(context, study, SCAN, stamp := scans_stamp(study)):
        return dg.SkipReason("No scanned table has changed.")
    return run_request({INPUTS_TAG: stamp})


@dg.schedule(job=retest_job, cron_schedule="0 3 * * *")
def nightly_retest(context: dg.ScheduleEvaluationContext, folder: StudyFolder) -> Tick:
    """Replays stored cases on each candidate's latest version, and asks again what failed. Off until switched on."""
    return _ticked(_retest, context, folder)


def _retest(context: dg.ScheduleEvaluationContext, study: Study) -> Tick:
    if not has_work(study) or not (partitions := all_partitions(study, context.instance)):
        return dg.SkipReason("There are no cases to test.")
    return run_request(partitions, candidates=list(study.settings.tested))
