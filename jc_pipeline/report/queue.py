"""queue.html: each scan's doubtful entries, with the fields in doubt marked."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.report.html import render
from jc_pipeline.scan.entries import as_text
from jc_pipeline.scan.findings import QUEUE_PAGE, part_of
from jc_pipeline.scan.pointers import keys_of
from jc_pipeline.scan.review.queue import Item, queue_of, scans_in
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.scan import ENTRIES
from jc_pipeline.study.schemas.traces import PROBLEMS

MOST_ENTRIES = 300
MOST_FAILURES = 50
_LONGEST_VALUE = 2000


@dataclass
class _Line:
    name: str
    value: str
    doubt: Item | None = None


def write_queue(study: Study) -> Path:
    path = study.root / QUEUE_PAGE
    write_atomically(path, render("queue.html", scans=queue_sections(study), study_folder=study.root))
    return path


def queue_sections(study: Study) -> list[dict[str, Any]]:
    return [_section(study, scan) for scan in scans_in(study)]


def _section(study: Study, scan: dict[str, Any]) -> dict[str, Any]:
    items = queue_of(study, scan["scan"], most_entries=MOST_ENTRIES)
    cards = [_card(list(doubts)) for _id, doubts in groupby(items, lambda item: item.entry_id)]
    return scan | {"cards": cards, "failures": _failures(study, part_of(scan["scan"])) if scan["failed"] else []}


def _failures(study: Study, part: str) -> list[tuple[Any, ...]]:
    unread = study.tables.scan(PROBLEMS, part).select("source", "message")
    unanswered = study.tables.scan(ENTRIES, part).select("source", "error").drop_nulls("error")
    return [row for rows in (unread, unanswered) for row in rows.head(MOST_FAILURES).collect().rows()]


def _card(doubts: list[Item]) -> dict[str, Any]:
    first = doubts[0]
    by_keys = {keys_of(item.field_path): item for item in doubts}
    columns = first.entry.items() if isinstance(first.entry, dict) else ()
    lines = [_Line(key, _shown(value), by_keys.pop((key,), None)) for key, value in columns]
    lines += [_Line(item.field_path or "entry", _shown(item.value), item) for item in by_keys.values()]
    return {"id": first.entry_id, "source": first.source, "lines": lines, "open": any(d.is_open for d in doubts)}


def _shown(value: Any) -> str:
    text = "null" if value is None else as_text(value) or ""
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}… ({len(text):,} characters)"
