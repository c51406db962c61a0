"""Loads the spans without their texts, in as little memory as a million of them allow."""

import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.study.schemas.traces import SPANS
from jc_pipeline.study.store import Store, schema_of
from jc_pipeline.traces.joining.merging import fill_traces, number_repeats
from jc_pipeline.traces.joining.tree import change_columns
from jc_pipeline.traces.manifest import Manifest
from jc_pipeline.traces.span_store import ERASED, ERASED_TRACE, erase, filled_columns

_TEXTS = ("prompt_head", "prompt_tail", "has_system", "schema_key", "reply_text")
_FLAGS = {"tools": "has_tools", "reply_tools": "calls_tools"}
_FEW_VALUES = (
    "format",
    "kind",
    "name",
    "declared_site",
    "agent",
    "model",
    "service_tier",
    "repeats",
    "prompt_fault",
    "reply_fault",
)
_is_erased = pl.col("kind").eq_missing(ERASED)


def identified_spans(store: Store, manifest: Manifest) -> pl.DataFrame:
    """Every record that counts, with its final trace id."""
    filled = filled_columns(store) | {"read", "at"}
    stored = {name: kind for name, kind in schema_of(SPANS).items() if name not in _TEXTS}
    loaded = [_compact(name, pl.col(name)) for name in stored if name in filled]
    # A column of one value takes no room.
    empty = [_compact(name, pl.lit(None, kind)) for name, kind in stored.items() if name not in filled]
    spans = store.scan(SPANS).select(loaded).filter(pl.col("read").is_in(list(manifest.reads)))
    rows = spans.collect(engine="streaming")
    change_columns(rows, pl.Series.rechunk)
    rows = rows.with_columns(empty)
    return fill_traces(number_repeats(_with_erased_ids(rows) if manifest.forgotten else rows))


def _with_erased_ids(spans: pl.DataFrame) -> pl.DataFrame:
    """An erased row gets back any id that a kept row shares, so copies keep their numbers and strays find its trace."""
    related = spans.filter(~_is_erased & (pl.col("trace_id").is_null() | (pl.col("repeats") == "trace")))
    ids = pl.concat(related[name] for name in ("span_id", "trace_id", "parent_id")).drop_nulls().unique()
    known = {digest(text): text for text in ids}
    return spans.with_columns(pl.col("span_id", "trace_id").replace(known))


def _compact(name: str, column: pl.Expr) -> pl.Expr:
    if name in _FLAGS:
        return pl.when(column.is_not_null()).then(True).alias(_FLAGS[name])
    return (column.cast(pl.Categorical) if name in _FEW_VALUES else column).alias(name)


def without_forgotten(store: Store, manifest: Manifest, spans: pl.DataFrame) -> pl.DataFrame:
    """Erases them too, since an import may have brought them back."""
    if not manifest.forgotten:
        return spans
    digests = set(manifest.forgotten)
    traces = [ERASED_TRACE, *(trace for trace in spans["trace_id"].unique() if digest(trace) in digests)]
    is_forgotten = pl.col("trace_id").is_in(traces) | _is_erased
    # A part can also hold an earlier reading of a file, which no longer counts but has the same text.
    outdated = store.scan(SPANS).filter(~pl.col("read").is_in(list(manifest.reads)) & ~_is_erased).select("at")
    erase(store, pl.concat([spans.filter(is_forgotten & ~_is_erased)["at"], outdated.collect()["at"]]))
    return spans.filter(~is_forgotten)
