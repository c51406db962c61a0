"""From files to choices. No asset here calls a model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl
from pydantic import Field

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.review.file import read_entries
from jc_pipeline.choices.review.reviewed import reviewed_choices, sync_choices
from jc_pipeline.choices.review.terminal_cards import STATUS
from jc_pipeline.core.digest import file_stamp
from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.progress import note
from jc_pipeline.pipeline.freshness import EVERY_TASK, IMPORT, exports_stamp, mark_done, mark_undone, tests_stamp
from jc_pipeline.pipeline.gate import NOTHING_APPROVED
from jc_pipeline.pipeline.intake import find_choices, import_traces, pull_sources, watched_paths
from jc_pipeline.pipeline.materializing import Result, materialized, publish_if_last, version_of
from jc_pipeline.pipeline.metadata import columns_of, preview
from jc_pipeline.pipeline.outside_assets import record_inputs, test_inputs, watched_files
from jc_pipeline.pipeline.partitions import all_partitions
from jc_pipeline.pipeline.resources import RunOptions, StudyFolder
from jc_pipeline.pipeline.run_notes import told_in_run
from jc_pipeline.pipeline.tasks import has_work
from jc_pipeline.shadow.importing import import_records
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.shadow import RECORDED_QUESTIONS
from jc_pipeline.study.schemas.traces import PROBLEMS, STEPS
from jc_pipeline.study_page.approving import decide
from jc_pipeline.traces.importing import export_files
from jc_pipeline.traces.inbox import inbox_stamp, waiting


@dg.asset(group_name="import", kinds={"json"})
def pulled_traces(context: dg.AssetExecutionContext, folder: StudyFolder) -> Result:
    """What is new in the study's Langfuse, LangSmith, Phoenix and MLflow projects."""
    with told_in_run(study := folder.open()):
        pulled, failures = pull_sources(study)
        if failures:
            raise JcpError(" ".join(failures))
    record_inputs(study, context.instance)
    return Result(metadata={"traces": pulled}, data_version=version_of(inbox_stamp(study)))


@dg.asset(deps=[pulled_traces, watched_files], group_name="import", kinds={"json"})
def raw_exports(folder: StudyFolder, options: RunOptions) -> Result:
    """The files in exports/, in the study's sources and inbox, and named for this run."""
    with folder.working() as study:
        files = [*export_files([*watched_paths(study), *map(Path, options.paths)]), *waiting(study)]
        version = version_of(exports_stamp(study), options.paths)
    listing = pl.DataFrame({"file": [file.name for file in files[:20]]})
    return Result(metadata={"files": len(files), "preview": preview(listing)}, data_version=version)


@dg.asset(deps=[raw_exports], group_name="import", kinds={"parquet", "duckdb"}, metadata=columns_of(STEPS))
def steps(folder: StudyFolder, options: RunOptions) -> Result:
    """One row per model call, tool call or other span. Only new or changed files are read."""
    with folder.working() as study:
        summary = import_traces(study, [*map(Path, options.paths)])
        counts = {"traces": summary.traces, "tasks": summary.tasks, "problems": study.tables.count(PROBLEMS)}
        return materialized(study, STEPS, counts)


@dg.asset(deps=[raw_exports], group_name="import", kinds={"parquet"}, metadata=columns_of(RECORDED_QUESTIONS))
def decision_records(folder: StudyFolder, options: RunOptions) -> Result:
    """One row per question in shadowed traffic or a suite. Naming a candidate for these was the approval."""
    with folder.working() as study:
        import_records(study, [*watched_paths(study), *map(Path, options.paths)])
        return materialized(study, RECORDED_QUESTIONS)


@dg.asset(deps=[steps, decision_records], group_name="review", kinds={"yaml"})
def detected_choices(context: dg.AssetExecutionContext, folder: StudyFolder, options: RunOptions) -> Result:
    """One row per closed-set choice, found by rules and written to choices.yaml for review."""
    with folder.working() as study:
        find_choices(study)
        all_partitions(study, context.instance)
        record_inputs(study, context.instance)
        if options.publish_import:
            publish_if_last(study)
        mark_done(study, IMPORT, context.run.tags)
        # Not the table's own stamp, which each approval changes.
        version = version_of(study.tables.stamp(STEPS), file_stamp(study.tables.files(CASES, "shadow")))
        return Result(metadata=_every_choice(study), data_version=version)


def _every_choice(study: Study) -> dict[str, Any]:
    """As text, which wraps. The UI would cut a table off at the side."""
    entries = read_entries(study)
    metadata: dict[str, Any] = {"dagster/row_count": study.tables.count(CHOICES)}
    for name, choice in reviewed_choices(study).items():
        lines = {"review": STATUS[choice.approved], "options": ", ".join(choice.question.options)}
        lines |= entries[name].evidence
        metadata[f"choice {name}"] = " ".join(f"{heading.capitalize()}: {line}." for heading, line in lines.items())
    return metadata


class Review(dg.Config):
    approve: list[str] = Field([], description="Ids of choices to approve, or all.")
    reject: list[str] = Field([], description="Ids of choices to leave alone.")


@dg.asset(
    deps=[detected_choices, test_inputs],
    group_name="review",
    kinds={"yaml"},
    output_required=False,
)
def approval(context: dg.AssetExecutionContext, config: Review, folder: StudyFolder) -> Iterator[Result]:
    """The gate, which choices.yaml opens. The job approve_choices edits that file from the Launchpad."""
    with folder.working() as study:
        decide(study, config.approve, config.reject)
        sync_choices(study)
        all_partitions(study, context.instance)
        if not has_work(study):
            study.publish()
            note(NOTHING_APPROVED)
            return
        publish_if_last(study)
        result = Result(metadata=_every_choice(study), data_version=version_of(tests_stamp(study)))
    yield result


@dg.asset(deps=[approval], group_name="review", kinds={"parquet", "duckdb"}, metadata=columns_of(CASES))
def cases(folder: StudyFolder) -> Result:
    """One row per instance of an approved choice: its state, and what the main model said."""
    with folder.working() as study:
        mark_undone(study, EVERY_TASK)
        build_cases(study)
        return materialized(study, CASES)
