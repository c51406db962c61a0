"""Turns batches of records into parts of the spans table, in other processes when there are many."""

import gc
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from jc_pipeline.core.dialects.values import Record
from jc_pipeline.inputs.json_records import Skipped
from jc_pipeline.study.store import Store
from jc_pipeline.traces.containers.agent_logs import is_event, may_be_event, read_events
from jc_pipeline.traces.containers.recognition import read_record
from jc_pipeline.traces.reading import limits
from jc_pipeline.traces.reading.decoding import records_of
from jc_pipeline.traces.reading.pieces import Item
from jc_pipeline.traces.span import Harvest, name_trace
from jc_pipeline.traces.span_store import write_part
from jc_pipeline.traces.workers import shared_out

BATCH_BYTES = 11 * 2**20
_BYTES_WORTH_WORKERS = 48 * 2**20
_RECORDS_THAT_TELL = 40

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
    # A pipe or a compressed file may turn out to be larger than expected.
    alone = _BYTES_WORTH_WORKERS // BATCH_BYTES if expected_bytes < _BYTES_WORTH_WORKERS else 0
    return shared_out(run_batch, batches, alone)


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
