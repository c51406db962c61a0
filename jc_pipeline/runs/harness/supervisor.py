"""The parent's end of a worker process."""

import queue
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO

import msgspec
import psutil

from jc_pipeline.errors import InputError, JcpError
from jc_pipeline.models.failures import CostLimitReached
from jc_pipeline.runs.harness.attempts import Ending, Failure, Job, Ready, Setup, Step

_LOAD_SECONDS = 900  # the harness's imports, and any model that must be downloaded first
_ERRORS = {"input": InputError, "cost": CostLimitReached, "run": JcpError}
_DECODER = msgspec.json.Decoder(Step | Ending | Ready | Failure)


class Supervisor:
    """Starts a worker when one is needed, and a new one after a crash or a time-out."""

    def __init__(self, setup: Setup, timeout_s: float) -> None:
        self._setup, self._timeout_s = setup, timeout_s
        self._process: subprocess.Popen[bytes] | None = None
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._ready = Ready(side_effects=False)
        self._cancelled = False

    def ready(self) -> Ready:
        if self._process is None:
            command = [sys.executable, "-P", "-m", f"{__package__}.worker"]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self._lines = queue.SimpleQueue()
            threading.Thread(target=_listen, args=[self._process.stdout, self._lines], daemon=True).start()
            self._send(msgspec.json.encode(self._setup))
            message = None
            with suppress(queue.Empty):
                message = self._receive(time.monotonic() + _LOAD_SECONDS)
            if not isinstance(message, Ready):
                raise InputError(
                    f"The harness {self._setup.harness['path']} hung or ended its process while it was being loaded. "
                    "Move any work that it does on import into run()."
                )
            self._ready = message
        return self._ready

    def attempt(self, job: Job) -> tuple[list[Step], Ending]:
        self.ready()
        self._send(msgspec.json.encode(job))
        started = time.monotonic()
        steps: list[Step] = []
        try:
            while isinstance(message := self._receive(started + self._timeout_s), Step):
                steps.append(message)
        except queue.Empty:
            self._end()
            return steps, Ending(self._timeout_s * 1000, 0.0, None, f"no result in {self._timeout_s:g} s", "timeout")
        if isinstance(message, Ending):
            return steps, message
        duration_ms = (time.monotonic() - started) * 1000
        return steps, Ending(
            duration_ms, 0.0, None, f"its process ended with status {self._end(patience_s=2)}", "crash"
        )

    def cancel(self) -> None:
        """From another thread: give up the attempt in hand, and leave no record of it."""
        self._cancelled = True
        self._lines.put(b"")

    def close(self) -> None:
        self._send(b"")
        self._end(patience_s=0 if self._cancelled else 5)

    def _send(self, line: bytes) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError):  # a dead worker shows when its reply is read
                self._process.stdin.write(line + b"\n")
                self._process.stdin.flush()

    def _receive(self, deadline: float) -> Step | Ending | Ready | None:
        """None if the worker has died."""
        if (left := deadline - time.monotonic()) < 0:
            raise queue.Empty
        line = b"" if self._cancelled else self._lines.get(timeout=left)
        if self._cancelled:
            raise JcpError("The harness run was cancelled.")
        message: Step | Ending | Ready | Failure | None = _DECODER.decode(line) if line.endswith(b"\n") else None
        if isinstance(message, Failure):
            raise _ERRORS[message.kind](message.message)
        return message

    def _end(self, patience_s: float = 0) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        with suppress(subprocess.TimeoutExpired):
            process.wait(patience_s)
        if process.returncode is None:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
        if process.stdin:
            with suppress(OSError):
                process.stdin.close()
        return process.wait()


def _listen(source: IO[bytes], lines: queue.SimpleQueue[bytes]) -> None:
    with source:
        for line in source:
            lines.put(line)
    lines.put(b"")
