"""Calls a Python decide(state, answers). decide.mjs does the same for JavaScript, and process.py talks to both.

Each line in is a list of jobs. Each job gets one line out: what every call returned or threw.
"""

import asyncio
import inspect
import json
import runpy
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from jc_pipeline.core.child_process import private_pipes


class _Fields(dict[str, Any]):
    """Code written against the SDK says `answer.choice`, and code written against the JSON `answer["choice"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


@cache
def _loaded(code: str) -> Callable[[Any, Any], Any]:
    sys.path.insert(0, str(Path(code).parent))
    decide: Callable[[Any, Any], Any] | None = runpy.run_path(code, run_name="jcp_actions").get("decide")
    if not callable(decide):
        raise LookupError("it defines no decide(state, answers)")
    return decide


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _outcome(decide: Callable[[Any, Any], Any], state: str, answers: str) -> dict[str, Any]:
    try:
        value = decide(json.loads(state), json.loads(answers, object_hook=_Fields))
        value = asyncio.run(value) if inspect.iscoroutine(value) else value
        return {"value": msgspec.Raw(msgspec.json.encode(value, enc_hook=vars, order="deterministic"))}
    except (Exception, SystemExit) as error:
        return {"error": _described(error)}


def _result(job: dict[str, Any]) -> dict[str, Any]:
    try:
        decide = _loaded(job["code"])
    except (Exception, SystemExit) as error:
        return {"unloadable": _described(error)}
    return {"outcomes": [_outcome(decide, job["state"], answers) for answers in job["answers"]]}


def main() -> None:
    jobs, results = private_pipes()
    for line in jobs:
        for job in msgspec.json.decode(line):
            results.write(msgspec.json.encode(_result(job)) + b"\n")
            results.flush()


if __name__ == "__main__":
    main()
