"""Running the graph from a command. Dagster is loaded only when some job has work to do."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jc_pipeline.choices.review.reviewed import set_approval
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note
from jc_pipeline.pipeline.freshness import (
    EVERY_TASK,
    IMPORT,
    INPUTS_TAG,
    LIVE,
    SCAN,
    TEST,
    exports_stamp,
    is_done,
    mark_done,
    tests_stamp,
)
from jc_pipeline.pipeline.results import upgrade
from jc_pipeline.pipeline.tasks import all_tasks, has_work
from jc_pipeline.policy.verify import prepare_verification
from jc_pipeline.scan.saved import scans_stamp
from jc_pipeline.study.folder import Study
from jc_pipeline.study.trial_folders import trial_folders


def run_study(
    study: Study,
    paths: Sequence[Path] = (),
    *,
    approve: Sequence[str] = (),
    tasks: Sequence[str] = (),
    candidates: Sequence[str] = (),
    limit: int | None = None,
    verify: bool = False,
) -> bool:
    """Import, then run what is approved up to the report. False means that nothing is approved yet.

    `tasks` are asked again, alone. `candidates` are the only ones asked, about their failed shadow answers too.
    """
    with study.locked("run"):
        upgrade(study)
        if verify:
            prepare_verification(study)
        _take_in(study, paths)
        try:
            if approve:
                set_approval(study, approve, True)
            if not has_work(study):
                _measure_live(study)
                return False
            if tasks:
                _redo(study, tasks, candidates)
            else:
                _test(study, candidates, limit, verify)
            return True
        finally:
            study.publish()  # for a run that ends before the report, which does this itself


def _take_in(study: Study, paths: Sequence[Path]) -> None:
    stamp = exports_stamp(study)
    if paths or not is_done(study, IMPORT, stamp):
        _execute(study, IMPORT, {INPUTS_TAG: stamp}, paths=list(map(str, paths)), publish_import=False)
    if study.settings.scans and not is_done(study, SCAN, stamp := scans_stamp(study)):
        _execute(study, SCAN, {INPUTS_TAG: stamp})


def _test(study: Study, candidates: Sequence[str], limit: int | None, verify: bool) -> None:
    tags = {INPUTS_TAG: tests_stamp(study)}
    if is_done(study, EVERY_TASK, tags[INPUTS_TAG]) and _can_be_skipped(study) and not verify:
        note("Nothing has changed since the last run.")
        _measure_live(study)
        return
    _execute(study, TEST, tags, candidates=list(candidates), limit=limit, verify=verify)
    if not (limit or candidates):
        mark_done(study, EVERY_TASK, tags)


def _measure_live(study: Study) -> None:
    """A run of the tests does this itself."""
    if trial_folders(study):
        _execute(study, LIVE, {})


def _redo(study: Study, tasks: Sequence[str], candidates: Sequence[str]) -> None:
    if unknown := sorted(set(tasks) - all_tasks(study)):
        raise InputError(f'There is no task {unknown[0]}. `jcp sql "SELECT DISTINCT task_id FROM runs"` lists them.')
    for task_id in dict.fromkeys(tasks):
        _execute(study, TEST, {}, tasks=[task_id], candidates=list(candidates))


def _can_be_skipped(study: Study) -> bool:
    """Any model but a student may have a new version or a failure to retry, and users' code may have changed."""
    settings = study.settings
    only_students = all(candidate.fitted for candidate in settings.tested.values())
    own_code = settings.harness or settings.shadow.actions or settings.shadow.site_actions
    return only_students and not (settings.baseline or own_code) and study.report.exists()


def _execute(study: Study, job: str, tags: dict[str, str], **options: Any) -> None:
    from jc_pipeline.pipeline.execution import execute

    execute(study, job, tags, **options)
