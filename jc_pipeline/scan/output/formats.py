"""A scan's results as JSON lines, JSON, CSV, YAML or text."""

import csv
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec

from jc_pipeline.core.atomic import replacing
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import printable
from jc_pipeline.inputs.sheets import inert
from jc_pipeline.scan.entries import as_text

Write = Callable[[str], object]
Row = Any  # a Result, or the dict that an entry or a field becomes as JSON

_ENTRY_COLUMNS = (
    *("id", "source", "label", "score", "warning", "field", "value", "field_label", "field_score", "probabilities"),
    *("confidence", "model", "assessed_at", "request_hash", "cached", "absent", "field_warning", "error"),
    *("entry_label", "entry_score", "entry_warning"),
)
_FIELD_COLUMNS = (
    *("id", "source", "path", "value", "label", "score", "confidence", "warning", "probabilities", "entry_label"),
    *("entry_score", "entry_confidence", "entry_warning", "model", "assessed_at", "request_hash", "cached", "absent"),
    *("usage", "error"),
)
_JSON_COLUMNS = {"probabilities", "absent", "usage"}
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?")


def json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _to_terminal(text: str) -> None:
    erase_progress_bar = "\r\x1b[K"
    sys.stdout.write(erase_progress_bar + printable(text.replace("\r\n", "\n")))


@contextmanager
def destination(path: Path | None, inputs: Iterable[Path] = ()) -> Iterator[Write]:
    """Stdout, or a file that takes its place only if the block succeeds."""
    if path is None or str(path) == "-":
        yield _to_terminal if sys.stdout.isatty() else lambda text: sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    elif path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    elif any(path.exists() and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"Writing {path} would replace one of the inputs. Name another file.")
    elif path.exists() and not path.is_file():
        with path.open("w", encoding="utf-8", newline="") as pipe:
            yield pipe.write
    else:
        with replacing(path.resolve()) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file.write


def write_rows(rows: Iterable[Row], write: Write, form: str, by_field: bool = False) -> None:
    if form == "jsonl":
        for row in rows:
            write(json_text(row) + "\n")
    elif form == "json":
        last = "["
        for place, row in enumerate(rows):
            write(last + (",\n" if place else "\n"))
            last = json_text(row)
        write(f"{last}\n]\n")
    elif form == "yaml":
        _write_yaml(map(msgspec.to_builtins, rows), write)
    elif form == "csv":
        _write_csv(map(msgspec.to_builtins, rows), write, by_field)
    else:
        _write_text(map(msgspec.to_builtins, rows), write, by_field)


def _write_yaml(rows: Iterable[dict[str, Any]], write: Write) -> None:
    from ruamel.yaml import YAML
    from ruamel.yaml.representer import SafeRepresenter

    class Representer(SafeRepresenter):
        def ignore_aliases(self, data: object) -> bool:
            return True

        def represent_str(self, text: str) -> Any:
            """Quotes what a reader of YAML 1.1 would take for a number, true or false, such as 12:30 or NO."""
            misread = text[:1] in "+-.0123456789" or text.lower() in ("y", "n", "yes", "no", "on", "off")
            return self.represent_scalar("tag:yaml.org,2002:str", text, "'" if misread else None)

    Representer.add_representer(str, Representer.represent_str)
    yaml, empty = YAML(typ="safe", pure=True), True
    yaml.Representer, yaml.default_flow_style = Representer, False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    for row in rows:
        yaml.dump([row], text := StringIO())
        write(text.getvalue())
        empty = False
    if empty:
        write("[]\n")


def _write_csv(rows: Iterable[dict[str, Any]], write: Write, by_field: bool) -> None:
    columns = _FIELD_COLUMNS if by_field else _ENTRY_COLUMNS
    writer = csv.writer(SimpleNamespace(write=write))
    writer.writerow(columns)
    for row in rows:
        for line in [row] if by_field else (_beside_entry(row, field) for field in row["fields"]):
            writer.writerow(_cell(name, line[name]) for name in columns)


def _cell(column: str, value: Any) -> object:
    if column in _JSON_COLUMNS or (column == "value" and not isinstance(value, str)):
        return json_text(value)
    return value if isinstance(value, str) and _NEGATIVE_NUMBER.fullmatch(value) else inert(value)


def _beside_entry(entry: dict[str, Any], field: dict[str, Any]) -> dict[str, Any]:
    """A line is about one field, so the entry's judgement goes under other names. The field_ ones are jevotron's."""
    line = entry | field | {"field": field["path"]}
    for name in ("label", "score", "warning"):
        line |= {f"entry_{name}": entry[name], f"field_{name}": field[name]}
    return line


def _write_text(rows: Iterable[dict[str, Any]], write: Write, by_field: bool) -> None:
    for row in rows:
        fields = [row] if by_field else row["fields"]
        warned = [field for field in fields if field["warning"]]
        for field in warned or [max(fields, key=lambda field: field["score"] or 0)]:
            score = "   -" if field["score"] is None else f"{field['score']:.2f}"
            line = f"{score}  {field['label'] or 'failed'}  {row['id']}  {field['path']}  {as_text(field['value'])}"
            write(printable(" ".join(line.splitlines()))[:200] + "\n")
