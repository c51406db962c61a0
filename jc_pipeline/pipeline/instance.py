"""Each study's own Dagster instance. It holds run history only, and can be deleted."""

import json
import shutil
from pathlib import Path

from jc_pipeline.study.atomic import private_folder, write_atomically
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
        "compute_logs": {
            "module": "dagster._core.storage.noop_compute_log_manager",
            "class": "NoOpComputeLogManager",
        },
        "event_log_storage": {
            "module": "jc_pipeline.pipeline.event_log",
            "class": "PooledEventLog",
            "config": {"base_dir": str(home / "history" / "runs")},
        },
        "run_coordinator": {"module": "dagster._core.run_coordinator", "class": "DefaultRunCoordinator"},
    }
    write_atomically(private_folder(home) / "dagster.yaml", json.dumps(settings, indent=2))
    return home
