"""The warnings of two versions of a file: which are new, which resolved and which persistent."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note, printable
from jc_pipeline.scan.entries import as_text
from jc_pipeline.scan.job import Job
from jc_pipeline.scan.output.printed import PRINT_ONE, is_printed, is_result, printed_results
from jc_pipeline.scan.results import Result
from jc_pipeline.scan.selection import Entry
from jc_pipeline.scan.tally import Tally

_TRANSITIONS = ("new", "resolved", "persistent", "unknown")
_MOST_IN_MARKDOWN = 200


class _Field(msgspec.Struct, array_like=True):
    value: Any
    label: str | None
    score: float | None
    warning: bool | None


class _Version(msgspec.Struct, array_like=True):
    id: str
    source: str | None
    content: str
    fields: dict[str, _Field]


class Summary(msgspec.Struct, tag="comparison"):
    old: str
    new: str
    entries: dict[str, int]
    warnings: dict[str, int]
    fail_on: str
    passed: bool
    complete: bool

    def __str__(self) -> str:
        counts = (", ".join(f"{n:,} {kind}" for kind, n in each.items()) for each in (self.warnings, self.entries))
        gaps = "" if self.complete else " INCOMPLETE: some entries could not be read or got no answer."
        broken = "" if self.passed else f" This breaks --fail-on {self.fail_on}."
        return "Warnings: {}. Entries: {}.".format(*counts) + broken + gaps


class Comparison(msgspec.Struct):
    summary: Summary
    entries: list[dict[str, Any]]  # those that differ or have a warning

    def markdown(self) -> str:
        lines = [f"# {_literal(self.summary.old)} to {_literal(self.summary.new)}", "", str(self.summary)]
        for kind in _TRANSITIONS:
            rows = [
                (entry["id"], field) for entry in self.entries for field in entry["fields"] if field["warning"] == kind
            ]
            if rows:
                lines += ["", f"## {kind.title()}", "", "| Entry | Field | Before | After |", "|---|---|---|---|"]
            for name, field in rows[:_MOST_IN_MARKDOWN]:
                cells = _literal(name), _literal(field["path"]), _cell(field["before"]), _cell(field["after"])
                lines.append(f"| {' | '.join(cells)} |")
            if len(rows) > _MOST_IN_MARKDOWN:
                lines += ["", f"The JSON lines have {len(rows) - _MOST_IN_MARKDOWN:,} more."]
        return "\n".join(lines) + "\n"


def _literal(text: str) -> str:
    """A code span, so that a value is never a link, a mention or a tag."""
    text = printable(" ".join(text.splitlines()))[:200]
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    text = re.sub(r"(\\*)\|", r"\1\1\\|", text)
    return f"{fence} {text} {fence}" if len(fence) > 1 or not text.strip() else f"`{text}`"


def _cell(side: dict[str, Any] | None) -> str:
    if side is None:
        return "absent"
    judged = _literal(side["label"]) if side["label"] else "no answer"
    value = "null" if side["value"] is None else as_text(side["value"]) or ""
    return f"{_literal(value)} ({judged if side['score'] is None else format(side['score'], '.2f')})"


class _Side:
    """One version's entries, each under the key by which it is matched."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.printed = job.path.is_file() and is_printed(job.path)
        self.tally = Tally()
        self.has_unread = False
        self.is_empty = True
        self.models: set[str | None] = set()
        self._copies: Counter[str] = Counter()

    def versions(self, settled: Callable[[str, Entry], bool] | None = None) -> Iterator[tuple[str, _Version]]:
        """An entry that `settled` accepts is not asked about."""
        keys: dict[str, str] = {}

        def unsettled() -> Iterator[Entry]:
            for entry in self.job.entries():
                if is_result(entry.data):
                    raise InputError.at(self.job.path, None, f"a scan's results, but not as JSON lines. {PRINT_ONE}")
                self.is_empty = False
                if entry.error is None:
                    key = self._key(entry.id, entry.positional, entry.data)
                    if settled and settled(key, entry):
                        continue
                    keys[entry.id] = key
                yield entry

        for result in self._results(unsettled()):
            self.tally.add(result)
            self.is_empty = False
            self.has_unread |= not result.fields
            if result.fields:
                self.models |= {result.model} - {None}
                fields = {f.path: _Field(f.value, f.label, f.score, f.warning) for f in result.fields}
                key = keys.pop(result.id, None) or self._key(result.id, result.positional, result.entry)
                yield key, _Version(result.id, result.source, digest(result.entry), fields)

        if self._copies:
            note(f"{self.job.path}: with no --id-column, an entry that was edited counts as removed and added.")

    def _results(self, entries: Iterator[Entry]) -> Iterator[Result]:
        if self.printed:
            yield from printed_results(self.job.path, self.job.settings.threshold)
            return
        with self.job.assessor() as assessor:
            yield from assessor.results(entries)
        for line in self.job.selection.notes():
            note(f"{self.job.path}: {line}")

    def _key(self, name: str, positional: bool, data: Any) -> str:
        if not positional:
            return name
        content = digest(data)
        self._copies[content] += 1
        return f"{content}:{self._copies[content]}"


