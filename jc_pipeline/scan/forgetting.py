"""Removing a scan's entries, with their findings, sampled cases and rulings."""

from collections.abc import Collection

import msgspec
import polars as pl

from jc_pipeline.core.errors import InputError
from jc_pipeline.scan.asking.sample_cases import task_of
from jc_pipeline.scan.findings import part_of
from jc_pipeline.scan.review.rulings import Ruling, RulingIndex, all_rulings, forget_rulings
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.scan import ENTRIES, FINDINGS, SCANS


def entries_named(study: Study, ids: Collection[str]) -> dict[str, tuple[str, str]]:
    """The scan and entry for each id that is an entry's own, or scan:NAME:ENTRY. One may live on in rulings alone."""
    endings = {"".join(given.split(":", cut)[cut:]) for given in ids for cut in range(given.count(":") + 1)}
    scanned = study.tables.scan(ENTRIES).filter(pl.col("entry_id").is_in(list(endings))).select("scan", "entry_id")
    known = {*scanned.collect().rows(), *((ruling.scan, ruling.entry_id) for ruling in all_rulings(study))}
    named = {}
    for given in ids:
        found = sorted(entry for entry in known if given in (entry[1], task_of(*entry)))
        if len(found) > 1:
            spelt = ", ".join(task_of(*entry) for entry in found)
            raise InputError(f"Several scans have an entry {given}. Name those that you mean: {spelt}.")
        if found:
            named[given] = found[0]
    return named


def forget_entries(study: Study, entries: Collection[tuple[str, str]]) -> None:
    """A later scan reads an entry again unless it is also taken out of the file."""
    for scan in {scan for scan, _ in entries}:
        _forget(study, scan, [entry_id for own, entry_id in entries if own == scan])


def _forget(study: Study, scan: str, ids: list[str]) -> None:
    tables, part, doomed = study.tables, part_of(scan), pl.col("entry_id").is_in(ids)
    gone = tables.scan(ENTRIES, part).filter(doomed).collect()
    contents = {entry_id: msgspec.json.decode(entry) for entry_id, entry in gone.select("entry_id", "entry").rows()}

    def is_about_one(ruling: Ruling) -> bool:
        """A row's number may have been another row's when the ruling was made."""
        if ruling.scan == scan and ruling.entry_id in ids and ruling.entry_id not in contents:
            return True
        index = RulingIndex([ruling])
        return any(index.status(scan, name, ruling.field_path, entry)[1] for name, entry in contents.items())

    forget_rulings(study, is_about_one)
    if tables.files(CASES, part):
        sampled = pl.col("task_id").is_in([task_of(scan, entry_id) for entry_id in ids])
        tables.write(CASES, tables.read(CASES, part).filter(~sampled), part)
    if gone.height:
        tables.write(FINDINGS, tables.scan(FINDINGS, part).filter(~doomed), part)
        tables.write(ENTRIES, tables.scan(ENTRIES, part).filter(~doomed), part)
        counts = tables.read(SCANS, part).with_columns(
            pl.col("entries") - gone["error"].null_count(),
            pl.col("failed") - gone["error"].count(),
            pl.col("warnings") - gone["warning"].sum(),
        )
        tables.write(SCANS, counts, part)
