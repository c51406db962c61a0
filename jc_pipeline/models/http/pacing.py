"""How many calls are in flight, and how fast they start."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from jc_pipeline.core.atomic import private_folder

DEFAULT_CEILING = 128
_START = 4
_IMPLAUSIBLE_WAIT_S = 3600  # another machine's clock is wrong


class Gate:
    """Lets in as many calls as a server keeps up with.

    The limit doubles while latency holds, since a longer queue at the server would only spoil the timings. It halves
    when the server pushes back, and from then on grows slowly.
    """

    def __init__(self, stated: int | None) -> None:
        self.limit = stated or _START
        self._stated = stated
        self._active = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._round: list[float] = []
        self._best = float("inf")
        self._changed_at = self._cut_at = 0.0
        self._wary = False

    async def enter(self, first: bool = False) -> None:
        if self._active < self.limit and (first or not self._waiting):
            self._active += 1
            return
        turn = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if first else self._waiting.append)(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and not turn.exception():
                self.leave()
            raise

    def leave(self) -> None:
        self._active -= 1
        while self._waiting and self._active < self.limit:
            if not (turn := self._waiting.popleft()).done():
                self._active += 1
                turn.set_result(None)

    def turn_away(self, error: Callable[[], Exception]) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_exception(error())

    async def make_room(self) -> None:
        """After a cut, a call that holds a place goes back to the head of the queue."""
        if self._active > self.limit:
            self.leave()
            try:
                await self.enter(first=True)
            except BaseException:
                self._active += 1  # the caller will still leave
                raise

    def answered(self, sent_at: float, seconds: float) -> None:
        if sent_at < self._changed_at:
            return
        self._round.append(seconds)
        if len(self._round) < max(self.limit // 2, _START):
            return
        # A queue at the server delays every call. Long replies and our own hiccups delay only some.
        quick = sorted(self._round)[len(self._round) // 4]
        self._round.clear()
        self._best = min(self._best, quick)
        if self._stated or quick < 1.5 * self._best + 0.01:
            if self._waiting:
                grown = self.limit + 1 + self.limit // 16 if self._wary else self.limit * 2
                self._change(min(grown, self._stated or DEFAULT_CEILING))
        elif self.limit <= _START:
            self._best *= 1.05  # the requests may have become longer
        elif quick > 3 * self._best + 0.05:
            self._change(max(_START, self.limit * 3 // 4))

    def throttled(self, sent_at: float, again: bool) -> None:
        """One refusal may be chance. The same call's second shows that waiting is not enough."""
        self._wary = True
        if again:
            self.overloaded(sent_at, floor=1)

    def overloaded(self, sent_at: float, floor: int = _START) -> None:
        if sent_at > self._cut_at and self.limit > floor:
            self._wary = True
            self._change(max(floor, self.limit // 2))
            self._cut_at = time.perf_counter()

    def _change(self, limit: int) -> None:
        """Calls that were sent before a change say nothing about the new limit."""
        if limit != self.limit:
            self.limit, self._changed_at = limit, time.perf_counter()
            self._round.clear()


class RateLimit:
    """Spaces calls evenly. With a file, the next free moment is shared by every process that can see it."""

    def __init__(self, requests_per_minute: float | None, tokens_per_minute: float | None, file: Path | None) -> None:
        self._per_request = 60 / requests_per_minute if requests_per_minute else 0.0
        self._per_token = 60 / tokens_per_minute if tokens_per_minute else 0.0
        self.stated = bool(requests_per_minute or tokens_per_minute)
        self._file = file
        self._free_at = 0.0

    def wait_for(self, tokens: int) -> float:
        """Book a turn, and return the seconds until it."""
        interval = max(self._per_request, self._per_token * tokens)
        if self._file is None:
            return self._book(interval)
        from filelock import FileLock

        with FileLock(private_folder(self._file.parent) / f"{self._file.name}.lock", mode=0o600):
            self._file.touch(0o600)
            self._free_at = int.from_bytes(self._file.read_bytes()[:8]) / 1e6
            wait = self._book(interval)
            self._file.write_bytes(round(self._free_at * 1e6).to_bytes(8))
        return wait

    def _book(self, interval: float) -> float:
        now = time.time()
        start = self._free_at if now < self._free_at < now + _IMPLAUSIBLE_WAIT_S else now
        self._free_at = start + interval
        return start - now
