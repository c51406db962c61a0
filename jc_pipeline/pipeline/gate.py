"""Whether a partitioned asset has anything to do. One that has not says why, and is neither materialized nor failed."""

import dagster as dg

from jc_pipeline.core.progress import note
from jc_pipeline.pipeline.materializing import in_this_run
from jc_pipeline.pipeline.partitions import WAITING
from jc_pipeline.pipeline.resources import StudyFolder
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.trials.approval import cleared_choices

NOTHING_APPROVED = "Nothing was tested. Approve a choice first, on the study's page or in choices.yaml."


def may_test(context: dg.OpExecutionContext, folder: StudyFolder) -> bool:
    with folder.working() as study:
        if reason := _reason_to_skip(study, is_waiting=WAITING in context.partition_keys):
            note(reason)
        return not reason


def _reason_to_skip(study: Study, is_waiting: bool) -> str | None:
    if in_this_run(dg.AssetKey("cases"), dg.AssetKey("statistics")) and not is_waiting:
        return None  # even with no case, since a withdrawn choice's verdict must go
    if not study.settings.harness:
        if cleared_choices(study).is_empty():
            return NOTHING_APPROVED
        if not study.tables.count(CASES):
            return "Nothing was tested, as there are no cases yet. Launch test_choices, which makes them first."
    return "This run was launched before the approval, so it covers no task. Launch it again." if is_waiting else None
