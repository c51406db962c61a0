"""A child process that trades lines with its parent, so that a hang or a crash in the user's code costs little."""

import os
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from io import BufferedReader, BufferedWriter
from typing import IO, cast


def python_command(module: str) -> list[str]:
    """-P keeps the working folder, and any jc_pipeline in it, off the import path."""
    return [sys.executable, "-P", "-m", module]


def private_pipes() -> tuple[BufferedReader, BufferedWriter]:
    """In the child: its stdin and stdout, moved out of reach of the user's code, which prints to stderr."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return pipes


class Child:
    def __init__(self, command: Sequence[str]) -> None:
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._input = cast(IO[bytes], self._process.stdin)
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, line: bytes) -> None:
        with suppress(OSError):  # a dead child shows when its reply is read
            self._input.write(line + b"\n")
            self._input.flush()

    def receive(self, timeout_s: float) -> bytes | None:
        """The next line, or None if the child has died or `wake` was called. Raises TimeoutError."""
        if timeout_s < 0:
            raise TimeoutError
        try:
            line = self._lines.get(timeout=timeout_s)
        except queue.Empty:
            raise TimeoutError from None
        return line if line.endswith(b"\n") else None

    def wake(self) -> None:
        """From another thread: end the wait in `receive`."""
        self._lines.put(b"")

    def end(self, patience_s: float = 0) -> int:
        """Kill the child and all that it started, unless it ends in time. Return its exit status."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience_s)
        if self._process.returncode is None:
            import psutil

            with suppress(psutil.Error):
                for descendant in psutil.Process(self._process.pid).children(recursive=True):
                    descendant.kill()
            self._process.kill()
        with suppress(OSError):
            self._input.close()
        return self._process.wait()

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stdout) as output:
            for line in output:
                self._lines.put(line)
        self.wake()
