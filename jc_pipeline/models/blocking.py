"""Running asynchronous calls: for callers that block, and once for several who ask."""

import asyncio
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, wait
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 16  # crossing to the loop's thread costs as much as a call does
_CHUNKS_AHEAD = 64


class LoopThread:
    """An event loop of its own, started on first use. Any thread can call it, even one that is running a loop."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None

    @property
    def started(self) -> bool:
        return self._running is not None

    def submit(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        with self._lock:
            if self._running is None or not self._running[1].is_alive():  # a forked process has no such thread
                loop = _new_loop()
                self._running = loop, threading.Thread(target=loop.run_forever, name="jcp-models", daemon=True)
                self._running[1].start()
            return asyncio.run_coroutine_threadsafe(work, self._running[0])

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        future = self.submit(work)
        try:
            return future.result()
        finally:
            future.cancel()

    def in_order(
        self,
        items: Iterable[Item],
        known: Callable[[Item], Result | None],
        work: Callable[[Item], Awaitable[Result]],
    ) -> Iterator[Result]:
        """Each item's result, with a bounded number under way. What is `known` never leaves this thread."""
        source = iter(items)
        ahead: deque[tuple[list[Result | None], Future[list[Result | BaseException]] | None]] = deque()
        try:
            while chunk := list(islice(source, _CHUNK)):
                results = [known(item) for item in chunk]
                missing = [item for item, result in zip(chunk, results, strict=True) if result is None]
                ahead.append((results, self.submit(_gathered(work, missing)) if missing else None))
                while ahead and (len(ahead) > _CHUNKS_AHEAD or ahead[0][1] is None or ahead[0][1].done()):
                    yield from _finish_first(ahead)
            while ahead:
                yield from _finish_first(ahead)
        finally:
            for _, future in ahead:
                if future:
                    future.cancel()

    def close(self, last: Callable[[], Coroutine[Any, Any, None]] | None = None) -> None:
        if self._running is None:
            return
        self.run(_finish_others())
        if last:
            self.run(last())
        (loop, thread), self._running = self._running, None
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Shared:
    """Work that is done once for all who ask for it while it is under way."""

    def __init__(self) -> None:
        self._under_way: dict[Any, asyncio.Future[Any]] = {}

    async def once(self, name: str, work: Callable[[], Awaitable[Result]]) -> tuple[Result, bool]:
        """The result, and whether someone else did the work."""
        loop = asyncio.get_running_loop()
        while (other := self._under_way.get((loop, name))) is not None:
            result, error = await asyncio.shield(other)
            if error is None:
                return result, True
            if not isinstance(error, asyncio.CancelledError):
                raise error
        outcome = self._under_way[loop, name] = loop.create_future()
        try:
            result = await work()
        except BaseException as error:
            outcome.set_result((None, error))
            raise
        else:
            outcome.set_result((result, None))
            return result, False
        finally:
            del self._under_way[loop, name]


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


async def _gathered(work: Callable[[Item], Awaitable[Result]], items: list[Item]) -> list[Result | BaseException]:
    return await asyncio.gather(*map(work, items), return_exceptions=True)


def _finish_first(
    ahead: deque[tuple[list[Result | None], Future[list[Result | BaseException]] | None]],
) -> Iterator[Result]:
    results, future = ahead[0]
    fresh = iter(future.result() if future else ())
    ahead.popleft()
    for known in results:
        result = next(fresh) if known is None else known
        if isinstance(result, BaseException):
            wait([later for _, later in ahead if later])  # calls in flight are paid for: let them reach the cache
            raise result
        yield result


async def _finish_others() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


def run_alone(work: Coroutine[Any, Any, Result]) -> Result:
    """Like asyncio.run, but also from a thread that is running a loop."""
    loop = LoopThread()
    try:
        return loop.run(work)
    finally:
        loop.close()


def without_waiting(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine that never suspends, with no event loop."""
    try:
        work.send(None)
    except StopIteration as done:
        result: Result = done.value
        return result
    raise RuntimeError("an in-process model waited on an event loop")
