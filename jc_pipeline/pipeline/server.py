"""Dagster's web app, its daemons and the study's page, in one process and on one port of loopback.

Dagster's own commands would leave its GraphQL API open to any web page, and that API approves choices and runs code.
So this module, alone, uses the parts that those commands are made of.
"""

import logging
import os
import signal
import socket
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import dagster as dg
import uvicorn
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import ModuleTarget
from dagster._daemon import controller, sensor
from dagster_webserver.app import create_app_from_workspace_process_context
from polars.exceptions import PanicException, PolarsError

from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.progress import note
from jc_pipeline.pipeline.activity import Activity
from jc_pipeline.pipeline.instance import prepared_home
from jc_pipeline.pipeline.links import ADDRESS
from jc_pipeline.pipeline.partitions import all_partitions
from jc_pipeline.pipeline.sensors import UNFINISHED
from jc_pipeline.study.folder import Study
from jc_pipeline.study_page.app import study_app

_POLL_MS = 2000


def serve(study: Study, listener: socket.socket) -> None:
    """Serve until interrupted or terminated."""
    address = "http://{}:{}".format(*listener.getsockname())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.simplefilter("ignore")
    logging.getLogger("dagster").setLevel(logging.WARNING)
    with suppress(KeyboardInterrupt), _workspace(study, address) as workspace, _daemons(workspace):
        dagster = create_app_from_workspace_process_context(workspace, live_data_poll_rate=_POLL_MS)
        app = study_app(study.root, Activity(workspace.instance), dagster)
        config = uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=2)
        print(address, flush=True)
        note("Open that address. Ctrl-C stops it.")
        uvicorn.Server(config).run([listener])


@contextmanager
def _workspace(study: Study, address: str) -> Iterator[WorkspaceProcessContext]:
    with ExitStack() as stack:
        with study.locked("run"):
            home = prepared_home(study)
            instance = stack.enter_context(dg.DagsterInstance.from_config(str(home)))
            for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)):
                instance.report_run_failed(run, "The process that ran it was stopped.")
            with suppress(JcpError, PolarsError, PanicException):  # the study's page and the sensors say what is wrong
                all_partitions(study, instance)
        os.environ.update(
            {"DAGSTER_HOME": str(home), "JCP_STUDY": str(study.root), ADDRESS: address, "PYTHONWARNINGS": "ignore"}
        )
        os.chdir(home)  # Dagster's child processes import modules from the working folder
        target = ModuleTarget(
            module_name="jc_pipeline.definitions", attribute=None, working_directory=None, location_name="jc_pipeline"
        )
        yield stack.enter_context(WorkspaceProcessContext(instance, target, code_server_log_level="WARNING"))


@contextmanager
def _daemons(workspace: WorkspaceProcessContext) -> Iterator[None]:
    with ExitStack() as stack:
        daemons = [stack.enter_context(each) for each in controller.create_daemons_from_instance(workspace.instance)]
        # Dagster has no settings for how often it looks at sensors (5 s) and at backfills (30 s between runs).
        sensor.MIN_INTERVAL_LOOP_TIME = 1
        controller.DEFAULT_DAEMON_INTERVAL_SECONDS = 1
        with controller.DagsterDaemonController(workspace, daemons):
            yield
