"""Everything that Dagster loads, for one study."""

from importlib.metadata import version
from typing import Any

import dagster as dg

from jc_pipeline.pipeline import checks, import_assets, live_assets, result_assets, sensors, trial_assets
from jc_pipeline.pipeline.cluster import celery_executor, is_clustered
from jc_pipeline.pipeline.jobs import JOBS
from jc_pipeline.pipeline.links import with_links
from jc_pipeline.pipeline.outside_assets import OUTSIDE_ASSETS
from jc_pipeline.pipeline.pull_sensor import live_projects
from jc_pipeline.pipeline.resources import RunOptions, StudyFolder, ThroughTables
from jc_pipeline.pipeline.shards import sharded_test_runs


def definitions_for(root: str) -> dg.Definitions:
    """Loading these touches neither the study nor any key."""
    clustered, release = is_clustered(), version("jc-pipeline")
    assets: list[Any] = [
        *OUTSIDE_ASSETS,
        *dg.load_assets_from_modules([import_assets]),
        trial_assets.students,
        trial_assets.baseline_runs,
        sharded_test_runs() if clustered else trial_assets.test_runs,
        result_assets.results,
        result_assets.report,
        result_assets.findings,
        live_assets.live_trial,
        live_assets.standing_export,
    ]
    return dg.Definitions(
        assets=dg.map_asset_specs(lambda spec: with_links(spec).replace_attributes(code_version=release), assets),
        asset_checks=checks.CHECKS,
        jobs=[*JOBS, live_assets.live_job],
        sensors=[
            sensors.changed_inputs,
            sensors.new_exports,
            sensors.approved_choices,
            sensors.new_checkpoints,
            sensors.changed_tables,
            live_projects,
            live_assets.live_traffic,
        ],
        schedules=[sensors.nightly_retest],
        resources={"folder": StudyFolder(root=root), "options": RunOptions(), "io_manager": ThroughTables()},
        executor=celery_executor() if clustered else dg.in_process_executor,
    )
