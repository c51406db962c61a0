"""Threads for whatever would hold up other replies: a smaller model, a huge body, or the disk."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")

_THREADS = 64  # most only wait for a model's server


class Workers:
    def __init__(self, timeout_s: float) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, "jcp-route")
        self._timeout_s = timeout_s
        self._overdue: set[asyncio.Future[Any]] = set()

    def start(self, work: Callable[[], Result]) -> asyncio.Future[Result]:
        return asyncio.get_running_loop().run_in_executor(self._pool, work)

    async def in_time(self, work: Callable[[], Result]) -> Result | None:
        """None if it fails or takes too long, and at once while earlier work is overdue."""
        if self._overdue:
            return None
        future = self.start(work)
        await asyncio.wait([future], timeout=self._timeout_s)
        if not future.done():
            self._overdue.add(future)
            future.add_done_callback(self._overdue.discard)
            return None
        return None if future.exception() else future.result()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
