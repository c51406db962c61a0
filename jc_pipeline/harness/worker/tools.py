"""Tool calls: made once for a task, and replayed to its other arms."""

import ast
import copy
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jc_pipeline.core.digest import digest
from jc_pipeline.core.secrets import REMOVED
from jc_pipeline.harness.attempts import AttemptStep
from jc_pipeline.harness.worker.meter import Meter, as_text


@dataclass(frozen=True)
class Recording:
    result: Any
    raised: Exception | None
    duration_ms: float


class Tape:
    """One task's tool results. Each arm gets a copy of its own, which it is free to change."""

    def __init__(self) -> None:
        self._recordings: dict[str | None, Recording] = {}

    def restore(self, steps: Iterable[AttemptStep]) -> None:
        """Take in results from another process, where they are plain Python values and were stored whole."""
        for step in steps:
            if step.identity not in self._recordings and step.output is not None and REMOVED not in step.output:
                with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                    self._recordings[step.identity] = Recording(ast.literal_eval(step.output), None, step.duration_ms)

    def record(self, identity: str, recording: Recording) -> None:
        with suppress(Exception):  # what cannot be copied, such as an open file, cannot be replayed
            self._recordings[identity] = Recording(
                copy.deepcopy(recording.result), recording.raised, recording.duration_ms
            )

    def replay(self, identity: str) -> Recording | None:
        found = self._recordings.get(identity)
        return found and Recording(copy.deepcopy(found.result), found.raised, found.duration_ms)


class Tools:
    """ctx.tool"""

    def __init__(
        self, tools: Mapping[str, Callable[..., Any]], barred: Collection[str], tape: Tape, meter: Meter
    ) -> None:
        self._tools, self._barred, self._tape, self._meter = tools, barred, tape, meter
        self._made: Counter[str] = Counter()
        self._lock = threading.Lock()

    def __call__(self, name: str, /, **arguments: Any) -> Any:
        started = time.perf_counter()
        self._meter.check()
        if name not in self._tools:
            raise LookupError(f"TOOLS has no {name!r}. It has: {', '.join(self._tools) or 'nothing'}")
        step = AttemptStep("tool", name, input=as_text(arguments, sort=True))
        call = digest(name, step.input)
        with self._lock:
            # A second identical call is a call of its own: a retry, a poll, or a second booking.
            self._made[call] += 1
            identity = step.identity = f"{call}/{self._made[call]}"

        if recording := self._tape.replay(identity):
            step.source = "replayed"
        elif name in self._barred:
            step.source = "blocked"
            self._meter.add(step)
            self._meter.stop("side effect", f"the baseline left no such call of {name} to replay")
        else:
            step.source = "live"
            recording = self._live(name, arguments)
            self._tape.record(identity, recording)

        step.duration_ms = recording.duration_ms
        if recording.raised is None:
            step.output = repr(recording.result)
        else:
            step.error = self._meter.describe(recording.raised)
        self._meter.add(step)
        self._meter.charge(recording.duration_ms, started)
        if recording.raised is not None:
            raise recording.raised
        return recording.result

    def _live(self, name: str, arguments: dict[str, Any]) -> Recording:
        started = time.perf_counter()
        try:
            result, raised = self._tools[name](**arguments), None
        except Exception as error:
            result, raised = None, error
        return Recording(result, raised, (time.perf_counter() - started) * 1000)
