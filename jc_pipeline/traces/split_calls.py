"""Puts together a model call that was logged as several events, which may have come in different files or imports.

The result is one more record of the call. Being the latest, it wins when the records are merged.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import polars as pl

from jc_pipeline.core.dialects.values import decode
from jc_pipeline.study.schemas.traces import SPANS
from jc_pipeline.study.store import Store
from jc_pipeline.traces.containers.otel_logs import PIECE, TIMES
from jc_pipeline.traces.manifest import Manifest
from jc_pipeline.traces.sketching import sketch_call
from jc_pipeline.traces.span import Span
from jc_pipeline.traces.span_store import payloads_at, write_part
from jc_pipeline.traces.vocabularies import FINISHED, STARTED

_CALLS_IN_A_PART = 2000
_Turns = list[tuple[int, Any]]  # each message with its time
_Part = list[tuple[int, Span]]  # each row with its read


def join_split_calls(store: Store, manifest: Manifest, first_read: int) -> None:
    """Only calls that a read from `first_read` on has added to are looked at."""
    spans = store.scan(SPANS).filter(pl.col("read").is_in(list(manifest.reads)))
    columns = ("format", "trace_id", "span_id", "parent_id", "batch_key", "start", "read", "at", "input_at")
    marked = spans.filter(pl.col("batch_key").is_in([PIECE, STARTED, FINISHED])).select(columns).collect()
    marked = marked.filter(pl.col("read").max().over("trace_id") >= first_read)
    if marked.is_empty():
        return
    for part in chain([_echoes(spans, marked)], _whole_prompts(store, marked), _finished_calls(store, marked)):
        if part:
            manifest.last_part += 1
            write_part(store, manifest.last_part, [span for _read, span in part], [read for read, _span in part])


def _whole_prompts(store: Store, marked: pl.DataFrame) -> Iterator[_Part]:
    """An exporter closes a batch of log records wherever it happens to be, even in the middle of a prompt."""
    calls = marked.filter(batch_key=PIECE).group_by("format", "trace_id", "span_id", maintain_order=True)
    split = calls.agg(pl.col("read").max(), "at").filter(pl.col("at").list.len() > 1)
    for some in split.iter_slices(_CALLS_IN_A_PART):
        payloads, part = payloads_at(store, some["at"].explode()), []
        for container, trace_id, span_id, read, addresses in some.iter_rows():
            pieces = [decode(payloads[address]) for address in addresses]
            turns = _in_order([list(zip(options[TIMES], given, strict=True)) for given, options, _reply in pieces])
            span = Span(container, span_id, trace_id, batch_key=PIECE)
            sketch_call(span, [turn for _at, turn in turns], None, {TIMES: [at for at, _turn in turns]})
            part.append((read, span))
        yield part


def _in_order(pieces: list[_Turns]) -> _Turns:
    """A piece that stands inside another was sent twice, or has been joined before."""
    kept: list[int] = []
    for place in sorted(range(len(pieces)), key=lambda place: -len(pieces[place])):
        if not any(_holds(pieces[other], pieces[place]) for other in kept):
            kept.append(place)
    return sorted((turn for place in sorted(kept) for turn in pieces[place]), key=lambda turn: turn[0])


def _holds(whole: _Turns, piece: _Turns) -> bool:
    rest = iter(whole)
    return all(turn in rest for turn in piece)


def _finished_calls(store: Store, marked: pl.DataFrame) -> Iterator[_Part]:
    """A finish event takes the prompt of the start event before it, unless calls overlap."""
    events = marked.filter(pl.col("batch_key") != PIECE).unique(["trace_id", "span_id"], keep="last")
    siblings, key = ("trace_id", "parent_id"), pl.col("batch_key")
    is_start = key == STARTED
    under_way = (2 * is_start.cast(pl.Int64) - 1).cum_sum()
    follows_its_start = ~is_start & is_start.shift() & (under_way == 0)
    pairs = (
        events.sort("start", ~is_start)
        .with_columns(
            prompt_at=pl.when(follows_its_start).then(pl.col("input_at").shift()).over(siblings),
            read=pl.col("read").max().over(siblings),
        )
        .filter(pl.col("prompt_at").is_not_null() & pl.col("input_at").is_null())
        .select("format", "trace_id", "span_id", "read", "prompt_at")
    )
    for some in pairs.iter_slices(_CALLS_IN_A_PART):
        payloads, part = payloads_at(store, some["prompt_at"]), []
        for container, trace_id, span_id, read, address in some.iter_rows():
            given, options, _reply = decode(payloads[address])
            sketch_call(span := Span(container, span_id, trace_id), given, None, options)
            part.append((read, span))
        yield part


def _echoes(spans: pl.LazyFrame, marked: pl.DataFrame) -> _Part:
    """A finish event is no call if it only repeats the usage of one that has a span of its own."""
    traces = marked.filter(batch_key=FINISHED)["trace_id"]
    if traces.is_empty():
        return []
    usage = ["trace_id", "input_tokens", "output_tokens"]
    calls = spans.filter(pl.col("trace_id").is_in(traces.implode()), kind="llm")
    real = calls.filter(pl.col("batch_key").is_null()).select(*usage, real_read="read")
    echoes = (
        calls.filter(pl.col("input_at").is_null(), batch_key=FINISHED)
        .join(real, on=usage)
        .group_by("format", "trace_id", "span_id")
    )
    rows = echoes.agg(pl.max_horizontal("read", "real_read").max()).collect().iter_rows()
    return [(read, Span(container, span_id, trace_id, kind="other")) for container, trace_id, span_id, read in rows]
