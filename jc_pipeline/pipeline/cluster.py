"""Several machines: Dagster's Celery executor, with Redis as the broker and Postgres for Dagster's own records."""

import os
import re
from importlib.util import find_spec
from typing import Any

import dagster as dg

from jc_pipeline.core.errors import InputError

BROKER, POSTGRES = "JCP_REDIS_URL", "JCP_POSTGRES_URL"


def is_clustered() -> bool:
    given = [name for name in (BROKER, POSTGRES) if os.environ.get(name)]
    if len(given) == 1:
        raise InputError(f"Several machines need both {BROKER} and {POSTGRES}, and only {given[0]} is set.")
    if given and not find_spec("dagster_celery"):
        raise InputError(f"{BROKER} is set, but the celery extra is not installed: `uv sync --extra celery`.")
    if given:
        # SQLAlchemy 2.1 reads a plain URL as psycopg 3, and Dagster is written for psycopg2.
        os.environ[POSTGRES] = re.sub(r"^postgres(ql)?://", "postgresql+psycopg2://", os.environ[POSTGRES])
    return bool(given)


def whole_number(variable: str, default: int) -> int:
    text = os.environ.get(variable, str(default))
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"{variable} must be a whole number from 1 up, not {text!r}.")
    return int(text)


def _celery_settings() -> dict[str, Any]:
    """A step is acknowledged only when it ends, so that one lost with its worker is given to another."""
    return {
        "task_acks_late": True,
        "task_reject_on_worker_lost": True,
        "worker_prefetch_multiplier": 1,
        "worker_enable_remote_control": False,
        "broker_transport_options": {
            "visibility_timeout": whole_number("JCP_STEP_SECONDS", 600),
            "unacked_restore_throttle": 1,
            "max_retries": 3,
        },
    }


def celery_executor() -> dg.ExecutorDefinition:
    import dagster_celery

    config = {"broker": {"env": BROKER}, "backend": {"env": BROKER}, "config_source": _celery_settings()}
    executor: dg.ExecutorDefinition = dagster_celery.celery_executor.configured(config)
    return executor


def work(processes: int) -> None:
    """Take steps from the broker until stopped."""
    if not is_clustered():
        raise InputError(f"A worker needs {BROKER} and {POSTGRES}. See docs/deploying.md.")
    from dagster_celery.make_app import make_app
    from dagster_celery.tasks import create_task

    app = make_app({"broker": os.environ[BROKER], "backend": os.environ[BROKER], "config_source": _celery_settings()})
    create_task(app)
    app.worker_main(["worker", f"--concurrency={processes}", f"--hostname=jcp-{os.getpid()}@%h", "--loglevel=WARNING"])
