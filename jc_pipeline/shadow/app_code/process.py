"""The child processes that run the app's code. Code that hangs or crashes costs one request, not the run."""

import os
import queue
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BufferedReader, BufferedWriter
from itertools import groupby
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from jc_pipeline.errors import InputError, JcpError

JAVASCRIPT = (".js", ".mjs", ".cjs")

_LOADING_S = 120
_MAX_BREAKDOWNS = 10


class Job(msgspec.Struct):
    """`state` and each of `answers` are JSON text, parsed anew for every call, since a call may change them."""

    code: str
    state: str = "null"
    answers: list[str] = []
    list_cases: bool = False


class Outcome(msgspec.Struct):
    value: Any = None
    error: str | None = None


class _Result(msgspec.Struct):
    outcomes: list[Outcome] = []
    unloadable: str | None = None


def private_pipes() -> tuple[BufferedReader, BufferedWriter]:
    """For a child process: its stdin and stdout, moved out of reach of the user's code, which prints to stderr."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return pipes


def check_code(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Name the file that holds decide(state, answers).")
    if path.suffix not in (".py", *JAVASCRIPT):
        raise InputError(f"{path} is not a .py, .js, .mjs or .cjs file. Put decide(state, answers) in one.")
    if path.suffix in JAVASCRIPT and not shutil.which("node"):
        raise InputError(f"{path} is JavaScript, and node is not on the PATH. Install Node.js 20 or later.")


class AppCode:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._children: dict[bool, _Child] = {}
        self._breakdowns = 0

    def run(self, jobs: Sequence[Job]) -> Iterator[list[Outcome]]:
        for code, same_code in groupby(jobs, lambda job: job.code):
            yield from self._run(Path(code), list(same_code))

    def close(self) -> None:
        while self._children:
            self._children.popitem()[1].end()

    def _run(self, code: Path, jobs: list[Job]) -> Iterator[list[Outcome]]:
        check_code(code)
        javascript = code.suffix in JAVASCRIPT
        while jobs:
            if javascript not in self._children:
                self._children[javascript] = _Child(javascript)
            child = self._children[javascript]
            child.load(code)
            child.send(jobs)
            for position, job in enumerate(jobs):
                try:
                    yield child.outcomes(code, self._timeout_s)
                except _Breakdown as breakdown:
                    self._children.pop(javascript).end()
                    self._breakdowns += 1
                    if job.list_cases or self._breakdowns > _MAX_BREAKDOWNS:
                        advice = "Correct it, or raise shadow.action_timeout_s."
                        raise JcpError(f"{code}: gave up, as {breakdown}. {advice}") from None
                    yield [Outcome(error=str(breakdown))] * len(job.answers)
                    jobs = jobs[position + 1 :]
                    break
            else:
                return


class _Breakdown(Exception):
    pass


class _Child:
    def __init__(self, javascript: bool) -> None:
        script = Path(__file__).with_name("decide.mjs")
        command = ["node", str(script)] if javascript else [sys.executable, "-P", "-m", f"{__package__}.decide"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._jobs = cast(IO[bytes], self._process.stdin)
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._loaded: set[Path] = set()
        threading.Thread(target=self._read, args=(self._process.stdout,), daemon=True).start()

    def load(self, code: Path) -> None:
        if code in self._loaded:
            return
        self.send([Job(str(code))])
        try:
            self.outcomes(code, _LOADING_S)
        except _Breakdown as breakdown:
            raise InputError(f"{code} cannot be loaded: {breakdown}. Run it by itself to see why.") from None
        self._loaded.add(code)

    def send(self, jobs: Sequence[Job]) -> None:
        """All on one line, which the child reads whole before it calls anything, so this never waits on a hang."""
        with suppress(BrokenPipeError):
            self._jobs.write(msgspec.json.encode(jobs) + b"\n")
            self._jobs.flush()

    def outcomes(self, code: Path, timeout_s: float) -> list[Outcome]:
        try:
            result = msgspec.json.decode(self._lines.get(timeout=timeout_s), type=_Result)
        except queue.Empty:
            raise _Breakdown(f"it did not return within {timeout_s:g} s") from None
        except msgspec.DecodeError:
            raise _Breakdown("it ended its process") from None
        if result.unloadable:
            raise InputError(f"{code} cannot be loaded ({result.unloadable[:300]}). Correct it and retry.")
        return result.outcomes

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._jobs.close()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                self._lines.put(line)
        self._lines.put(b"")
