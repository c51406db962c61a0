"""One candidate, asked in the background from a bounded queue."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.progress import note
from jc_pipeline.core.questions import Request
from jc_pipeline.models.batching import failed
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.failures import CostLimitReached
from jc_pipeline.models.naming import ModelName, model_named
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.proxy.messages import CandidateCounts
from jc_pipeline.shadow.records import Record, Reply
from jc_pipeline.study.folder import Study

_WORKERS = 32
_MAX_QUEUED_BYTES = 64 << 20
_PROBE_AGAIN_S = 30
_FIRST_PROBE_S = 20
_REMIND_S = 300


class Pending(NamedTuple):
    record_id: str
    request: Request
    size: int


def saved(study: Study, name: str, settings: ModelSettings) -> ModelSettings:
    """The candidate as study.yaml now has it, or as given if that cannot be written: a full disk stops no proxy."""
    with suppress(OSError):
        study.save_candidate(name, settings)
        return study.settings.candidates[name]
    return settings


class Candidate:
    def __init__(self, study: Study, name: str, queue: int, keep: Callable[[Record], None]) -> None:
        self.name = name
        self.counts = CandidateCounts()
        self._study = study
        self._keep = keep
        self._queue: asyncio.Queue[Pending] = asyncio.Queue(queue)
        self._queued_bytes = 0
        self._evaluators: list[Evaluator] = []
        self._remind_at = 0.0

    def offer(self, pending: Pending) -> None:
        if self._queue.full() or self._queued_bytes + pending.size > _MAX_QUEUED_BYTES:
            self.counts.dropped += 1
            return
        self._queue.put_nowait(pending)
        self._queued_bytes += pending.size
        self.counts.waiting += 1

    async def drained(self) -> None:
        await self._queue.join()

    async def serve(self, settings: ModelSettings) -> None:
        self._use(settings)
        workers = settings.concurrency or (_WORKERS if settings.url else 1)
        await asyncio.gather(*(self._work() for _ in range(workers)))

    async def serve_flag(self, flag: str) -> None:
        """A candidate that is down does not hold up the proxy. It is taken for System One until a probe succeeds."""
        probing = asyncio.create_task(self._probed(flag))
        await asyncio.wait([probing], timeout=_FIRST_PROBE_S)
        found = probing.result() if probing.done() else None
        _, url, model, _ = ModelName.parse(flag)
        serving = asyncio.create_task(self.serve(found or ModelSettings(api="systemone", url=url, model=model)))
        while found is None:
            if found := await probing:
                self._use(found)
            else:
                await asyncio.sleep(_PROBE_AGAIN_S)
                probing = asyncio.create_task(self._probed(flag))
        await serving

    def close(self) -> None:
        for evaluator in self._evaluators:
            with suppress(OSError):
                evaluator.close()

    async def _probed(self, flag: str) -> ModelSettings | None:
        try:
            return await asyncio.to_thread(lambda: saved(self._study, *model_named(flag)))
        except JcpError as error:
            self._complain(error)
            return None

    def _use(self, settings: ModelSettings) -> None:
        # Neither retries nor a cache: availability and latency are to be what the app would meet.
        once = settings.model_copy(update={"retries": 0})
        self._evaluators.append(Evaluator(self.name, once, root=self._study.root, wallet=Wallet.of(self._study)))

    async def _work(self) -> None:
        while True:
            pending = await self._queue.get()
            self._queued_bytes -= pending.size
            await self._ask(pending)
            self.counts.waiting -= 1
            self._queue.task_done()

    async def _ask(self, pending: Pending) -> None:
        self.counts.attempted += 1
        try:
            response = await self._evaluators[-1].evaluate(pending.request)
        except CostLimitReached as error:
            self._complain(error)
            self.counts.attempted -= 1
            self.counts.dropped += 1
            return
        except (JcpError, OSError) as error:
            self._complain(error)
            response = failed(pending.request, "unavailable")
        if any(answer.error for answer in response.answers.values()):
            self.counts.failed += 1
        else:
            self.counts.answered += 1
        self._keep(Record(pending.record_id, replies={self.name: Reply.of(response)}))

    def _complain(self, error: Exception) -> None:
        if monotonic() >= self._remind_at:
            self._remind_at = monotonic() + _REMIND_S
            with suppress(OSError):
                note(f"Replies to the app are not affected by this: {error}")
