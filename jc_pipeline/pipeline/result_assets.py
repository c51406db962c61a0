"""From answers to verdicts and the page, and table scans."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from jc_pipeline.core.digest import file_stamp
from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.figures import percent
from jc_pipeline.core.progress import note
from jc_pipeline.pipeline.freshness import EVERY_TASK, SCAN, TEST, mark_done, mark_undone
from jc_pipeline.pipeline.import_assets import approval, cases
from jc_pipeline.pipeline.materializing import Result, in_this_run, materialized, publish_if_last, version_of
from jc_pipeline.pipeline.metadata import as_table, columns_of, contents_of
from jc_pipeline.pipeline.outside_assets import answers, scanned_files, test_inputs
from jc_pipeline.pipeline.resources import RunOptions, StudyFolder
from jc_pipeline.pipeline.results import write_results
from jc_pipeline.pipeline.trial_assets import test_runs
from jc_pipeline.report.page import write_report
from jc_pipeline.report.queue import write_queue
from jc_pipeline.report.summary import summarize
from jc_pipeline.report.text import SYNTHETIC
from jc_pipeline.scan.saved import run_scans
from jc_pipeline.shadow.actions import apply_actions
from jc_pipeline.shadow.measures import measure_traffic
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.runs import COMPARISONS
from jc_pipeline.study.schemas.scan import FINDINGS, SCANS
from jc_pipeline.study.schemas.shadow import ACTIONS, TRAFFIC
from jc_pipeline.study.schemas.table import Table
from jc_pipeline.study.schemas.verdicts import SAVINGS, VERDICTS
from jc_pipeline.verdicts.edits import record_settings
from jc_pipeline.verdicts.terms import outdated_choices

_MOST_PLOTTED = 20


def _stage(name: str, table: Table, deps: list[Any], about: str) -> dg.AssetSpec:
    kinds, columns = {"parquet", "duckdb"}, columns_of(table)
    return dg.AssetSpec(
        name, deps=deps, description=about, group_name="results", kinds=kinds, metadata=columns, skippable=True
    )


actions = _stage("actions", ACTIONS, [test_runs, answers], "What the app's own code does on each recorded answer.")
traffic = _stage("traffic", TRAFFIC, [actions], "Availability, latency and agreement in recorded traffic.")
statistics = _stage(
    "statistics", VERDICTS, [test_runs, answers, actions, test_inputs], "One verdict per choice and candidate."
)
comparisons = _stage(
    "comparisons", COMPARISONS, [statistics], "Each arm against the baseline, and the policy too if it is verified."
)
savings = _stage("savings", SAVINGS, [statistics, comparisons], "What the policy that `jcp export` writes would save.")


@dg.multi_asset(specs=[actions, traffic, statistics, comparisons, savings], can_subset=True)
def results(context: dg.AssetExecutionContext, folder: StudyFolder, options: RunOptions) -> Iterator[Result]:
    """All are worked out whichever is selected, since a saving must never stand beside verdicts that it is not of."""
    with folder.working() as study:
        if not in_this_run(approval.key, cases.key, test_runs.key) and (edited := outdated_choices(study)):
            raise JcpError(f"{edited[0]} or its settings have been edited since it was tested. Launch {TEST}.")
        mark_undone(study, EVERY_TASK)
        apply_actions(study)
        measure_traffic(study)
        counts = write_results(study, options.verify)
        record_settings(study)
        publish_if_last(study)
        stages: list[tuple[dg.AssetSpec, Table, dict[str, Any]]] = [
            (actions, ACTIONS, {}),
            (traffic, TRAFFIC, {}),
            (statistics, VERDICTS, counts | _verdict_figures(study)),
            (comparisons, COMPARISONS, {}),
            (savings, SAVINGS, _saving_figures(study)),
        ]
        made = [
            Result(
                asset_key=spec.key,
                metadata=figures | contents_of(study, table),
                data_version=version_of(study.tables.stamp(table)),
            )
            for spec, table, figures in stages
            if spec.key in context.selected_asset_keys
        ]
    yield from made


def _verdict_figures(study: Study) -> dict[str, float]:
    """Dagster plots each number over the asset's runs. One that is unknown is left out."""
    rows = study.tables.read(VERDICTS).sort("cases", "choice_id", "model", descending=[True, False, False])
    return {
        f"{figure}: {row['choice_id']}, {row['model']}": row[figure]
        for row in rows.head(_MOST_PLOTTED).iter_rows(named=True)
        for figure in ("coverage", "agreement")
        if row[figure] is not None
    }


def _saving_figures(study: Study) -> dict[str, float]:
    return {
        f"{figure}: {row['origin']}": row[figure] if row["swaps"] else 0.0
        for row in study.tables.read(SAVINGS).iter_rows(named=True)
        for figure in ("calls_per_1000_tasks", "usd_per_1000_tasks", "seconds_per_1000_tasks", "share_of_bill")
        if row[figure] is not None or not row["swaps"]
    }


@dg.asset(deps=[traffic, statistics, comparisons, savings], group_name="results", kinds={"html"})
def report(context: dg.AssetExecutionContext, folder: StudyFolder) -> Result:
    """report.html, one page that works offline, and results.duckdb."""
    with folder.working() as study:
        page = write_report(study)
        study.publish()
        mark_done(study, TEST, context.run.tags)
        summary = summarize(study)
    verdicts = [
        {
            "choice": row["choice_id"],
            "verdict": row["verdict"],
            "candidate": row["model"],
            "coverage": "" if row["coverage"] is None else percent(row["coverage"], 0),
            "agreement": percent(row["agreement"]),
        }
        for row in summary.recommendations[:_MOST_PLOTTED]
    ]
    figures = [f"{figure.value} {figure.label}." for figure in summary.figures]
    metadata: dict[str, Any] = {
        "summary": " ".join([*[SYNTHETIC] * summary.synthetic, summary.headline, *summary.warnings, *figures]),
        "verdicts": as_table(verdicts, ["choice", "verdict", "candidate", "coverage", "agreement"]),
        "page": dg.MetadataValue.path(page),
    }
    return Result(metadata=metadata, data_version=version_of(file_stamp([page])))


@dg.asset(deps=[scanned_files], group_name="scan", kinds={"parquet", "duckdb"}, metadata=columns_of(FINDINGS))
def findings(context: dg.AssetExecutionContext, folder: StudyFolder) -> Result:
    """One row per field of the tables under `scans` in study.yaml. Doubtful ones go to the review queue."""
    with folder.working() as study:
        counts = run_scans(study)
        if study.tables.count(SCANS):
            write_queue(study)
        elif not study.settings.scans:
            note("There is no table to scan. `jcp scan FILE --model M` adds one.")
        result = materialized(study, FINDINGS, counts)
        if not counts["failed"]:
            mark_done(study, SCAN, context.run.tags)
        return result
