"""Removing records from a study for good."""

from collections.abc import Collection
from contextlib import suppress

import msgspec
import polars as pl

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.digest import digest
from jc_pipeline.core.journal import Journal
from jc_pipeline.shadow.records import chat_log_folder, forgotten_file
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.shadow import ACTIONS, RECORDED_ANSWERS, RECORDED_QUESTIONS


class _Ids(msgspec.Struct):
    id: str = ""
    task: str | None = None
    task_id: str | None = None
    trace_id: str | None = None


def forgotten(study: Study) -> set[str]:
    """Digests of the record and task ids that no import may bring back."""
    path = forgotten_file(study)
    return msgspec.json.decode(path.read_bytes(), type=set[str]) if path.exists() else set()


def forget_records(study: Study, ids: Collection[str]) -> int:
    """Remove the records and chat calls with these record, trace or task ids. Import again to update the cases."""
    journals = [Journal(study.records), Journal(chat_log_folder(study))]
    staged = study.tables.scan(RECORDED_QUESTIONS)
    named = pl.col("record_id").is_in(list(ids)) | pl.col("task_id").is_in(list(ids))
    records = set(staged.filter(named).select("record_id").collect().to_series())
    if not records and not any(journal.files() for journal in journals):
        return 0
    doomed = {*ids, *records}

    def wanted(line: bytes) -> bool:
        with suppress(ValueError):
            found = msgspec.json.decode(line, type=_Ids)
            if {found.id, found.task, found.task_id, found.trace_id} & doomed:
                doomed.add(found.id)  # its candidates' replies follow on later lines
                return False
        return True

    with study.locked("records"):
        write_atomically(forgotten_file(study), msgspec.json.encode(forgotten(study) | set(map(digest, doomed))))
        for journal in journals:
            journal.keep_only(wanted)
    for table, column in ((RECORDED_ANSWERS, "record_id"), (ACTIONS, "step_id"), (RECORDED_QUESTIONS, "record_id")):
        for path in study.tables.files(table):
            part = study.tables.read(table, path.stem)
            kept = part.filter(~pl.col(column).is_in(list(doomed)))
            if kept.height < part.height:
                study.tables.write(table, kept, path.stem)
    return len(records)
