"""Shares out the reading of many records among this process and a few others."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from jc_pipeline.core.errors import JcpError

_MOST_WORKERS = 3  # each takes up to 200 MB

Job = TypeVar("Job")
Result = TypeVar("Result")


def shared_out(work: Callable[[Job], Result], jobs: Iterator[Job], alone: int) -> Iterator[Result]:
    """In order. No other process is started for the first `alone` jobs."""
    workers = 0 if multiprocessing.current_process().daemon else min(_cores() - 1, _MOST_WORKERS)
    yield from map(work, islice(jobs, alone if workers else None))
    if following := list(islice(jobs, 1)):
        try:
            yield from _in_workers(work, chain(following, jobs), workers)
        except BrokenExecutor as error:
            raise JcpError(
                "A process reading the exports was stopped, perhaps for lack of memory. Import again."
            ) from error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _in_workers(work: Callable[[Job], Result], jobs: Iterator[Job], workers: int) -> Iterator[Result]:
    """This process takes a job itself whenever the workers have enough in hand, as while they start."""
    pending: deque[Future[Result]] = deque()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _begin_worker) as pool:
        for job in jobs:
            if sum(not future.done() for future in pending) < 2 * workers:
                pending.append(pool.submit(work, job))
            else:
                pending.append(Future())
                pending[-1].set_result(work(job))
            while pending and pending[0].done():
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _begin_worker() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    os.environ["POLARS_MAX_THREADS"] = "1"  # the other cores have a process each
    threading.Thread(target=end_with_parent, daemon=True).start()
