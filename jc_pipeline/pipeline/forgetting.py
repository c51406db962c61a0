"""Removing traces and scanned entries from every table, cache, student and page of a study."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.core.atomic import DRAFT_SUFFIX
from jc_pipeline.core.errors import JcpError
from jc_pipeline.models.cache import forget_replies
from jc_pipeline.pipeline.forgetting_runs import forget_runs
from jc_pipeline.pipeline.freshness import EVERY_TASK, mark_undone
from jc_pipeline.pipeline.instance import wipe_history
from jc_pipeline.pipeline.results import staying_outdated, upgrade, write_results
from jc_pipeline.policy.exporting import forget_in_policy
from jc_pipeline.report.page import write_report
from jc_pipeline.report.queue import write_queue
from jc_pipeline.report.trace_page import trace_page_file
from jc_pipeline.scan.asking.sample_cases import task_of
from jc_pipeline.scan.forgetting import entries_named, forget_entries
from jc_pipeline.shadow.forgetting import forget_records
from jc_pipeline.shadow.importing import import_records
from jc_pipeline.shadow.measures import measure_traffic
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas import TABLES
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.live import LIVE_TASKS
from jc_pipeline.study.schemas.runs import RUNS
from jc_pipeline.study.schemas.shadow import ACTIONS
from jc_pipeline.study.schemas.student import PILOTS, SPLITS, STUDENTS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.schemas.verdicts import VERDICTS
from jc_pipeline.study.trial_folders import trial_folders
from jc_pipeline.traces.forgetting import all_taken_in, forget_traces
from jc_pipeline.trials.answer_store import discard_answers
from jc_pipeline.trials.students.fitting import forget_students


@dataclass
class Forgotten:
    traces: int
    cases: int
    students: int
    entries: int
    unknown: list[str]


def forget(study: Study, ids: Collection[str]) -> Forgotten:
    """Ids are of traces, tasks or entries. The traces themselves go last, so a run cut short can be repeated."""
    if study.is_locked("ui"):
        raise JcpError("`jcp ui` is serving this study, and its history holds previews. Stop it first.")
    with study.locked("run"), all_taken_in(study):
        upgrade(study)
        with staying_outdated(study):
            entries = _entries(study, ids)
            doomed = _doomed(study, {*ids, *(task_of(*entry) for entry in entries.values())})
            tasks, traces = set(doomed["task_id"].drop_nulls()), set(doomed["trace_id"].drop_nulls())
            students = 0
            if doomed.height:
                wipe_history(study)
                mark_undone(study, EVERY_TASK)
                students = _forget_students(study, tasks)
                forget_runs(study, tasks)
                forget_in_policy(study, tasks)
                forget_replies(study.cache)
                _remove_rows(study, doomed)
            if entries:
                forget_entries(study, set(entries.values()))
                write_queue(study)
            records = forget_records(study, {*ids, *traces})
            for folder in trial_folders(study):
                folder.forget({*ids, *tasks})
            forget_traces(study, traces)
            _rebuild(study)
        _republish(study)
    unknown = [] if records else sorted(set(ids) - tasks - traces - entries.keys())
    return Forgotten(len(traces), doomed["case_id"].count(), students, len(set(entries.values())), unknown)


def _entries(study: Study, ids: Collection[str]) -> dict[str, tuple[str, str]]:
    """An id such as 7 that is a trace's or a task's is not taken for an entry's too, whose rulings would be lost."""
    others = _doomed(study, ids).filter(pl.col("task_id").str.starts_with("scan:").fill_null(False).not_())
    return entries_named(study, set(ids) - {*others["task_id"], *others["trace_id"]})


def _doomed(study: Study, ids: Collection[str]) -> pl.DataFrame:
    named = pl.any_horizontal(pl.col("trace_id", "task_id").is_in(list(ids)))
    steps = study.tables.scan(STEPS).filter(named).select("trace_id", "task_id", "step_id")
    cases = study.tables.scan(CASES).filter(named).select("trace_id", "task_id", "step_id", "case_id")
    runs = study.tables.scan(RUNS).filter(pl.col("task_id").is_in(list(ids))).select("task_id")
    live = study.tables.scan(LIVE_TASKS).filter(pl.col("task_id").is_in(list(ids))).select("task_id")
    return pl.concat([steps, cases, runs, live], how="diagonal").collect()


def _forget_students(study: Study, task_ids: Collection[str]) -> int:
    """A deleted student's answers go with it, so that no verdict rests on a model that is gone."""
    before = study.tables.read(STUDENTS)
    deleted = forget_students(study, task_ids)
    gone = before.join(study.tables.read(STUDENTS), on="path", how="anti")
    discard_answers(study, gone.select("choice_id", "model", "model_version"))
    return deleted


def _remove_rows(study: Study, doomed: pl.DataFrame) -> None:
    """From every table that has a row per case, and those that say on which side a task was."""
    others = study.tables.scan(STEPS).filter(~pl.col("trace_id").is_in(doomed["trace_id"].drop_nulls().implode()))
    whole_tasks = doomed.lazy().join(others, on="task_id", how="anti").collect()
    keyed = [
        (table, doomed["case_id"]) for table in TABLES.values() if "case_id" in table.columns and table is not CASES
    ]
    keyed += [(ACTIONS, doomed["step_id"]), (SPLITS, whole_tasks["task_id"]), (PILOTS, whole_tasks["task_id"])]
    for table, values in keyed:
        hit = pl.col(values.name).is_in(values.drop_nulls().implode()).fill_null(False)
        for path in study.tables.files(table):
            if (rows := study.tables.scan(table, path.stem)).select(hit.any()).collect().item():
                study.tables.write(table, rows.filter(~hit).collect(), path.stem)


def _rebuild(study: Study) -> None:
    import_records(study)
    detect_choices(study)
    if study.tables.count(CASES):
        build_cases(study)
    if study.tables.count(VERDICTS) or study.report.exists():
        measure_traffic(study)
        write_results(study)


def _republish(study: Study) -> None:
    if study.tables.count(VERDICTS) or study.report.exists():
        write_report(study)
    study.publish()
    trace_page_file(study).unlink(missing_ok=True)
    for folder in (study.root, *study.tables.folder.glob("*/")):
        for draft in folder.glob(f".*{DRAFT_SUFFIX}"):
            draft.unlink()
