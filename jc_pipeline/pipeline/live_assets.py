"""Once an agent routes: what that saves, and the standing export."""

import dagster as dg

from jc_pipeline.live.measuring import measure_trials
from jc_pipeline.pipeline.freshness import LIVE
from jc_pipeline.pipeline.materializing import Result
from jc_pipeline.pipeline.metadata import columns_of, contents_of
from jc_pipeline.pipeline.resources import StudyFolder
from jc_pipeline.pipeline.result_assets import savings
from jc_pipeline.pipeline.sensors import Tick, is_new, run_request, study_sensor
from jc_pipeline.policy.omissions import left_out, recommended_swaps
from jc_pipeline.policy.standing import export_if_due
from jc_pipeline.report.page import write_report
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.live import LIVE_COMPARISONS
from jc_pipeline.study.trial_folders import trial_folders, trials_stamp
from jc_pipeline.verdicts.bills import leave_out


@dg.asset(group_name="live", kinds={"parquet", "duckdb"}, metadata=columns_of(LIVE_COMPARISONS))
def live_trial(folder: StudyFolder) -> Result:
    """Routed tasks against held-out ones: calls, money, time and outcomes. A worse outcome stops routing."""
    with folder.working() as study:
        measure_trials(study)
        leave_out(study, left_out(study, recommended_swaps(study)))
        write_report(study)
        study.publish()
        return dg.MaterializeResult(metadata=contents_of(study, LIVE_COMPARISONS))


@dg.asset(deps=[savings], group_name="live", kinds={"json"})
def standing_export(folder: StudyFolder) -> Result:
    """The policy, if study.yaml has `live.export_to` and what is proven has changed. Otherwise it does nothing."""
    with folder.working() as study:
        written = export_if_due(study)
    return dg.MaterializeResult(metadata={"exported": dg.MetadataValue.path(written) if written else "nothing"})


live_job = dg.define_asset_job(
    LIVE, [live_trial], description="Compare the live trial's arms.", executor_def=dg.in_process_executor
)


@study_sensor(live_job, seconds=60)
def live_traffic(context: dg.SensorEvaluationContext, study: Study) -> Tick:
    """Measures the live trial again when a router has added calls or outcomes to it."""
    if not trial_folders(study) or not is_new(context, study, LIVE, trials_stamp(study)):
        return dg.SkipReason("No router has reported anything new.")
    return run_request({})
