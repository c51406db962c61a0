"""A reviewer's rulings. None is ever changed, and each holds the entry as the reviewer saw it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, Literal

import msgspec

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.journal import Journal, whole_lines
from jc_pipeline.study.folder import Study

Decision = Literal["confirmed-error", "valid-exception", "deferred"]


class Ruling(msgspec.Struct, frozen=True, kw_only=True):
    decision_id: int = 0
    scan: str
    entry_id: str
    field_path: str
    decision: Decision
    note: str
    reviewed_at: str
    value: Any
    entry: Any
    label: str | None
    score: float | None
    model: str | None
    request_hash: str | None


def _journal(study: Study) -> Journal:
    return Journal(study.root / "rulings")


def all_rulings(study: Study) -> list[Ruling]:
    rulings = []
    for path in _journal(study).files():
        for number, line in enumerate(whole_lines(path), 1):
            try:
                if line.strip():
                    rulings.append(msgspec.json.decode(line, type=Ruling))
            except msgspec.DecodeError as error:
                raise InputError.at(path, number, f"not a ruling ({error}). Restore or remove the line.") from None
    return sorted(rulings, key=lambda ruling: ruling.decision_id)


def add_ruling(study: Study, ruling: Ruling) -> Ruling:
    with study.locked("rulings"), closing(_journal(study)) as journal:
        last = max((earlier.decision_id for earlier in all_rulings(study)), default=0)
        numbered = msgspec.structs.replace(ruling, decision_id=last + 1)
        journal.append(msgspec.json.encode(numbered))
    return numbered


def forget_rulings(study: Study, doomed: Callable[[Ruling], bool]) -> None:
    with study.locked("rulings"):
        _journal(study).keep_only(
            lambda line: bool(line.strip()) and not doomed(msgspec.json.decode(line, type=Ruling))
        )


class RulingIndex:
    """A ruling follows its entry's content, through a change of row order, file name, guidance or model."""

    def __init__(self, rulings: Sequence[Ruling]) -> None:
        self.count = len(rulings)
        self._by_content: dict[tuple[str, str], list[Ruling]] = defaultdict(list)
        for ruling in rulings:
            self._by_content[digest(ruling.entry), ruling.field_path].append(ruling)
        self._by_id = {(ruling.scan, ruling.entry_id, ruling.field_path): ruling for ruling in rulings}

    def status(self, scan: str, entry_id: str, field: str, entry: Any) -> tuple[str, Ruling | None]:
        for ruling in reversed(self._by_content.get((digest(entry), field), [])):
            if ruling.scan == scan or ruling.entry_id == entry_id:
                return ruling.decision, ruling
        earlier = self._by_id.get((scan, entry_id, field))
        # An id that is a row number may by now be that of quite another row.
        if earlier is None or (entry_id.isdecimal() and not _mostly_alike(earlier.entry, entry)):
            return "unreviewed", None
        return "reconsider", earlier


def _mostly_alike(one: Any, other: Any) -> bool:
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return True
    return sum(other.get(key) == value for key, value in one.items()) * 2 >= len(one)


def exemplars_from(
    rulings: Sequence[Ruling], chosen: Sequence[int], labels: dict[str, tuple[str, str]]
) -> list[dict[str, Any]]:
    """The chosen rulings, or else the latest on each field, by entry. `labels` has each scan's normal and anomaly."""
    if unknown := set(chosen) - {ruling.decision_id for ruling in rulings}:
        raise InputError(f"There is no decision {min(unknown)}. `jcp review export` lists them.")
    latest = {(digest(ruling.entry), ruling.field_path): ruling for ruling in rulings}
    for ruling in (ruling for ruling in rulings if ruling.decision_id in chosen):
        standing = latest[digest(ruling.entry), ruling.field_path]
        if ruling.decision == "deferred":
            raise InputError(f"Decision {ruling.decision_id} only defers, so it gives no label. Leave it out.")
        if standing.decision != ruling.decision:
            raise InputError(f"Decision {ruling.decision_id} was overruled by {standing.decision_id}. Leave it out.")
    exemplars: dict[str, dict[str, Any]] = {}
    for ruling in [ruling for ruling in rulings if ruling.decision_id in chosen] or latest.values():
        if ruling.decision != "deferred":
            exemplar = exemplars.setdefault(digest(ruling.entry), {"entry": ruling.entry, "assessment": {}})
            normal, anomaly = labels[ruling.scan]
            exemplar["assessment"][ruling.field_path] = anomaly if ruling.decision == "confirmed-error" else normal
    return list(exemplars.values())
