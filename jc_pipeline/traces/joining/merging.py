"""Makes one row of all the records of a step, from whichever files they came."""

import polars as pl

from jc_pipeline.traces.joining.tree import nearest, parent_rows

_KEYS = ["trace_id", "span_id"]
_FROM_REQUEST = ("input_at", "prompt_fault", "has_tools")


def number_repeats(spans: pl.DataFrame) -> pl.DataFrame:
    """Identical calls in one file really happened that often. The same calls in another file are the same calls."""
    is_digest = pl.col("repeats").is_not_null()
    if not spans.select((pl.col("span_id").filter(is_digest).hash().is_duplicated()).any()).item():
        return spans
    earlier = pl.int_range(pl.len()).over("read", "trace_id", "span_id")
    spans = spans.with_columns(suffix=pl.when(is_digest & (earlier > 0)).then("~" + (earlier + 1).cast(pl.String)))
    suffix = pl.col("suffix").fill_null("")
    return spans.with_columns(
        pl.col("span_id", "parent_id") + suffix,
        trace_id=pl.when(pl.col("repeats") == "trace").then(pl.col("trace_id") + suffix).otherwise("trace_id"),
    ).drop("suffix")


def fill_traces(spans: pl.DataFrame) -> pl.DataFrame:
    """A record with no trace id takes that of its other record or its ancestors. Failing that, its root's id."""
    if not spans["trace_id"].has_nulls():
        return spans
    named = spans.group_by("span_id").agg(pl.col("trace_id", "parent_id").last(ignore_nulls=True))
    parents = parent_rows(named, [])
    own = pl.coalesce("trace_id", pl.when(parents.is_null()).then(pl.coalesce("parent_id", "span_id")))
    found = named.select("span_id", found=nearest(named.select(own).to_series(), parents))
    joined = spans.join(found, on="span_id", how="left", maintain_order="left")
    return joined.with_columns(trace_id=pl.coalesce("trace_id", "found", "span_id")).drop("found")


def merge_records(spans: pl.DataFrame) -> tuple[pl.DataFrame, set[int]]:
    """The latest value of each field wins, and `order` is where the step was first seen.

    Also returns the reads that still matter. One that later ones repeat in full, as when a file grows, does not.
    """
    spans = spans.with_columns(order=pl.col("at"))
    shared = spans.select((pl.col("trace_id").hash() ^ pl.col("span_id").hash(1)).is_duplicated()).to_series()
    if not shared.any():
        return spans, set(spans["read"].unique())
    fields = [name for name in spans.columns if name not in (*_KEYS, "order") and spans[name].null_count() < len(spans)]
    copies = spans.filter(shared)
    merged = copies.group_by(_KEYS).agg(pl.col(fields).last(ignore_nulls=True), pl.col("order").min())
    steps = pl.concat([spans.filter(~shared), merged], how="diagonal").sort("order")
    used = set(steps["read"].unique())
    if not used.issuperset(copies["read"].unique()):
        givers = (pl.when(pl.col(name).is_not_null()).then("read").alias(name) for name in fields)
        latest = copies.select(*_KEYS, *givers).group_by(_KEYS).max()
        used.update(read for name in fields for read in latest[name].drop_nulls().unique())
    return steps, used


def pair_batches(steps: pl.DataFrame, requests: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give each batch result its request; also return the requests left over.

    Batches reuse ids such as request-1, so a pair must be the only one in the study, or else in its import or folder.
    """
    for scope in ([], ["batch"], ["folder"], ["batch", "folder"]):
        if requests.is_empty():
            break
        keys = ["batch_key", *scope]
        alone = pl.len().over(keys) == 1
        results = steps.filter(pl.col("batch_key").is_not_null() & pl.col("input_at").is_null()).filter(alone)
        pairs = results.select("at", *keys).join(requests.filter(alone).select(*keys, *_FROM_REQUEST), on=keys)
        steps = steps.update(pairs.drop(keys), on="at")
        requests = requests.join(pairs, on="input_at", how="anti")
    return steps, requests
