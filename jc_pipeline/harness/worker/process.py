"""The process that runs the user's code, so that a hang or a hard crash costs one task and no more.

It reads a Setup and then Jobs from stdin, and writes what happens to stdout, each as a line of JSON.
"""

import asyncio
import inspect
import json
import os
import queue
import random
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

import msgspec

from jc_pipeline.core.child_process import private_pipes
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.paths import located
from jc_pipeline.core.user_code import load_module
from jc_pipeline.harness.attempts import AttemptStep, Ending, Failure, Job, Ready, Setup, Stop
from jc_pipeline.harness.worker.context import Context, Decide, Llm, ModelError
from jc_pipeline.harness.worker.deciders import Models
from jc_pipeline.harness.worker.meter import Meter, Stopped, as_text, describe
from jc_pipeline.harness.worker.scoring import score_of
from jc_pipeline.harness.worker.tools import Tape, Tools
from jc_pipeline.models.failures import CostLimitReached
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.settings.harness import HarnessSettings


class Channel:
    """Takes over stdin and stdout. The harness gets an empty stdin, and what it prints goes to stderr."""

    def __init__(self) -> None:
        source, self._out = private_pipes()
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=[source], daemon=True).start()

    def _listen(self, source: BinaryIO) -> None:
        for line in source:
            self._lines.put(line)
        os._exit(0)  # the parent is gone, and no harness may outlive it

    def setup(self) -> Setup:
        return msgspec.json.decode(self._lines.get(), type=Setup)

    def jobs(self) -> Iterator[Job]:
        """Until an empty line."""
        while line := self._lines.get().strip():
            yield msgspec.json.decode(line, type=Job)

    def send(self, message: AttemptStep | Ending | Ready | Failure) -> None:
        self._out.write(msgspec.json.encode(message, enc_hook=str) + b"\n")
        self._out.flush()


class Worker:
    def __init__(self, setup: Setup, channel: Channel, stack: ExitStack) -> None:
        study = Study(Path(setup.study))
        self._settings = HarnessSettings.model_validate(setup.harness)
        self._path = located(study.root, self._settings.path).resolve()
        self._channel = channel
        self._models = Models(study, self._settings, setup.arms, stack)
        self._describe = partial(describe, folder=self._path.parent, keys=self._models.keys)
        self._module = self._load()
        self._tools = dict(getattr(self._module, "TOOLS", None) or {})
        declared = getattr(self._module, "SIDE_EFFECTS", None) or ()
        self._side_effects = {*([declared] if isinstance(declared, str) else declared), *self._settings.side_effects}
        if unknown := sorted(map(str, self._side_effects - self._tools.keys())):
            raise InputError(f"{unknown[0]} is said to have side effects, but TOOLS in {self._path} has no such name.")
        self._round, self._tape = "", Tape()

    def _load(self) -> ModuleType:
        if self._path.suffix != ".py":
            raise InputError(f"{self._path} is not a Python file. Correct harness.path.")
        sys.path.insert(0, str(self._path.parent))
        sys.dont_write_bytecode = True
        try:
            module = load_module("__harness__", self._path)
        except (Exception, SystemExit) as error:
            raise InputError(f"{self._path} could not be loaded: {self._describe(error)}") from None
        if not callable(getattr(module, "run", None)):
            raise InputError(f"{self._path} has no run(task, ctx). Add that function.")
        return module

    def serve(self) -> None:
        self._models.warm_up()
        self._channel.send(Ready(side_effects=bool(self._side_effects)))
        for job in self._channel.jobs():
            self._channel.send(self._attempt(job))

    def _attempt(self, job: Job) -> Ending:
        if job.round != self._round:
            self._round, self._tape = job.round, Tape()
        self._tape.restore(job.recorded)
        random.seed(f"{self._settings.seed}/{job.task_id}")
        task = json.loads(job.task)
        main, decider = self._models.main, self._models.deciders[job.arm]
        meter = Meter(job.task_id, self._channel.send, self._describe)
        context = Context(
            task,
            Llm(main, meter, self._settings.capture_text, decider=decider),
            Tools(self._tools, () if job.arm == BASELINE else self._side_effects, self._tape, meter),
            Decide(dict(task), {"truth", self._settings.expected_field}, main, decider, meter),
        )
        failed: tuple[Stop, str] | None = None
        try:
            output = self._module.run(task, context)
            output = asyncio.run(output) if inspect.iscoroutine(output) else output
        except BaseException as error:
            if not isinstance(error, Stopped):
                failed = ("model error" if isinstance(error, ModelError) else "crash", self._describe(error))
        duration_ms, meter.closed = meter.elapsed_ms(), True
        if meter.fatal:
            raise meter.fatal
        if stopped := meter.stopped or failed:
            return Ending(duration_ms, 0.0, stopped=stopped[0], error=stopped[1])
        text = None if output is None else as_text(output)
        try:
            return Ending(
                duration_ms, score_of(task, output, getattr(self._module, "score", None), self._settings), text
            )
        except Exception as error:
            return Ending(duration_ms, 0.0, text, f"scoring failed: {self._describe(error)}", "crash")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on, and is no crash of the harness
    channel = Channel()
    try:
        with ExitStack() as stack:
            Worker(channel.setup(), channel, stack).serve()
    except (JcpError, OSError) as error:
        if not isinstance(error, BrokenPipeError):
            spent = isinstance(error, CostLimitReached)
            channel.send(Failure(str(error), "input" if isinstance(error, InputError) else "cost" if spent else "run"))
    sys.stderr.flush()
    os._exit(0)  # threads that the harness left running must not keep the process alive


if __name__ == "__main__":
    main()
