"""test_runs for several machines: a step per shard of tasks makes the calls, and a last step writes the tables."""

from collections.abc import Iterator

import dagster as dg

from jc_pipeline.core.digest import digest
from jc_pipeline.pipeline.cluster import whole_number
from jc_pipeline.pipeline.gate import may_test
from jc_pipeline.pipeline.resources import RunOptions, StudyFolder
from jc_pipeline.pipeline.run_notes import told_in_run
from jc_pipeline.pipeline.tasks import all_tasks
from jc_pipeline.pipeline.trial_assets import run_tests, selected_tasks, spending, test_runs
from jc_pipeline.trials.testing import fill_cache

_AFTER = {"after": dg.In(dg.Nothing)}


def sharded_test_runs() -> dg.AssetsDefinition:
    shards = whole_number("JCP_SHARDS", 8)
    spec = test_runs.get_asset_spec()

    @dg.graph_asset(
        name="test_runs",
        description=spec.description,
        group_name=spec.group_name,
        metadata=spec.metadata,
        kinds={"celery", "parquet"},
        partitions_def=spec.partitions_def,
        backfill_policy=test_runs.backfill_policy,
        ins={name: dg.AssetIn(dagster_type=dg.Nothing) for name in ("baseline_runs", "students")},
    )
    def sharded(baseline_runs, students):  # type: ignore[no-untyped-def]  # Dagster would read types as those of values
        asked = [_shard(number, shards)(baseline=baseline_runs, fits=students) for number in range(shards)]
        return _record_answers(after=asked)

    return sharded


def _shard(number: int, shards: int) -> dg.OpDefinition:
    @dg.op(
        name=f"shard_{number}", ins={"baseline": dg.In(dg.Nothing), "fits": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing)
    )
    def shard(context: dg.OpExecutionContext, folder: StudyFolder, options: RunOptions) -> None:
        study = folder.open()
        # A slow step can be delivered twice. The second copy waits here, then finds every answer cached.
        with told_in_run(study), study.locked(f"shard-{number}"), spending(study):
            tasks, redo = selected_tasks(study, context.partition_keys, options)
            every = all_tasks(study) if tasks is None else tasks
            if not redo:
                own = {task_id for task_id in every if int(digest(task_id), 16) % shards == number}
                context.add_output_metadata({"requests": fill_cache(study, own, options.candidates or None)})

    return shard


@dg.op(name="record_answers", ins=_AFTER, out=dg.Out(dg.Nothing, is_required=False))
def _record_answers(
    context: dg.OpExecutionContext, folder: StudyFolder, options: RunOptions
) -> Iterator[dg.Output[None]]:
    if may_test(context, folder):
        result = run_tests(context, folder, options)
        yield dg.Output(None, metadata=result.metadata, data_version=result.data_version)
