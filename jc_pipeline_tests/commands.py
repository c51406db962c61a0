"""Running `jcp` as a user does."""

import json
import os
import socket
import subprocess
import sysconfig
import time
from pathlib import Path

JCP = str(Path(sysconfig.get_path("scripts")) / "jcp")


class Jcp:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.study = self.folder / "study"

    def environment(self, extra=None):
        return {**os.environ, "JCP_STUDY": str(self.study), "COLUMNS": "160", **(extra or {})}

    def __call__(self, *arguments, code=0, stdin=None, env=None, timeout=600):
        done = subprocess.run(
            [JCP, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment(env),
            input=stdin or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def start(self, *arguments, env=None, **popen):
        return subprocess.Popen([JCP, *map(str, arguments)], cwd=self.folder, env=self.environment(env), **popen)

    def sql(self, query):
        return json.loads(self("sql", query, "--json").stdout)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=120, interval=0.1):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s"
        time.sleep(interval)
    return result
