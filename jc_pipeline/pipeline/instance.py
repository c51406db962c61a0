"""Each study's own Dagster instance. It holds run history only, and can be deleted."""

import json
import shutil
from pathlib import Path
from typing import Any

import dagster as dg

from jc_pipeline.core.atomic import private_folder, write_atomically
from jc_pipeline.pipeline.cluster import POSTGRES, is_clustered
from jc_pipeline.pipeline.partitions import register
from jc_pipeline.study.folder import Study


def home_of(study: Study) -> Path:
    return study.state / "dagster"


def prepared_home(study: Study) -> Path:
    """A DAGSTER_HOME. Its settings are rewritten each time, because they name the folder, which may have moved."""
    home = home_of(study)
    if not study.trusted:
        # Someone else's history could hold queued runs of any code.
        shutil.rmtree(home, ignore_errors=True)
    settings = {
        "telemetry": {"enabled": False},
        "nux": {"enabled": False},
        "python_logs": {"python_log_level": "WARNING"},  # or each event is also a line in the terminal
        "compute_logs": {
            "module": "dagster._core.storage.noop_compute_log_manager",
            "class": "NoOpComputeLogManager",
        },
        **_storage(home),
        "run_coordinator": {"module": "dagster._core.run_coordinator", "class": "DefaultRunCoordinator"},
    }
    write_atomically(private_folder(home) / "dagster.yaml", json.dumps(settings, indent=2))
    return home


def wipe_history(study: Study) -> None:
    """Its previews hold trace text."""
    if is_clustered():
        with dg.DagsterInstance.from_config(str(prepared_home(study))) as instance:
            instance.wipe()
            register(instance, [])
    shutil.rmtree(home_of(study), ignore_errors=True)


def _storage(home: Path) -> dict[str, Any]:
    if is_clustered():
        return {"storage": {"postgres": {"postgres_url": {"env": POSTGRES}}}}
    config = {"base_dir": str(home / "history" / "runs")}
    return {
        "event_log_storage": {"module": "jc_pipeline.pipeline.event_log", "class": "PooledEventLog", "config": config}
    }
