"""The JSON lines that a scan printed, here or in jevotron, read back as results."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from jc_pipeline.core.errors import InputError
from jc_pipeline.inputs.files import open_text
from jc_pipeline.scan.config import NORMAL
from jc_pipeline.scan.findings import recording
from jc_pipeline.scan.pointers import keys_of
from jc_pipeline.scan.readers.base import TextReader
from jc_pipeline.scan.readers.formats import existing
from jc_pipeline.scan.results import Result
from jc_pipeline.scan.tally import Tally
from jc_pipeline.study.folder import Study

PRINT_ONE = "Print one with `jcp scan -O jsonl --rows entries`."

_DEFAULT_THRESHOLD = 0.5
_LONGEST_LINE = 20_000_000


def is_result(data: object) -> bool:
    return isinstance(data, dict) and data.keys() >= {"id", "request_hash", "assessed_at"}


def is_printed(path: Path) -> bool:
    """A blank file is too: that is what a scan prints if it has no result to show."""
    try:
        with open_text(path) as text:
            first = next(filter(str.strip, iter(lambda: text.readline(_LONGEST_LINE), "")), None)
        return first is None or is_result(msgspec.json.decode(first))
    except (InputError, ValueError, RecursionError):
        return False


def printed_results(path: Path, threshold: float | None = None) -> Iterator[Result]:
    """A `threshold` replaces the one that the scan had."""
    ids = set()
    for number, line in TextReader().lines(existing(path)):
        if not line.strip():
            continue
        try:
            result = msgspec.json.decode(line, type=Result)
        except (msgspec.DecodeError, RecursionError):
            result = Result("")
        if not result.fields:
            raise InputError.at(path, number, f"not a scan's result. {PRINT_ONE}")
        if result.id in ids:
            raise InputError.at(path, number, f"a second result for {result.id!r}. Keep one scan to a file.")
        ids.add(result.id)
        _fill_in(result, threshold)
        yield result


def _fill_in(result: Result, threshold: float | None) -> None:
    """jevotron prints no warning for a field, and only the fields that it checked in place of the entry."""
    for field in result.fields:
        if field.score is not None and threshold is not None:
            field.warning = field.score >= threshold
        elif field.score is not None and field.warning is None:
            field.warning = bool(result.warning) and field.score >= min(_DEFAULT_THRESHOLD, result.score or 0)
    result.warning = any(field.warning for field in result.fields)
    if result.entry is None:
        result.entry = {"/".join(keys_of(field.path)): field.value for field in result.fields}


def import_results(study: Study, path: Path, anomaly_label: str) -> Tally:
    tally, model = Tally(), None
    with recording(study, path.name, path) as recorder:
        for result in printed_results(path):
            tally.add(result)
            recorder.add(result)
            model = result.model
        recorder.commit(tally, model=model, normal_label=NORMAL, anomaly_label=anomaly_label)
    return tally
