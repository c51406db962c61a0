"""The jobs, and the settings of one run of them. The command line and the sensors launch the same ones."""

from typing import Any

import dagster as dg

from jc_pipeline.pipeline import import_assets, result_assets, trial_assets
from jc_pipeline.pipeline.freshness import IMPORT, SCAN, TEST

pulls = dg.AssetSelection.assets(import_assets.pulled_traces)  # apart, so that a service that is down stops no import
pull_job = dg.define_asset_job(
    "pull_traces", pulls, description="Fetch what is new in the study's projects.", executor_def=dg.in_process_executor
)
import_job = dg.define_asset_job(
    IMPORT,
    dg.AssetSelection.assets(import_assets.detected_choices).upstream().materializable() - pulls,
    description="Read new exports and records, and find choices. Calls no model.",
    executor_def=dg.in_process_executor,  # the files may be on this machine alone
)
approve_job = dg.define_asset_job(
    "approve_choices",
    [import_assets.approval],
    config={"ops": {"approval": {"config": {"approve": [], "reject": []}}}},
    description="List choice ids in the Launchpad. They are written to choices.yaml, and a sensor starts the runs.",
)
test_job = dg.define_asset_job(
    TEST,
    dg.AssetSelection.assets(import_assets.approval).downstream().materializable(),
    description="Test the candidates on what is approved, up to the report.",
)
retest_job = dg.define_asset_job(
    "retest_candidates",
    dg.AssetSelection.assets(trial_assets.test_runs).downstream().materializable(),
    description="Ask candidates' new checkpoints about the stored cases, with no baseline call.",
)
scan_job = dg.define_asset_job(SCAN, [result_assets.findings], description="Scan the study's tables again.")

JOBS = [pull_job, import_job, approve_job, test_job, retest_job, scan_job]


def run_config(**options: Any) -> dict[str, Any]:
    """`options` are fields of RunOptions."""
    return {"resources": {"options": {"config": {"resume": True, **options}}}}
