"""Everything that Dagster loads, for one study."""

import dagster as dg

from jc_pipeline.pipeline import checks, import_assets, result_assets, sensors, trial_assets
from jc_pipeline.pipeline.jobs import JOBS
from jc_pipeline.pipeline.resources import RunOptions, StudyFolder


def definitions_for(root: str) -> dg.Definitions:
    """Loading these touches neither the study nor any key."""
    return dg.Definitions(
        assets=dg.load_assets_from_modules([import_assets, trial_assets, result_assets]),
        asset_checks=dg.load_asset_checks_from_modules([checks]),
        jobs=JOBS,
        sensors=[sensors.new_exports, sensors.approved_choices, sensors.new_checkpoints, sensors.changed_tables],
        schedules=[sensors.nightly_retest],
        # Assets meet in the study's tables and pass no values, so nothing is pickled.
        resources={"folder": StudyFolder(root=root), "options": RunOptions(), "io_manager": dg.mem_io_manager},
        executor=dg.in_process_executor,
    )
