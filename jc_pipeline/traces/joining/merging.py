"""Makes one row of all the records of a step, from whichever files they came."""

import polars as pl

from jc_pipeline.traces.joining.tree import all_distinct, first_rows, nearest, no_rows, parent_rows

_FROM_REQUEST = ("input_at", "prompt_fault", "has_tools")


def number_repeats(spans: pl.DataFrame) -> pl.DataFrame:
    """Identical calls in one file really happened that often. The same calls in another file are the same calls."""
    is_digest = pl.col("repeats").is_not_null()
    if not spans["repeats"].count():
        return spans
    keys = spans.select(pl.when(is_digest).then(pl.struct("read", "trace_id", "span_id").hash())).to_series()
    if all_distinct(keys.drop_nulls()):
        return spans
    number = pl.int_range(1, pl.len() + 1).over(pl.lit(keys))
    suffix = spans.select(pl.when(is_digest & (number > 1)).then("~" + number.cast(pl.String)).otherwise(pl.lit("")))
    return spans.with_columns(
        pl.col("span_id", "parent_id") + suffix.to_series(),
        trace_id=pl.when(pl.col("repeats") == "trace")
        .then(pl.col("trace_id") + suffix.to_series())
        .otherwise("trace_id"),
    )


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
    """The latest value of each field wins, and a step stays where it was first seen.

    Also returns the reads that still matter. One that later ones repeat in full, as when a file grows, does not.
    """
    keys = spans.select(pl.struct("trace_id", "span_id").hash()).to_series()
    if all_distinct(keys):
        return spans, set(spans["read"].unique())
    rows = pl.int_range(len(spans), dtype=pl.UInt32, eager=True)
    firsts = first_rows(keys)
    places = ((firsts == rows).cum_sum() - 1).gather(firsts)
    merged, used = spans.filter(firsts == rows), set[int]()
    for name in spans.columns:
        filled = spans[name].is_not_null()
        if filled.any() and name not in ("trace_id", "span_id"):
            latest = pl.DataFrame({"place": places, "row": rows}).filter(filled).group_by("place").max()
            givers = no_rows(len(merged)).scatter(latest["place"], latest["row"])
            merged = merged.with_columns(spans[name].gather(givers))
            used.update(spans["read"].gather(givers).drop_nulls().unique())
    return merged, used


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
