"""Bringing records into a study's tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.digest import digest, file_stamp
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note
from jc_pipeline.shadow.cases import write_cases
from jc_pipeline.shadow.recorded import PART
from jc_pipeline.shadow.records import record_files
from jc_pipeline.shadow.staging import stage_files
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.runs import ATTACHED_TRUTHS
from jc_pipeline.study.schemas.shadow import RECORDED_QUESTIONS
from jc_pipeline.study.schemas.traces import PROBLEMS


@dataclass(frozen=True)
class RecordSummary:
    """`files` were read now. The rest are the study's totals."""

    files: int = 0
    requests: int = 0
    tasks: int = 0
    choices: int = 0
    cases: int = 0
    problems: int = 0
    notes: tuple[str, ...] = ()


class _LastImport(msgspec.Struct):
    staged: str = ""
    files: set[str] = set()
    inputs: str = ""


def import_records(study: Study, paths: Iterable[Path] = ()) -> RecordSummary:
    """Add the study's own records and any record files among `paths`. The caller holds the study's lock."""
    files = record_files([study.records, *paths])
    if not files and not study.tables.files(RECORDED_QUESTIONS):
        return RecordSummary()
    memo = study.state / "records-import.json"
    last = msgspec.json.decode(memo.read_bytes(), type=_LastImport) if memo.exists() else _LastImport()
    read = last.files if last.staged == study.tables.stamp(RECORDED_QUESTIONS) else set()

    stamps = {path: digest(path.resolve(), file_stamp([path])) for path in files}
    changed = [path for path, stamp in stamps.items() if stamp not in read]
    stage_files(study, changed)

    staged = study.tables.stamp(RECORDED_QUESTIONS)
    settings = study.settings.model_dump(include={"shadow", "candidates", "price_in", "price_out"})
    inputs = digest(staged, study.tables.stamp(ATTACHED_TRUTHS), settings)
    if inputs != last.inputs or not study.tables.files(CASES, PART):
        write_cases(study)
    write_atomically(memo, msgspec.json.encode(_LastImport(staged, set(stamps.values()), inputs), order="sorted"))
    return _summary(study, len(changed))


def import_for_replay(study: Study, paths: Sequence[Path]) -> None:
    """Refuse what holds nothing to replay, and say how much was recorded without its state."""
    for path in paths:
        if not record_files([path]):
            cause = "holds no records" if path.exists() else "does not exist"
            raise InputError(f"{path} {cause}. Give a record file of `jcp shadow` or stuntdouble.")
    cases = import_records(study, paths).cases
    if not cases:
        raise InputError("The study has no records. Collect some with `jcp shadow`, or name a record file.")
    if stateless := study.tables.scan(CASES, PART).select(pl.col("state").null_count()).collect().item():
        note(f"{stateless:,} of {cases:,} cases were recorded without their state, and cannot be replayed.")


def _summary(study: Study, files: int) -> RecordSummary:
    counts = pl.col("step_id").n_unique(), pl.col("task_id").n_unique(), pl.len()
    requests, tasks, cases = study.tables.scan(CASES, PART).select(counts).collect().row(0)
    choices = study.tables.read(CHOICES, PART)
    notes = [f"Records: {message}" for message in study.tables.read(PROBLEMS, PART)["message"]]
    skipped = study.tables.read(PROBLEMS, f"{PART}-*")
    if skipped.height:
        first = skipped.row(0, named=True)
        more = f" The problems table has {skipped.height - 1:,} more." if skipped.height > 1 else ""
        notes.append(f"{first['source']}, line {first['line']}: {first['message'].rstrip('.')}.{more}")
    problems = study.tables.scan(PROBLEMS, f"{PART}*").select(pl.len()).collect().item()
    return RecordSummary(files, requests, tasks, choices.height, cases, problems, tuple(notes))
