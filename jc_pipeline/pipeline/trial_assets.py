"""Asking models. A direct launch bypasses the gate, so the functions called here read choices.yaml themselves."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import dagster as dg

from jc_pipeline.core.progress import note
from jc_pipeline.harness.experiment import lend_keys
from jc_pipeline.harness.running import run_arms, run_student_arms
from jc_pipeline.models.failures import CostLimitReached
from jc_pipeline.pipeline.freshness import EVERY_TASK, mark_undone
from jc_pipeline.pipeline.gate import may_test
from jc_pipeline.pipeline.import_assets import cases
from jc_pipeline.pipeline.materializing import Result, materialized
from jc_pipeline.pipeline.metadata import columns_of
from jc_pipeline.pipeline.outside_assets import record_answers
from jc_pipeline.pipeline.partitions import TASKS, keys_by_task
from jc_pipeline.pipeline.resources import RunOptions, StudyFolder
from jc_pipeline.pipeline.tasks import all_tasks, sampled_tasks
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.runs import RUNS
from jc_pipeline.study.schemas.student import SPLITS, STUDENTS
from jc_pipeline.study.schemas.table import Table
from jc_pipeline.trials.assignments import named_candidates
from jc_pipeline.trials.baseline import run_baseline
from jc_pipeline.trials.order_check import check_option_order
from jc_pipeline.trials.students.fitting import fit_students
from jc_pipeline.trials.students.gates import fit_gates
from jc_pipeline.trials.testing import test_candidates
from jc_pipeline.trials.whole_call import run_whole_call

warnings.filterwarnings("ignore", ".*backfill_policy.*", dg.BetaWarning)
_ONE_RUN = dg.BackfillPolicy.single_run()


@dg.asset(deps=[cases], group_name="test", kinds={"numpy"}, metadata=columns_of(SPLITS))
def students(folder: StudyFolder) -> Result:
    """A small classifier per choice, fitted on one side of its tasks and judged on the other."""
    with folder.working() as study:
        fit_students(study)
        return materialized(study, SPLITS, also=[STUDENTS])


@dg.asset(
    deps=[cases],
    group_name="test",
    kinds={"parquet", "duckdb"},
    partitions_def=TASKS,
    backfill_policy=_ONE_RUN,
    output_required=False,
    metadata=columns_of(RUNS),
)
def baseline_runs(context: dg.AssetExecutionContext, folder: StudyFolder, options: RunOptions) -> Iterator[Result]:
    """One row per task as the main model does it: from the log, sent again live, or run by a harness.

    A harness runs a task's other arms here too, because fair timing has them take turns.
    """
    if not may_test(context.op_execution_context, folder):
        return
    with folder.working() as study, spending(study) as counts:
        tasks, redo = selected_tasks(study, context.partition_keys, options)
        counts.update(run_baseline(study, tasks, redo))
        counts.update(run_arms(study, tasks, redo))
    yield _described_once(context, _answered(context.op_execution_context, study, RUNS, counts))


@dg.asset(
    deps=[baseline_runs, students],
    group_name="test",
    kinds={"parquet", "duckdb"},
    partitions_def=TASKS,
    backfill_policy=_ONE_RUN,
    output_required=False,
    metadata=columns_of(ANSWERS),
)
def test_runs(context: dg.AssetExecutionContext, folder: StudyFolder, options: RunOptions) -> Iterator[Result]:
    """One row per case and candidate. Cases that a candidate's current version has answered are skipped."""
    if may_test(context.op_execution_context, folder):
        yield _described_once(context, run_tests(context.op_execution_context, folder, options))


def _answered(context: dg.OpExecutionContext, study: Study, table: Table, counts: Counter[str]) -> Result:
    mark_undone(study, EVERY_TASK)
    record_answers(study, context.instance)
    return materialized(study, table, counts)


def _described_once(context: dg.AssetExecutionContext, result: Result) -> Result:
    """The preview is of the whole table, so only the last partition carries it."""
    metadata = dict(result.metadata or {})
    context.add_asset_metadata({"preview": metadata.pop("preview")}, partition_key=context.partition_keys[-1])
    return Result(metadata=metadata, data_version=result.data_version)


def run_tests(context: dg.OpExecutionContext, folder: StudyFolder, options: RunOptions) -> Result:
    """Every stage has its turn after a stop at max_cost, so that none keeps answers to a question since edited."""
    with folder.working() as study:
        tasks, redo = selected_tasks(study, context.partition_keys, options)
        names = options.candidates or None
        stages: list[Callable[[], Mapping[str, int]]] = []
        if baseline_runs.key not in context.job_def.asset_layer.selected_asset_keys:
            stages.append(partial(run_arms, study, tasks, redo, keep_baseline=True))
        stages += [partial(run_student_arms, study, tasks), partial(test_candidates, study, tasks, names, redo)]
        stages += [partial(run_whole_call, study, name, tasks, redo) for name in named_candidates(study, names)]
        if study.settings.check_order:
            stages.append(partial(check_option_order, study, names))
        stages.append(partial(fit_gates, study))
        counts: Counter[str] = Counter()
        for stage in stages:
            with spending(study) as made:
                made.update(stage())
            counts.update(made)
    return _answered(context, study, ANSWERS, counts)


def selected_tasks(study: Study, keys: Sequence[str], options: RunOptions) -> tuple[set[str] | None, bool]:
    """The tasks that a run covers, None for all, and whether to ask about them again."""
    if options.tasks:
        return set(options.tasks), True
    key_of, wanted = keys_by_task(all_tasks(study), study.settings.task_partitions), set(keys)
    tasks = {task_id for task_id, key in key_of.items() if key in wanted}
    if len(tasks) == 1 and not options.resume:
        return tasks, True
    if limit := options.limit or study.settings.limit:
        return tasks & sampled_tasks(study, limit), False
    return (None if len(tasks) == len(key_of) else tasks), False


@contextmanager
def spending(study: Study) -> Iterator[Counter[str]]:
    """Reaching max_cost is a clean stop: what was answered is a random sample, and goes on to the report."""
    counts: Counter[str] = Counter()
    lend_keys(study)
    try:
        yield counts
    except CostLimitReached as stop:
        note(str(stop))
        counts["stopped_at_max_cost"] = 1
