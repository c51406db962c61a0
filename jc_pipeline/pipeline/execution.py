"""One job, run on the study's own Dagster instance, so that it shows in the UI with its lineage."""

import sqlite3
import warnings
from typing import Any

import dagster as dg
from sqlalchemy.exc import DBAPIError

from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.progress import note
from jc_pipeline.pipeline.cluster import is_clustered
from jc_pipeline.pipeline.freshness import TEST
from jc_pipeline.pipeline.graph import definitions_for
from jc_pipeline.pipeline.instance import home_of, prepared_home
from jc_pipeline.pipeline.jobs import run_config
from jc_pipeline.pipeline.partitions import all_partitions, keys_by_task, range_tags
from jc_pipeline.pipeline.run_notes import Stopped
from jc_pipeline.pipeline.tasks import all_tasks
from jc_pipeline.study.folder import Study

# The command line reports progress and failures in its own words. The events still reach the UI.
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_STOPPED = f"{Stopped.__module__}.{Stopped.__name__}: "


def execute(study: Study, job: str, tags: dict[str, str], **options: Any) -> None:
    try:
        _execute(study, job, tags, options)
    except Stopped as stopped:
        raise stopped.cause from None
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except dg.DagsterError as error:
        raise JcpError(f"{str(error).rstrip('.')}. `jcp ui` shows the run.") from None
    except (DBAPIError, sqlite3.Error) as error:
        raise JcpError(
            f"Dagster could not keep its history ({getattr(error, 'orig', error)}). No answer is lost. "
            f"Free some space, or delete {home_of(study)}, and run again."
        ) from None


def _execute(study: Study, job: str, tags: dict[str, str], options: dict[str, Any]) -> None:
    home = prepared_home(study)
    study.trust()
    with dg.DagsterInstance.from_config(str(home)) as instance, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if job == TEST:
            tags = {**tags, **_partitions(study, instance, options.get("tasks"))}
        config = {**run_config(**options), **_QUIET}
        if job == TEST and is_clustered():
            _on_workers(study, instance, config, tags)
        else:
            job_named(str(study.root), job).execute_in_process(config, instance=instance, tags=tags)


def job_named(root: str, job: str) -> dg.JobDefinition:
    return definitions_for(root).resolve_job_def(job)


def _on_workers(study: Study, instance: dg.DagsterInstance, config: dict[str, Any], tags: dict[str, str]) -> None:
    note("Running on the Celery workers. Their logs show progress and cost estimates.")
    job = dg.build_reconstructable_job(__name__, job_named.__name__, None, {"root": str(study.root), "job": TEST})
    with dg.execute_job(job, instance, run_config=config, tags=tags) as result:
        if not result.success:
            errors = (event.step_failure_data.error for event in result.get_step_failure_events())
            causes = [(error.cause or error).message.strip().removeprefix(_STOPPED) for error in errors if error]
            raise JcpError(causes[0] if causes else "A worker failed. `jcp ui` shows the run.")


def _partitions(study: Study, instance: dg.DagsterInstance, tasks: list[str] | None) -> dict[str, str]:
    every = all_partitions(study, instance)
    if not every:
        raise JcpError("The study has no tasks. Import traces with `jcp import PATH`.")
    if not tasks:
        return every
    key = keys_by_task(all_tasks(study), study.settings.task_partitions)[tasks[0]]
    return range_tags(key, key)
