"""A guide's code blocks, run as they are written, outside the checkout."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from jc_pipeline_tests.commands import JCP, wait_until

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)


class Shell:
    def __init__(self, folder, **variables):
        inherited = {name: value for name, value in os.environ.items() if name not in ("JCP_STUDY", "PYTHONPATH")}
        path = f"{Path(JCP).parent}{os.pathsep}{os.environ['PATH']}"
        self._options = {"cwd": folder, "env": inherited | {"PATH": path, "COLUMNS": "160"} | variables, "text": True}

    def __call__(self, script, program="bash"):
        flags = ["-ec"] if program == "bash" else ["-c"]
        done = subprocess.run([program, *flags, script], input="", capture_output=True, timeout=600, **self._options)
        assert done.returncode == 0, done.stderr
        return done

    @contextmanager
    def serving(self, command, port):
        """Until the block ends, when it gets Ctrl-C."""
        if _is_taken(port):
            pytest.skip(f"port {port} is in use")
        with subprocess.Popen(["bash", "-c", f"exec {command}"], **self._options) as server:
            try:
                wait_until(lambda: server.poll() is not None or _is_taken(port), 300)
                assert server.poll() is None
                yield f"http://127.0.0.1:{port}"
            finally:
                server.send_signal(signal.SIGINT)


def _is_taken(port):
    return any(each.laddr.port == port and each.status == psutil.CONN_LISTEN for each in psutil.net_connections("tcp"))
