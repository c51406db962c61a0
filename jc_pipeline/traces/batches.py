"""Turns batches of records into parts of the spans table, in other processes when there are many."""

import gc
import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice

from jc_pipeline.core.dialects.values import Record
from jc_pipeline.core.errors import JcpError
from jc_pipeline.inputs.json_records import Skipped
from jc_pipeline.study.store import Store
from jc_pipeline.traces.containers.agent_logs import is_event, may_be_event, read_events
from jc_pipeline.traces.containers.recognition import read_record
from jc_pipeline.traces.reading import limits
from jc_pipeline.traces.reading.decoding import records_of
from jc_pipeline.traces.reading.pieces import Item
from jc_pipeline.traces.span import Harvest, name_trace
from jc_pipeline.traces.span_store import write_part

BATCH_BYTES = 11 * 2**20
_BYTES_WORTH_WORKERS = 48 * 2**20
_RECORDS_THAT_TELL = 40
_MOST_WORKERS = 3  # each takes up to 200 MB

Problem = tuple[int | None, str]


@dataclass
class Batch:
    store: Store
    part: int
    items: dict[int, list[Item]] = field(default_factory=dict)  # by read
    size: int = 0


@dataclass
class Outcome:
    """The spans counted and the problems found in one file, or in its share of one batch."""

    spans: int = 0
    problems: list[Problem] = field(default_factory=list)
    unlisted: int = 0

    def add(self, problems: list[Problem]) -> None:
        room = limits.MAX_LISTED_PROBLEMS - len(self.problems)
        self.problems += problems[:room]
        self.unlisted += max(len(problems) - room, 0)


def run_batches(batches: Iterator[Batch], expected_bytes: int) -> Iterator[dict[int, Outcome]]:
    workers = min(_cores() - 1, _MOST_WORKERS)
    if not workers or multiprocessing.current_process().daemon:
        yield from map(run_batch, batches)
        return
    if expected_bytes < _BYTES_WORTH_WORKERS:  # though a pipe or a compressed file may turn out to be large
        yield from map(run_batch, islice(batches, _BYTES_WORTH_WORKERS // BATCH_BYTES))
    try:
        yield from _in_workers(batches, workers)
    except BrokenExecutor as error:
        raise JcpError(
            "A process reading the exports was stopped, perhaps for lack of memory. Import again."
        ) from error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _in_workers(batches: Iterable[Batch], workers: int) -> Iterator[dict[int, Outcome]]:
    """This process takes a batch itself whenever the workers have enough in hand, as while they start."""
    pending: deque[Future[dict[int, Outcome]]] = deque()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _end_with_parent) as pool:
        for batch in batches:
            if sum(not future.done() for future in pending) < 2 * workers:
                pending.append(pool.submit(run_batch, batch))
            else:
                pending.append(Future())
                pending[-1].set_result(run_batch(batch))
            while pending and pending[0].done():
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_batch(batch: Batch) -> dict[int, Outcome]:
    harvest, outcomes = Harvest(), {}
    collecting = gc.isenabled()
    gc.disable()  # decoded JSON has no cycles, and looking for them would take a third of the time
    try:
        for read, items in batch.items.items():
            outcomes[read] = _read_items(items, harvest)
        reads = [read for read, outcome in outcomes.items() for _ in range(outcome.spans)]
        if reads:
            write_part(batch.store, batch.part, harvest.spans, reads)
    finally:
        if collecting:
            gc.enable()
    return outcomes


def is_agent_log(records: Iterable[Item]) -> bool:
    return any(is_event(record) for _line, record in islice(records, _RECORDS_THAT_TELL))


def _read_items(items: list[Item], harvest: Harvest) -> Outcome:
    outcome, before, spans, doubts = Outcome(), len(harvest.spans), harvest.spans, harvest.doubts
    records = records_of(items)
    opening = list(islice(records, _RECORDS_THAT_TELL))
    events: list[Record] | None = [] if is_agent_log(opening) else None
    for line, record in chain(opening, records):
        if type(record) is Skipped:
            doubts.append(str(record))
        elif events is not None and may_be_event(record):
            events.append(record)
        else:
            start = len(spans)
            read_record(record, harvest)
            if len(spans) > start + 1 and spans[start].trace_id is None:
                name_trace(spans[start:])
        if doubts:
            outcome.add([(line, doubt) for doubt in doubts])
            doubts.clear()
    if events:
        read_record(events, harvest, read_events)
        outcome.add([(None, doubt) for doubt in doubts])
        doubts.clear()
    outcome.spans = len(harvest.spans) - before
    return outcome
