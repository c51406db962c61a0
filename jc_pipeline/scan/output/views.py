"""Which results are shown, and in what order. DuckDB evaluates --where and does the sorting, on disk if need be."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec

from jc_pipeline.core.errors import InputError
from jc_pipeline.scan.entries import as_text
from jc_pipeline.scan.output.formats import Row, Write, json_text, write_rows
from jc_pipeline.scan.results import FieldResult, Result, worst

_COLUMNS = {
    **dict.fromkeys(("id", "entry_id", "source", "field", "path", "value", "label", "entry_label"), "VARCHAR"),
    **dict.fromkeys(("score", "confidence", "entry_score", "entry_confidence"), "DOUBLE"),
    **dict.fromkeys(("warning", "entry_warning", "cached"), "BOOLEAN"),
    **dict.fromkeys(("model", "assessed_at", "request_hash", "error"), "VARCHAR"),
    **dict.fromkeys(("entry", "fields", "probabilities", "absent", "usage"), "JSON"),
}
_OWN_COLUMNS = {"_place": "BIGINT", "_rank": "DOUBLE", "_row": "VARCHAR"}
_OF_ENTRY = ("source", "model", "assessed_at", "request_hash", "cached", "absent", "usage")
_BATCH = 2000


@dataclass(frozen=True)
class View:
    by_field: bool = False
    warnings_only: bool = False
    anomalies_only: bool = False
    where: str | None = None
    order_by: str | None = None
    sort_score: bool = False
    sort_confidence: bool = False

    def check(self) -> None:
        """Refuse a mistake before anything is paid for."""
        if self.sort_score + self.sort_confidence + bool(self.order_by) > 1:
            raise InputError("Give only one of --sort-score, --sort-confidence and --order-by.")
        if self.where or self.order_by:
            with _scratch_table() as connection:
                self._query(connection).fetchall()

    @property
    def _order(self) -> str | None:
        return "_rank DESC" if self.sort_score or self.sort_confidence else self.order_by

    def write(self, results: Iterable[Result], anomaly_label: str, write: Write, form: str) -> None:
        rows = self.rows(results, anomaly_label)
        if form == "csv" and not self.by_field:
            rows = (self._with_passing_fields(row, anomaly_label) for row in rows)
        write_rows(rows, write, form, self.by_field)

    def _with_passing_fields(self, row: Row, anomaly_label: str) -> Result:
        """CSV has a line for each field, so there the filters choose among an entry's fields too."""
        result = msgspec.convert(row, Result)
        passing = [field for field in result.fields if self._passes(field.warning, [field], anomaly_label)]
        return msgspec.structs.replace(result, fields=passing)

    def rows(self, results: Iterable[Result], anomaly_label: str) -> Iterator[Row]:
        kept = self._kept(results, anomaly_label)
        if not (self.where or self._order):
            yield from (self._row(result, field) for result, field in kept)
            return
        records = (self._record(place, *pair, anomaly_label) for place, pair in enumerate(kept))
        with _scratch_table() as connection:
            while batch := list(islice(records, _BATCH)):
                connection.execute(
                    "INSERT INTO results SELECT unnest(r) FROM (SELECT unnest(from_json(?, ?)) AS r)",
                    [json_text(batch), json_text([_COLUMNS | _OWN_COLUMNS])],
                )
                if not self._order:
                    yield from self._selected(connection)
                    connection.execute("DELETE FROM results")
            yield from self._selected(connection)

    def _kept(self, results: Iterable[Result], anomaly_label: str) -> Iterator[tuple[Result, FieldResult | None]]:
        for result in results:
            if self.by_field:
                for field in result.fields:
                    if self._passes(field.warning, [field], anomaly_label):
                        yield result, field
            elif result.fields and self._passes(result.warning, result.fields, anomaly_label):
                yield result, None

    def _passes(self, warning: bool | None, fields: list[FieldResult], anomaly_label: str) -> bool:
        if self.warnings_only and not warning:
            return False
        return not self.anomalies_only or any(field.label == anomaly_label for field in fields)

    def _row(self, result: Result, field: FieldResult | None) -> Row:
        if field is None:
            return result
        shared = {name: getattr(result, name) for name in _OF_ENTRY}
        return {"id": result.id} | msgspec.structs.asdict(field) | _entry_summary(result) | shared

    def _record(self, place: int, result: Result, field: FieldResult | None, anomaly_label: str) -> dict[str, Any]:
        top = field or worst(result.fields)
        rank: float | None = top.rank
        if self.sort_confidence:
            rivals = result.fields if self.anomalies_only and field is None else []
            rank = max((one.confidence or 0 for one in rivals if one.label == anomaly_label), default=top.confidence)
        record = {"_place": place, "_rank": rank, "_row": json_text(self._row(result, field))}
        if not (self.where or self.order_by):
            return record
        columns = msgspec.structs.asdict(top) | msgspec.structs.asdict(result)
        if field is not None:
            columns |= msgspec.structs.asdict(field) | {"fields": None}
        named = {"entry_id": result.id, "field": top.path, "value": as_text(top.value)}
        return columns | _entry_summary(result) | named | record

    def _query(self, connection: Any) -> Any:
        found = connection.table("results")
        if self.where:
            found = found.filter(self.where)
        return found.order(f"{self._order}\n, _place" if self._order else "_place").project("_row")

    def _selected(self, connection: Any) -> Iterator[Row]:
        return (msgspec.json.decode(row) for (row,) in self._query(connection).iter_rows())


def _entry_summary(result: Result) -> dict[str, Any]:
    return {f"entry_{name}": getattr(result, name) for name in ("label", "score", "confidence", "warning")}


@contextmanager
def _scratch_table() -> Iterator[Any]:
    import duckdb

    with tempfile.TemporaryDirectory(prefix="jcp-sort-") as spill:
        config: dict[str, Any] = {"memory_limit": "300MB", "threads": 1, "temp_directory": spill}
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false; SET enable_external_access = false")
            columns = ", ".join(f'"{name}" {kind}' for name, kind in (_COLUMNS | _OWN_COLUMNS).items())
            connection.execute(f"CREATE TABLE results ({columns})")
            try:
                yield connection
            except (duckdb.ProgrammingError, duckdb.DataError, duckdb.PermissionException) as error:
                raise InputError(
                    f"--where or --order-by cannot be used: {str(error).splitlines()[0]}\n"
                    f"Write an SQL expression over: {', '.join(_COLUMNS)}."
                ) from None
