"""The spans table: numbered parts that are written once, and whose rows are found by address."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from msgspec.structs import astuple

from jc_pipeline.study.atomic import replacing
from jc_pipeline.study.schemas.traces import SPANS
from jc_pipeline.study.store import Store, conform, schema_of
from jc_pipeline.traces.span import Span

PART_ROWS = 2**32
_SCHEMA = schema_of(SPANS)
_ENCODED = ("reply_calls", "truth", "input", "options", "output")
_IDENTITY = ("read", "at", "span_id", "trace_id", "parent_id", "repeats")
_ATTACHMENT = r'"type":"(?:image|image_url|input_image|input_audio|input_file|blob)"|"inline_?[dD]ata":\{'


def part_path(store: Store, part: int) -> Path:
    return store.path(SPANS, f"{part:08d}")


def stored_parts(store: Store) -> list[int]:
    return [int(path.stem) for path in store.files(SPANS)]


def write_part(tables: Path, part: int, spans: list[Span], reads: list[int]) -> None:
    columns = zip(Span.__struct_fields__, zip(*map(astuple, spans), strict=True), strict=True)
    frame = pl.DataFrame([_series(name, values) for name, values in columns])
    at = pl.int_range(pl.len(), dtype=pl.Int64) + part * PART_ROWS
    has_input, has_output = pl.col("input").is_not_null(), pl.col("output").is_not_null()
    attachment = pl.when(pl.col("prompt_head").is_not_null()).then("input").str.contains(_ATTACHMENT)
    fault = pl.coalesce("prompt_fault", pl.when(attachment).then(pl.lit("attachment")), pl.lit(""))
    frame = frame.with_columns(
        read=pl.Series(reads, dtype=pl.Int64),
        at=at,
        input_at=pl.coalesce(at + pl.col("input_row"), pl.when(has_input).then(at)),
        output_at=pl.when(has_output).then(at),
        prompt_fault=pl.when(pl.col("prompt_head").is_not_null()).then(fault),
        reply_fault=pl.coalesce("reply_fault", pl.when(pl.col("reply_text").is_not_null()).then(pl.lit(""))),
    )
    _save_part(Store(tables), part, frame)


def _series(name: str, values: Sequence[Any]) -> pl.Series:
    if name in _ENCODED:
        return pl.Series(name, values, pl.Binary).cast(pl.String)
    return pl.Series(name, values, _SCHEMA.get(name, pl.Int64))


def erase(store: Store, addresses: pl.Series) -> None:
    """Empty these rows. They keep their ids, so that other rows keep their addresses and copies their numbers."""
    for part, rows in by_part(addresses.to_frame("at"), "at"):
        kept = ~pl.col("at").is_in(rows["at"].implode())
        frame = pl.read_parquet(part_path(store, part), glob=False)
        erased = frame.with_columns(pl.when(kept).then(pl.exclude(_IDENTITY)))
        if not erased.equals(frame):
            _save_part(store, part, erased)


def _save_part(store: Store, part: int, frame: pl.DataFrame) -> None:
    with replacing(part_path(store, part)) as draft:
        conform(SPANS, frame).write_parquet(draft, compression="lz4", statistics=False)


def fetch(store: Store, addresses: pl.Series, columns: Sequence[str]) -> pl.DataFrame:
    """These columns of the row at each address, in the order given. A null address gives nulls."""
    wanted = addresses.rename("address").to_frame().with_row_index("order").drop_nulls()
    found = [
        pl.read_parquet(part_path(store, part), columns=list(columns), glob=False)
        .select(pl.all().gather(group["address"] % PART_ROWS))
        .with_columns(group["order"])
        for part, group in by_part(wanted, "address")
    ]
    empty = pl.DataFrame(schema={**{name: _SCHEMA[name] for name in columns}, "order": pl.UInt32})
    rows = pl.concat([empty, *found])
    places = pl.repeat(None, len(addresses), dtype=pl.UInt32, eager=True)
    places = places.scatter(rows["order"], pl.int_range(len(rows), dtype=pl.UInt32, eager=True))
    return rows.select(pl.col(columns).gather(places))


def by_part(frame: pl.DataFrame, address: str) -> Iterator[tuple[int, pl.DataFrame]]:
    groups = frame.with_columns(part=pl.col(address) // PART_ROWS).partition_by("part", as_dict=True)
    for (part,) in sorted(groups):
        yield part, groups[(part,)]
