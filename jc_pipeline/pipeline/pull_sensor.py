"""Keeps the study's projects in tracing services fresh. What a pull brings wakes the sensor for new exports."""

import time

import dagster as dg

from jc_pipeline.core.digest import digest
from jc_pipeline.pipeline.intake import watched_projects
from jc_pipeline.pipeline.jobs import pull_job
from jc_pipeline.pipeline.sensors import Tick, run_request, study_sensor
from jc_pipeline.study.folder import Study

_EVERY_S = 600


@study_sensor(pull_job, seconds=15)
def live_projects(context: dg.SensorEvaluationContext, study: Study) -> Tick:
    """Pulls from the tracing projects among the study's sources: every ten minutes, and when that list changes."""
    if not (projects := watched_projects(study)):
        return dg.SkipReason("No source in study.yaml is a project in a tracing service.")
    stamp = digest([project.model_dump() for project in projects])
    pulled, _, when = (context.cursor or "").partition(" ")
    if pulled == stamp and 0 <= time.time() - float(when) < _EVERY_S:
        return dg.SkipReason("The last pull began under ten minutes ago.")
    context.update_cursor(f"{stamp} {time.time()}")
    return run_request({})
