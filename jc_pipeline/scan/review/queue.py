"""The review queue: doubtful fields with their entries and rulings, highest score first."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.scan.findings import part_of
from jc_pipeline.scan.pointers import MISSING, as_pointer, value_at
from jc_pipeline.scan.review.rulings import Decision, Ruling, RulingIndex, add_ruling, all_rulings
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.scan import ENTRIES, FINDINGS, SCANS


class Item(msgspec.Struct):
    scan: str
    entry_id: str
    field_path: str
    value: Any
    label: str | None
    score: float | None
    warning: bool | None
    status: str  # unreviewed, reconsider (the entry changed since its ruling), or the ruling's decision
    review: Ruling | None
    entry: Any
    source: str | None
    model: str | None
    request_hash: str | None

    @property
    def is_open(self) -> bool:
        return self.status in ("unreviewed", "reconsider", "deferred")

    @property
    def entry_digest(self) -> str:
        return digest(self.entry)


def scans_in(study: Study, name: str | None = None) -> list[dict[str, Any]]:
    """Rows of the `scans` table: all, or the one that is named."""
    scans = study.tables.read(SCANS).sort("scan").to_dicts()
    if not scans:
        raise InputError(f"{study.root} has no scan yet. Run `jcp scan FILE --model M` first.")
    if named := [scan for scan in scans if name in (None, scan["scan"])]:
        return named
    raise InputError(f"There is no scan {name!r}. The study has: {', '.join(scan['scan'] for scan in scans)}.")


def queue_of(study: Study, scan: str, *, warnings_only: bool = True, most_entries: int | None = None) -> Iterator[Item]:
    """An entry's fields stay together. `most_entries` does not count entries that have rulings."""
    index = RulingIndex(all_rulings(study))
    entries, findings = (study.tables.scan(table, part_of(scan)) for table in (ENTRIES, FINDINGS))
    if warnings_only:
        entries, findings = entries.filter("warning"), findings.filter("warning")
    entries = entries.with_row_index("place")
    if most_entries is not None:
        entries = entries.top_k(most_entries + index.count, by=["score", "place"], reverse=[False, True])
    return _items(index, entries, findings)


def _items(index: RulingIndex, entries: pl.LazyFrame, findings: pl.LazyFrame) -> Iterator[Item]:
    about = entries.select("entry_id", "entry", "source", "request_hash", "place", entry_score="score").collect()
    rows = (
        findings.filter(pl.col("entry_id").is_in(about["entry_id"].implode()))
        .join(about.lazy(), on="entry_id")
        .sort("entry_score", "place", "score", "field", descending=[True, False, True, False], nulls_last=True)
    )
    for row in rows.collect(engine="streaming").iter_rows(named=True):
        entry = msgspec.json.decode(row["entry"])
        value = value_at(entry, row["field"])  # imported results may lack the rest of the entry
        about_field = row["scan"], row["entry_id"], row["field"]
        yield Item(
            *about_field,
            row["value"] if value is MISSING else value,
            row["label"],
            row["score"],
            row["warning"],
            *index.status(*about_field, entry),
            entry,
            row["source"],
            row["model_version"],
            row["request_hash"],
        )


def find_item(study: Study, entry_id: str, field: str, scan: str | None = None) -> Item:
    part = part_of(scans_in(study, scan)[0]["scan"]) if scan else "*"
    index = RulingIndex(all_rulings(study))
    found: list[Item] = []
    entries = study.tables.scan(ENTRIES, part).filter(entry_id=entry_id).with_row_index("place").collect()
    for name in entries["scan"]:
        findings = study.tables.scan(FINDINGS, part_of(name)).filter(field=as_pointer(field))
        found += _items(index, entries.lazy().filter(scan=name), findings)
    if not found:
        raise InputError(f"No scan has the field {field!r} in an entry {entry_id!r}. See `jcp review list`.")
    if len(found) > 1:
        raise InputError(f"Several scans have that entry. Add --scan with one of: {', '.join(i.scan for i in found)}.")
    return found[0]


def rule_on(study: Study, item: Item, decision: Decision, note: str = "") -> Ruling:
    seen = {name: getattr(item, name) for name in Ruling.__struct_fields__ if name in Item.__struct_fields__}
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return add_ruling(study, Ruling(decision=decision, note=note, reviewed_at=now, **seen))
