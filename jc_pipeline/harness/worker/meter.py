"""The clock and the record of one arm's run of one task."""

import threading
import time
import traceback
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.questions import Usage, total
from jc_pipeline.harness.attempts import AttemptStep, Stop

_LONGEST_ERROR = 500


class Stopped(BaseException):
    """Unwinds the harness, past any `except Exception` of its own."""


def as_text(value: Any, sort: bool = False) -> str:
    """Text as it is, and anything else as JSON if it can be."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    try:
        return msgspec.json.encode(value, order="sorted" if sort else None, enc_hook=_plain).decode()
    except (TypeError, ValueError, OverflowError, RecursionError):
        return ascii(value)


def _plain(value: Any) -> Any:
    for conversion in ("model_dump", "tolist"):  # pydantic and numpy
        if hasattr(value, conversion):
            return getattr(value, conversion)()
    return repr(value)


def describe(error: BaseException, folder: Path, keys: Collection[str]) -> str:
    """The error and the last line of the user's own code on the way to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if folder in Path(frame.filename).parents]
    text = as_text(f"{type(error).__name__}: {error}").removesuffix(": ")
    for key in keys:
        text = text.replace(key, "[key]")
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return text[:_LONGEST_ERROR] + place


def spend(step: AttemptStep, usage: Usage, main: bool) -> None:
    """Add a call to a step. One unknown makes the sum unknown."""
    for name in ("input_tokens", "output_tokens", "cost_usd") if main else ("cost_usd",):
        setattr(step, name, total((getattr(step, name), getattr(usage, name))))
    step.main_calls += main


class Meter:
    def __init__(
        self, task_id: str, send: Callable[[AttemptStep], None], describe: Callable[[BaseException], str]
    ) -> None:
        self.task_id = task_id
        self._send = send
        self.describe = describe
        self.stopped: tuple[Stop, str] | None = None
        self.fatal: JcpError | None = None
        self.closed = False
        self._charged_ms = 0.0
        self._started = time.perf_counter()

    def elapsed_ms(self) -> float:
        return (time.perf_counter() - self._started) * 1000 + self._charged_ms

    def add(self, step: AttemptStep) -> None:
        if not self.closed:
            self._send(step)

    def charge(self, duration_ms: float, started: float) -> None:
        """Make the time since `started` count as `duration_ms`."""
        owed_ms = duration_ms - (time.perf_counter() - started) * 1000
        if threading.current_thread() is threading.main_thread():
            self._charged_ms += owed_ms
        else:
            time.sleep(max(owed_ms, 0) / 1000)  # calls made side by side overlap, so their times cannot be added

    def check(self) -> None:
        """A harness that caught the stop, or a thread that outlived its run, gets no further."""
        if self.stopped or self.fatal or self.closed:
            raise Stopped

    def stop(self, why: Stop, error: str) -> NoReturn:
        self.stopped = self.stopped or (why, error)
        raise Stopped

    def abort(self, error: JcpError) -> NoReturn:
        """End the whole experiment: the fault is not this task's."""
        self.fatal = error
        raise Stopped
