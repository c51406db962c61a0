"""A running `jcp shadow`, and the app's side of it."""

import http.client
import json
import re
import subprocess
import uuid
from contextlib import contextmanager

from jc_pipeline_tests.commands import wait_until

TEAM = {"type": "choice", "instructions": "Which team?", "criteria": {"billing": "Money", "shipping": None}}
URGENT = {"type": "noul", "instructions": "Is it urgent?"}
RISK = {"type": "score", "instructions": "How risky?", "criteria": ["low", "some", "high"]}


def decision(state, **questions):
    return {"model": "jev-latest", "state": state, "questions": questions or {"team": TEAM}}


class Proxy:
    def __init__(self, process, log):
        self.process, self._log = process, log
        listening = wait_until(lambda: re.search(r"http://[\d.]+:(\d+)", self.log) or process.poll() is not None)
        assert process.poll() is None, self.log
        self.url, self.port = listening[0], int(listening[1])

    @property
    def log(self):
        return self._log.read_text()

    def send(self, method, path, body=None, headers=None):
        """The reply, with `.content` as it was on the wire."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            reply.content = reply.read()
            return reply
        finally:
            connection.close()

    def post(self, body, path="/v1/systemone", headers=None):
        return self.send("POST", path, json.dumps(body), {"Content-Type": "application/json", **(headers or {})})

    def health(self):
        return json.loads(self.send("GET", "/health").content)

    def settled(self):
        """Its health, once every request so far has been dealt with by the recorder."""
        return wait_until(lambda: not (health := self.health())["backlog"] and health, interval=0.02)

    def stop(self):
        self.process.terminate()
        output, _ = self.process.communicate(timeout=60)
        assert self.process.returncode == 0, self.log
        assert "Traceback" not in self.log, self.log
        return json.loads(output)


@contextmanager
def shadowing(jcp, *arguments, **popen):
    log = jcp.folder / f"shadow-{uuid.uuid4().hex[:6]}.log"
    with log.open("w") as errors:
        process = jcp.start("shadow", "--port", 0, "--json", *arguments, stdout=subprocess.PIPE, stderr=errors, **popen)
    with process:
        try:
            yield Proxy(process, log)
        finally:
            process.kill()


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def lines_in(folder):
    return [json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_text().splitlines()]
