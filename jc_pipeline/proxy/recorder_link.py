"""The relaying process's hold on the recording process. Nothing here ever waits on the reply's path."""

import asyncio
from contextlib import suppress

import msgspec

from jc_pipeline.core.child_process import python_command
from jc_pipeline.core.progress import note
from jc_pipeline.proxy.messages import CandidateCounts, Counts, Exchange, Plan, Stop, framed

_MAX_BACKLOG_BYTES = 64 << 20
_RESTART_AFTER_S = 1.0
_EXIT_ALLOWANCE_S = 0.5


class RecorderLink:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._process: asyncio.subprocess.Process | None = None
        self._stopping = False
        self._of_ended_processes = Counts()
        self._of_this_process = Counts()
        self._sent_to_this_process = 0
        self.lost = 0
        self.restarts = 0

    async def start(self) -> None:
        await self._spawn()
        self._watching = asyncio.create_task(self._watch())

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.returncode is None

    @property
    def counts(self) -> Counts:
        return _added(self._of_ended_processes, self._of_this_process)

    @property
    def backlog(self) -> int:
        return self._sent_to_this_process - self._of_this_process.received

    def send(self, exchange: Exchange) -> None:
        if self._write(exchange):
            self._sent_to_this_process += 1
        else:
            self.lost += 1

    async def drain(self) -> None:
        self._stopping = True
        self._write(Stop())
        await asyncio.wait([self._watching])

    async def close(self) -> None:
        self._stopping = True
        if self._process and self._process.stdin:
            self._process.stdin.close()
        await asyncio.wait([self._watching], timeout=_EXIT_ALLOWANCE_S)
        if self._process and self.running:
            self._process.kill()
            await asyncio.wait([self._watching], timeout=_EXIT_ALLOWANCE_S / 2)

    def _write(self, message: Plan | Exchange | Stop) -> bool:
        pipe = self._process.stdin if self._process else None
        if pipe is None or pipe.is_closing():
            return False
        if isinstance(message, Exchange) and pipe.transport.get_write_buffer_size() > _MAX_BACKLOG_BYTES:
            return False
        pipe.write(framed(message))
        return True

    async def _spawn(self) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *python_command(f"{__package__}.recorder"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        self._write(self._plan)

    async def _watch(self) -> None:
        while True:
            if self._process and self._process.stdout:
                async for line in self._process.stdout:
                    with suppress(msgspec.DecodeError):
                        self._of_this_process = msgspec.json.decode(line, type=Counts)
                await self._process.wait()
            self._close_the_books()
            if self._stopping:
                return
            with suppress(OSError):
                note("The recording process ended. Replies are not affected; it is being started again.")
            await asyncio.sleep(_RESTART_AFTER_S)
            if self._stopping:
                return
            self.restarts += 1
            with suppress(OSError):
                await self._spawn()

    def _close_the_books(self) -> None:
        self.lost += self.backlog
        for candidate in self._of_this_process.candidates.values():
            candidate.dropped += candidate.waiting
            candidate.waiting = 0
        self._of_ended_processes, self._of_this_process = self.counts, Counts()
        self._process, self._sent_to_this_process = None, 0


def _added(first: Counts, second: Counts) -> Counts:
    candidates = {
        name: CandidateCounts(**_sums(*(each.candidates.get(name, CandidateCounts()) for each in (first, second))))
        for name in {**first.candidates, **second.candidates}
    }
    return Counts(**_sums(first, second), candidates=candidates)


def _sums(first: msgspec.Struct, second: msgspec.Struct) -> dict[str, int]:
    counters = msgspec.structs.asdict(first).items()
    return {name: value + getattr(second, name) for name, value in counters if isinstance(value, int)}
