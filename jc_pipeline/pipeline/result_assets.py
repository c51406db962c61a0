"""From answers to verdicts and the page, and table scans."""

import dagster as dg

from jc_pipeline.core.errors import JcpError
from jc_pipeline.pipeline.freshness import EVERY_TASK, SCAN, TEST, mark_done, mark_undone
from jc_pipeline.pipeline.import_assets import Result, approval, cases
from jc_pipeline.pipeline.metadata import columns_of, contents_of
from jc_pipeline.pipeline.resources import RunOptions, StudyFolder
from jc_pipeline.pipeline.results import write_results
from jc_pipeline.pipeline.trial_assets import test_runs
from jc_pipeline.report.page import write_report
from jc_pipeline.report.queue import write_queue
from jc_pipeline.report.summary import summarize
from jc_pipeline.report.text import as_markdown
from jc_pipeline.scan.saved import run_scans
from jc_pipeline.shadow.actions import apply_actions
from jc_pipeline.shadow.measures import measure_traffic
from jc_pipeline.study.schemas.scan import FINDINGS
from jc_pipeline.study.schemas.verdicts import VERDICTS
from jc_pipeline.verdicts.edits import record_settings
from jc_pipeline.verdicts.terms import outdated_choices


@dg.asset(deps=[test_runs], group_name="results", kinds={"parquet", "duckdb"}, metadata=columns_of(VERDICTS))
def statistics(context: dg.AssetExecutionContext, folder: StudyFolder, options: RunOptions) -> Result:
    """One verdict per choice and candidate, and each arm against the baseline."""
    with folder.working() as study:
        retested = {approval.key, cases.key, test_runs.key} <= context.job_def.asset_layer.selected_asset_keys
        if not retested and (edited := outdated_choices(study)):
            raise JcpError(f"{edited[0]} or its settings have been edited since it was tested. Launch {TEST}.")
        mark_undone(study, EVERY_TASK)
        apply_actions(study)
        measure_traffic(study)
        counts = write_results(study, options.verify)
        record_settings(study)
        return dg.MaterializeResult(metadata={**contents_of(study, VERDICTS), **counts})


@dg.asset(deps=[statistics], group_name="results", kinds={"html"})
def report(context: dg.AssetExecutionContext, folder: StudyFolder) -> Result:
    """report.html, one page that works offline, and results.duckdb."""
    with folder.working() as study:
        page = write_report(study)
        study.publish()
        mark_done(study, TEST, context.run.tags)
        summary = dg.MetadataValue.md(as_markdown(summarize(study)))
    return dg.MaterializeResult(metadata={"summary": summary, "page": dg.MetadataValue.path(page)})


@dg.asset(group_name="scan", kinds={"parquet", "duckdb"}, metadata=columns_of(FINDINGS))
def findings(context: dg.AssetExecutionContext, folder: StudyFolder) -> Result:
    """One row per field of the tables under `scans` in study.yaml. Only changed entries are sent again."""
    with folder.working() as study:
        counts = run_scans(study)
        write_queue(study)
        study.publish()
        if not counts["failed"]:
            mark_done(study, SCAN, context.run.tags)
        return dg.MaterializeResult(metadata={**contents_of(study, FINDINGS), **counts})
