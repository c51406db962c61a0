"""From files to choices. No asset here calls a model."""

from collections.abc import Iterator
from pathlib import Path

import dagster as dg
import polars as pl
from pydantic import Field

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.review.reviewed import approved_ids, set_approval, sync_choices
from jc_pipeline.pipeline.freshness import EVERY_TASK, IMPORT, mark_done, mark_undone
from jc_pipeline.pipeline.intake import find_choices, import_traces, pull_sources, watched_paths
from jc_pipeline.pipeline.metadata import columns_of, contents_of, preview
from jc_pipeline.pipeline.partitions import all_partitions
from jc_pipeline.pipeline.resources import RunOptions, StudyFolder
from jc_pipeline.pipeline.tasks import has_work
from jc_pipeline.shadow.importing import import_records
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.shadow import RECORDED_QUESTIONS
from jc_pipeline.study.schemas.traces import PROBLEMS, STEPS
from jc_pipeline.traces.importing import export_files
from jc_pipeline.traces.inbox import waiting

Result = dg.MaterializeResult[None]


@dg.asset(group_name="import", kinds={"json"})
def pulled_traces(folder: StudyFolder) -> Result:
    """What is new in the study's Langfuse, LangSmith, Phoenix and MLflow projects."""
    pulled, failures = pull_sources(folder.open())
    if failures:
        raise dg.Failure(" ".join(failures), allow_retries=False)
    return dg.MaterializeResult(metadata={"traces": pulled})


@dg.asset(deps=[pulled_traces], group_name="import", kinds={"json"})
def raw_exports(folder: StudyFolder, options: RunOptions) -> Result:
    """The files in exports/, in the study's sources and inbox, and named for this run."""
    with folder.working() as study:
        files = [*export_files([*watched_paths(study), *map(Path, options.paths)]), *waiting(study)]
    listing = pl.DataFrame({"file": [file.name for file in files[:20]]})
    return dg.MaterializeResult(metadata={"files": len(files), "preview": preview(listing)})


@dg.asset(deps=[raw_exports], group_name="import", kinds={"parquet", "duckdb"}, metadata=columns_of(STEPS))
def steps(folder: StudyFolder, options: RunOptions) -> Result:
    """One row per model call, tool call or other span. Only new or changed files are read."""
    with folder.working() as study:
        summary = import_traces(study, [*map(Path, options.paths)])
        counts = {"traces": summary.traces, "tasks": summary.tasks, "problems": study.tables.count(PROBLEMS)}
        return dg.MaterializeResult(metadata={**contents_of(study, STEPS), **counts})


@dg.asset(deps=[raw_exports], group_name="import", kinds={"parquet"}, metadata=columns_of(RECORDED_QUESTIONS))
def decision_records(folder: StudyFolder, options: RunOptions) -> Result:
    """One row per question in shadowed traffic or a suite. Naming a candidate for these was the approval."""
    with folder.working() as study:
        import_records(study, [*watched_paths(study), *map(Path, options.paths)])
        return dg.MaterializeResult(metadata=contents_of(study, RECORDED_QUESTIONS))


@dg.asset(deps=[steps, decision_records], group_name="review", kinds={"yaml"}, metadata=columns_of(CHOICES))
def detected_choices(context: dg.AssetExecutionContext, folder: StudyFolder, options: RunOptions) -> Result:
    """One row per closed-set choice, found by rules and written to choices.yaml for review."""
    with folder.working() as study:
        find_choices(study)
        all_partitions(study, context.instance)
        if options.publish_import:
            study.publish()
        mark_done(study, IMPORT, context.run.tags)
        return dg.MaterializeResult(metadata=contents_of(study, CHOICES))


class Review(dg.Config):
    approve: list[str] = Field([], description="Ids of choices to approve, or all.")
    reject: list[str] = Field([], description="Ids of choices to leave alone.")


@dg.asset(
    deps=[detected_choices], group_name="review", kinds={"yaml"}, output_required=False, metadata=columns_of(CHOICES)
)
def approval(context: dg.AssetExecutionContext, config: Review, folder: StudyFolder) -> Iterator[Result]:
    """The gate. Edit choices.yaml, run `jcp approve`, or list ids in this asset's run config, which edits the file."""
    with folder.working() as study:
        if config.approve:
            set_approval(study, config.approve, True)
        if config.reject:
            set_approval(study, config.reject, False)
        sync_choices(study)
        if not has_work(study):
            context.log.info("Waiting for approval: no choice in choices.yaml has `approve: true`.")
            return
        metadata = {**contents_of(study, CHOICES), "approved": len(approved_ids(study))}
    yield dg.MaterializeResult(metadata=metadata)


@dg.asset(deps=[approval], group_name="review", kinds={"parquet", "duckdb"}, metadata=columns_of(CASES))
def cases(folder: StudyFolder) -> Result:
    """One row per instance of an approved choice: its state, and what the main model said."""
    with folder.working() as study:
        mark_undone(study, EVERY_TASK)
        build_cases(study)
        return dg.MaterializeResult(metadata=contents_of(study, CASES))
