"""The parent's end of a worker process."""

import time
from contextlib import suppress

import msgspec

from jc_pipeline.core.child_process import Child, python_command
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.harness.attempts import AttemptStep, Ending, Failure, Job, Ready, Setup
from jc_pipeline.models.failures import CostLimitReached

_LOAD_SECONDS = 900  # the harness's imports, and any model that must be downloaded first
_ERRORS = {"input": InputError, "cost": CostLimitReached, "run": JcpError}
_DECODER = msgspec.json.Decoder(AttemptStep | Ending | Ready | Failure)


class Supervisor:
    """Starts a worker when one is needed, and a new one after a crash or a time-out."""

    def __init__(self, setup: Setup, timeout_s: float) -> None:
        self._setup, self._timeout_s = setup, timeout_s
        self._child: Child | None = None
        self._ready = Ready(side_effects=False)
        self._cancelled = False

    def ready(self) -> Ready:
        if self._child is None:
            self._child = Child(python_command(f"{__package__}.worker.process"))
            self._send(msgspec.json.encode(self._setup))
            message = None
            with suppress(TimeoutError):
                message = self._receive(time.monotonic() + _LOAD_SECONDS)
            if not isinstance(message, Ready):
                raise InputError(
                    f"The harness {self._setup.harness['path']} hung or ended its process while it was being loaded. "
                    "Move any work that it does on import into run()."
                )
            self._ready = message
        return self._ready

    def attempt(self, job: Job) -> tuple[list[AttemptStep], Ending]:
        self.ready()
        self._send(msgspec.json.encode(job))
        started = time.monotonic()
        steps: list[AttemptStep] = []
        try:
            while isinstance(message := self._receive(started + self._timeout_s), AttemptStep):
                steps.append(message)
        except TimeoutError:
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
        if child := self._child:
            child.wake()

    def close(self) -> None:
        self._send(b"")
        self._end(patience_s=0 if self._cancelled else 5)

    def _send(self, line: bytes) -> None:
        if self._child:
            self._child.send(line)

    def _receive(self, deadline: float) -> AttemptStep | Ending | Ready | None:
        """None if the worker has died."""
        line = self._child.receive(deadline - time.monotonic()) if self._child and not self._cancelled else None
        if self._cancelled:
            raise JcpError("The harness run was cancelled.")
        message: AttemptStep | Ending | Ready | Failure | None = _DECODER.decode(line) if line else None
        if isinstance(message, Failure):
            raise _ERRORS[message.kind](message.message)
        return message

    def _end(self, patience_s: float = 0) -> int | None:
        child, self._child = self._child, None
        return child.end(patience_s) if child else None
