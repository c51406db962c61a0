"""Rows of a file of scores or truths: CSV, TSV, JSON lines or a JSON array."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.inputs.files import json_objects
from jc_pipeline.inputs.sheets import open_sheet

Record = dict[str, Any]

_WORDS = dict.fromkeys(("true", "yes", "pass", "passed", "correct", "success"), 1.0) | dict.fromkeys(
    ("false", "no", "fail", "failed", "incorrect", "wrong", "failure"), 0.0
)
_UNKNOWN = ("", "null", "none", "nan", "n/a", "na", "#n/a", "-")


def column_key(name: Any) -> str:
    """`Task ID`, `task_id` and `taskId` are one name."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def read_records(path: Path) -> Iterator[tuple[int | None, Record]]:
    """Each record with its line, keyed by `column_key`."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a CSV or JSONL file.")
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        for place, record in json_objects(path):
            yield place, {column_key(name): value for name, value in record.items()}
        return
    with open_sheet(path) as sheet:
        keys = list(map(column_key, sheet.header))
        if twice := [name for name, key in zip(sheet.header, keys, strict=True) if key and keys.count(key) > 1]:
            raise InputError.at(path, sheet.header_line, f"two columns are called {twice[0]}. Rename one.")
        for line, cells in sheet.rows:
            if fault := sheet.fault(cells):
                raise InputError.at(path, line, f"{fault}. Correct the row and retry.")
            if cells != sheet.header:
                yield line, dict(zip(keys, cells, strict=False))


def text_of(value: Any) -> str:
    return "" if value is None else str(value).strip()


def score_in(value: Any) -> float | None:
    """Raises ValueError unless the value is blank or a score from 0 to 1."""
    text = text_of(value).casefold()
    if text in _UNKNOWN:
        return None
    number = text.removesuffix("%").replace(",", ".")
    score = _WORDS[text] if text in _WORDS else float(number) / (100 if text.endswith("%") else 1)
    if not 0 <= score <= 1:
        raise ValueError(text)
    return score