def _transition(before: _Field | None, after: _Field | None, absence_is_unsure: bool) -> str:
    was, now = (False if side is None else side.warning for side in (before, after))
    if now is None or (now and was is None) or ((was or now) and absence_is_unsure):
        return "unknown"
    return ("persistent" if was else "new") if now else "resolved" if was else "none"


def compare(old_job: Job, new_job: Job, fail_on: str) -> Comparison:
    old, new = _Side(old_job), _Side(new_job)
    earlier = {key: msgspec.json.encode(version) for key, version in old.versions()}
    statuses = dict.fromkeys(("added", "removed", "changed", "unchanged"), 0)
    warnings = dict.fromkeys(_TRANSITIONS, 0)
    rows: list[dict[str, Any]] = []

    def add(before: _Version | None, after: _Version | None) -> None:
        status = "added" if not before else "removed" if not after else "changed"
        status = "unchanged" if before and after and before.content == after.content else status
        # An entry that seems to be missing may be one of the rows that could not be read.
        unsure = (before is None and old.has_unread) or (after is None and new.has_unread)
        was, now = (version.fields if version else {} for version in (before, after))
        fields = [_change(path, was.get(path), now.get(path), unsure) for path in sorted(was.keys() | now.keys())]
        kinds = [field["warning"] for field in fields if field["warning"] != "none"]
        statuses[status] += 1
        for kind in kinds:
            warnings[kind] += 1
        if (latest := after or before) and (kinds or status != "unchanged"):
            rows.append({"type": "entry", "id": latest.id, "source": latest.source, "status": status, "fields": fields})

    def recalled(key: str) -> _Version | None:
        return msgspec.json.decode(earlier[key], type=_Version) if key in earlier else None

    def unchanged(key: str, entry: Entry) -> bool:
        """Asking again could only add the model's own noise, which would pass for a new warning."""
        before = None if old.printed else recalled(key)
        if before is None or before.content != digest(entry.data) or before.fields.keys() != entry.values.keys():
            return False
        del earlier[key]
        add(before, msgspec.structs.replace(before, id=entry.id, source=entry.source))
        return True

    for key, version in new.versions(unchanged):
        add(recalled(key), version)
        earlier.pop(key, None)
    if new.is_empty:  # a failed scan or export leaves such a file, and it must not pass for a clean one
        cause = "it is empty, so all warnings would seem resolved. Give the table, or results printed without -w."
        raise InputError.at(new_job.path, None, cause)
    if old.is_empty:
        note(f"{old_job.path} is empty, so every warning counts as new.")
    for key in earlier:
        add(recalled(key), None)
    if len(old.models | new.models) > 1:
        note("More than one version of the model answered, which can itself move warnings. --refresh asks again.")
    broken = {"new-warning": warnings["new"], "any-warning": warnings["new"] + warnings["persistent"]}.get(fail_on)
    complete = not (old.tally.failed or new.tally.failed)
    summary = Summary(str(old_job.path), str(new_job.path), statuses, warnings, fail_on, not broken, complete)
    return Comparison(summary, sorted(rows, key=lambda row: row["id"]))


def _change(path: str, before: _Field | None, after: _Field | None, unsure: bool) -> dict[str, Any]:
    sides = {"before": before, "after": after}
    shown = {name: None if side is None else msgspec.structs.asdict(side) for name, side in sides.items()}
    return {"path": path, "warning": _transition(before, after, unsure), **shown}
