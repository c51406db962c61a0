"""Two real Celery workers, with real Redis and Postgres servers on loopback."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from jc_pipeline_tests.call_logs import STUDENT, stub_candidate, write_log, write_settings
from jc_pipeline_tests.commands import Jcp, free_port, wait_until

VERDICTS = "SELECT * EXCLUDE (seconds_per_1000) FROM verdicts ORDER BY ALL"


def stop(process, how=signal.SIGKILL):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, how)
    process.wait()


@pytest.fixture
def servers():
    pytest.importorskip("dagster_celery")
    postgres = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not postgres or not shutil.which("redis-server"):
        pytest.skip("Redis and Postgres are not installed")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    redis_port, postgres_port = free_port(), free_port()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        if user:
            shutil.chown(folder, user)
        quiet = {"stdout": subprocess.DEVNULL, "cwd": folder, "user": user, "start_new_session": True}
        subprocess.run([postgres / "initdb", "-D", "data", "-U", "jcp", "--no-sync", "-E", "UTF8"], check=True, **quiet)
        for command in (
            ["redis-server", "--bind", "127.0.0.1", "--port", redis_port, "--save", ""],
            [postgres / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", postgres_port, "-k", folder],
        ):
            stack.callback(stop, subprocess.Popen(list(map(str, command)), **quiet), signal.SIGINT)
        ready = [postgres / "pg_isready", "-h", "127.0.0.1", "-p", str(postgres_port)]
        wait_until(lambda: subprocess.run(ready, capture_output=True).returncode == 0)
        yield {
            "JCP_REDIS_URL": f"redis://127.0.0.1:{redis_port}/0",
            "JCP_POSTGRES_URL": f"postgresql://jcp@127.0.0.1:{postgres_port}/postgres",
            "JCP_SHARDS": "4",
            "JCP_STEP_SECONDS": "25",
        }


def test_two_workers_give_the_same_verdicts_as_one_process_though_one_is_killed(tmp_path, servers, stub):
    log = write_log(tmp_path / "calls.jsonl", range(400))
    alone, shared = Jcp(tmp_path / "alone"), Jcp(tmp_path / "shared")
    write_settings(alone.study, candidates=STUDENT | stub_candidate(stub.url), task_partitions=0)
    alone("run", log, "--approve", "all")

    limited = stub_candidate(stub.url, requests_per_minute=2400)
    write_settings(shared.study, candidates=STUDENT | limited, task_partitions=0)
    stub.calls, stub.times = 0, []
    with ExitStack() as stack:
        workers = [shared.start("worker", env=servers, start_new_session=True) for _ in range(2)]
        run = shared.start(
            "run", log, "--approve", "all", "--json", env=servers, stdout=subprocess.PIPE, start_new_session=True
        )
        for process in (*workers, run):
            stack.callback(stop, process)
        # Each worker writes a cache file of its own, so two files mean that both are in a shard.
        wait_until(lambda: len(list(shared.study.glob("cache/*/answers/*.jsonl"))) >= 2 or run.poll() is not None, 400)
        assert run.poll() is None
        stop(workers[0])
        summary = json.loads(run.communicate(timeout=600)[0])

    assert summary["headline"] == "Hand over 1 of 1 choice tested."
    assert shared.sql(VERDICTS) == alone.sql(VERDICTS)
    assert 400 <= stub.calls <= 410
    assert stub.times[-1] - stub.times[0] >= 0.95 * 399 / 40  # the workers shared one rate limit
    assert not list(shared.study.rglob("*.db"))
