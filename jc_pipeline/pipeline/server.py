"""Dagster's web server and daemon, on loopback, for one study."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import dagster as dg

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.progress import note
from jc_pipeline.pipeline.instance import prepared_home
from jc_pipeline.pipeline.partitions import all_partitions
from jc_pipeline.pipeline.sensors import UNFINISHED
from jc_pipeline.study.folder import Study

_WORKSPACE = {
    "load_from": [{"python_module": {"module_name": "jc_pipeline.definitions", "location_name": "jc_pipeline"}}]
}


def serve(study: Study, port: int) -> int:
    """Serve until interrupted or terminated. Returns the exit status."""
    with study.locked("run"):
        home = prepared_home(study)
        with dg.DagsterInstance.from_config(str(home)) as instance:
            for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)):
                instance.report_run_failed(run, "The process that ran it was stopped.")
            all_partitions(study, instance)
    write_atomically(home / "workspace.yaml", json.dumps(_WORKSPACE))
    command = [sys.executable, "-P", "-m", "dagster", "dev", "--host", "127.0.0.1", "--port", str(port)]
    environment = {"DAGSTER_HOME": str(home), "JCP_STUDY": str(study.root), "PYTHONWARNINGS": "ignore"}
    # The working folder is the instance's own: Dagster reads .env and imports modules from there.
    server = subprocess.Popen([*command, "--log-level", "warning"], cwd=home, env={**os.environ, **environment})
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while server.poll() is None and not _is_listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            note(f"Serving http://127.0.0.1:{port}. Ctrl-C stops it.")
        return server.wait()
    server.terminate()
    server.wait()
    return 0


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
