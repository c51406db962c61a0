"""The spans table: numbered parts that are written once, each with a file of payloads beside it.

A row is found by its address, which is its part's number * 2**32 + its index.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl
from msgspec.structs import astuple

from jc_pipeline.core.atomic import replacing
from jc_pipeline.core.digest import digest
from jc_pipeline.study.schemas.traces import SPANS
from jc_pipeline.study.store import Store, schema_of
from jc_pipeline.traces.payload_file import read_lines, write_lines
from jc_pipeline.traces.screening import screened
from jc_pipeline.traces.span import NO_PAYLOAD, Span

PART_ROWS = 2**32
ERASED, ERASED_TRACE = "erased", "\0erased"  # the kind and trace id of an erased row
_TYPES = {**schema_of(SPANS), "has_output": pl.Boolean(), "input_row": pl.Int64()}


def _table_path(store: Store, part: int) -> Path:
    return store.path(SPANS, f"{part:08d}")


def _payload_path(store: Store, part: int) -> Path:
    return _table_path(store, part).with_suffix(".jsonl.zst")


def keep_parts(store: Store, wanted: range | set[int]) -> None:
    """Delete the other parts, and any drafts that a killed import left."""
    for path in (store.folder / SPANS.name).glob("*[0-9]*"):
        number = path.name.partition(".")[0]
        if not number.isdigit() or int(number) not in wanted:
            path.unlink()


def write_part(store: Store, part: int, spans: list[Span], reads: list[int]) -> None:
    names, cells = Span.__struct_fields__, list[Any]()
    for row in map(astuple, spans):  # slicing one long list is the fastest way from rows to columns
        cells += row
    columns = {name: cells[place :: len(names)] for place, name in enumerate(names)}
    payloads = columns.pop("payload")
    filled = {name: values for name, values in columns.items() if _has_any(values)}
    frame = pl.DataFrame({name: pl.Series(values, dtype=_TYPES[name]) for name, values in filled.items()})
    frame = frame.with_columns(pl.lit(None, _TYPES[name]).alias(name) for name in columns.keys() - filled.keys())
    at = pl.int_range(pl.len(), dtype=pl.Int64) + part * PART_ROWS
    frame = frame.with_columns(
        read=pl.Series(reads, dtype=pl.Int64),
        at=at,
        input_at=at + pl.col("input_row"),
        output_at=pl.when("has_output").then(at),
        prompt_fault=pl.when(pl.col("prompt_head").is_not_null()).then(pl.col("prompt_fault").fill_null("")),
        reply_fault=pl.coalesce("reply_fault", pl.when(pl.col("reply_text").is_not_null()).then(pl.lit(""))),
    )
    frame = screened(frame, payloads)
    write_lines(_payload_path(store, part), payloads)
    _save(store, part, frame)


def screen_parts(store: Store) -> bool:
    """For parts that were stored as they were logged. Returns whether any changed."""
    changed = False
    for path in store.files(SPANS):
        part, frame = int(path.stem), store.read(SPANS, path.stem)
        logged = list(read_lines(_payload_path(store, part)))
        cleared = screened(frame.clone(), payloads := logged.copy())
        if payloads != logged or not cleared.equals(frame):
            _save(store, part, cleared)
            write_lines(_payload_path(store, part), payloads)
            changed = True
    return changed


def _has_any(values: list[object]) -> bool:
    return values[0] is not None or values.count(None) < len(values)


def _save(store: Store, part: int, frame: pl.DataFrame) -> None:
    """Empty columns are left out, and read as null."""
    filled = [name for name in SPANS.columns if name in frame.columns and frame[name].count()]
    with replacing(_table_path(store, part)) as draft:
        frame.select(filled).write_parquet(draft, compression="lz4", statistics=False)


def filled_columns(store: Store) -> set[str]:
    return {name for path in store.files(SPANS) for name in pl.scan_parquet(path, glob=False).collect_schema()}


def erase(store: Store, addresses: pl.Series) -> None:
    """Empty these rows. They stay, so that other rows keep their addresses, with digests in place of their ids."""
    for part, rows in _by_part(addresses.to_frame("at")):
        frame = store.read(SPANS, _table_path(store, part).stem)
        doomed = frame["at"].is_in(rows["at"].implode())
        lines = zip(read_lines(_payload_path(store, part)), doomed, strict=True)
        write_lines(_payload_path(store, part), [NO_PAYLOAD if gone else line for line, gone in lines])
        left = frame.filter(doomed).select(
            *("read", "at", "repeats"),
            pl.col("span_id").map_elements(digest, pl.String),
            pl.when(pl.col("repeats") == "trace")
            .then(pl.col("trace_id").map_elements(digest, pl.String))
            .otherwise(pl.lit(ERASED_TRACE)),
            kind=pl.lit(ERASED),
        )
        _save(store, part, pl.concat([frame.filter(~doomed), left], how="diagonal").sort("at"))


def payloads_at(store: Store, addresses: Iterable[int]) -> dict[int, bytes]:
    found: dict[int, bytes] = {}
    for part, group in groupby(sorted(addresses), lambda address: address // PART_ROWS):
        wanted = list(group)
        lines = read_lines(_payload_path(store, part), [address % PART_ROWS for address in wanted])
        found.update(zip(wanted, lines, strict=True))
    return found


def columns_at(store: Store, addresses: pl.Series, columns: Sequence[pl.Expr]) -> pl.DataFrame:
    """These columns of the row at each address, in the order given. A null address gives nulls."""
    query = store.scan(SPANS).select("at", *columns)
    if addresses.null_count() == len(addresses):
        return pl.DataFrame(schema=query.drop("at").collect_schema()).clear(len(addresses))
    rows = query.collect(engine="streaming")
    if rows["at"].equals(addresses):
        return rows.drop("at")
    places = rows["at"].rechunk().search_sorted(addresses.fill_null(0))
    return rows.select(pl.exclude("at").gather(pl.when(addresses.is_not_null()).then(places)))


def _by_part(frame: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
    groups = frame.with_columns(part=pl.col("at") // PART_ROWS).partition_by("part", as_dict=True)
    return ((part, rows) for (part,), rows in groups.items())
