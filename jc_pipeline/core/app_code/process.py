"""The child processes that run the app's code. Code that hangs or crashes costs one request, not the run."""

import shutil
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from jc_pipeline.core.child_process import Child, python_command
from jc_pipeline.core.errors import InputError, JcpError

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


def action_changed(original: Outcome, outcome: Outcome) -> bool | None:
    """None where the code has no view on this request, which leaves the options to be compared."""
    if original.error or outcome.error:
        return True
    if original.value is None and outcome.value is None:
        return None
    return decision_of(original) != decision_of(outcome)


def decision_of(outcome: Outcome) -> dict[str, Any]:
    value = outcome.value
    if isinstance(value, dict) and "action" in value:
        return {name: part for name, part in value.items() if name != "reason"}
    return {"action": value}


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
        self._children: dict[bool, _Interpreter] = {}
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
                self._children[javascript] = _Interpreter(javascript)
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


class _Interpreter:
    def __init__(self, javascript: bool) -> None:
        script = Path(__file__).with_name("decide.mjs")
        self._child = Child(["node", str(script)] if javascript else python_command(f"{__package__}.decide"))
        self._loaded: set[Path] = set()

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
        self._child.send(msgspec.json.encode(jobs))

    def outcomes(self, code: Path, timeout_s: float) -> list[Outcome]:
        try:
            result = msgspec.json.decode(self._child.receive(timeout_s) or b"", type=_Result)
        except TimeoutError:
            raise _Breakdown(f"it did not return within {timeout_s:g} s") from None
        except msgspec.DecodeError:
            raise _Breakdown("it ended its process") from None
        if result.unloadable:
            raise InputError(f"{code} cannot be loaded ({result.unloadable[:300]}). Correct it and retry.")
        return result.outcomes

    def end(self) -> None:
        self._child.end()
