"""Takes secrets out of a study that was stored with them. Each step can be repeated, and the traces go last."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs

from jc_pipeline.choices.inventory import inventory_file
from jc_pipeline.choices.since_export.last_export import LastExport
from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.dialects.values import decode, encode
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.journal import Journal
from jc_pipeline.core.secrets import SIGNS, text_without_secrets
from jc_pipeline.harness.attempt_journal import clear_secrets_in_attempts
from jc_pipeline.models.cache import clear_secrets_in_replies
from jc_pipeline.policy.verify import discard_policy_copy
from jc_pipeline.report.trace_page import trace_page_file
from jc_pipeline.router.audits import AUDIT_FOLDER
from jc_pipeline.router.policy import POLICY_FILE, Policy
from jc_pipeline.shadow.records import chat_log_folder, line_without_secrets
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas import TABLES
from jc_pipeline.study.schemas.table import Table
from jc_pipeline.study.schemas.traces import SPANS
from jc_pipeline.study.trial_folders import POLICY_FOLDER
from jc_pipeline.traces.containers.call_log import logged_call_without_secrets
from jc_pipeline.traces.screening import cleared_column
from jc_pipeline.traces.span_store import screen_parts
from jc_pipeline.trials.carrying_over import carry_answers_over

# Where Dagster keeps the previews of tables.
_PREVIEWS = {"event_logs": "event", "asset_keys": "last_materialization", "asset_check_executions": "evaluation_event"}


def scrub(study: Study) -> bool:
    """Returns whether it held any. choices.yaml is left until detection has renewed what the reviewer did not edit."""
    in_tables = next(_cleared_parts(study), None) is not None
    carry_answers_over(study)
    if study.is_writable:  # otherwise only the tables and the state are a copy's
        clear_secrets_in_replies(study.cache)
        for folder in (study.root / POLICY_FOLDER, LastExport(study).policy_folder):
            _scrub_policy(study, folder)
        Journal(study.records).rewrite(line_without_secrets)
        Journal(chat_log_folder(study)).rewrite(logged_call_without_secrets)
        clear_secrets_in_attempts(study)
        scrub_file(study.report)
        trace_page_file(study).unlink(missing_ok=True)
    for path in (study.state / "dagster").rglob("*.db") if in_tables else ():
        _empty_previews(path)
    scrub_file(inventory_file(study))
    for table, part, rows in _cleared_parts(study):
        study.tables.write(table, rows, part)
    return screen_parts(study.tables) or in_tables


def scrub_file(path: Path) -> bool:
    if path.exists() and (cleared := text_without_secrets(text := path.read_text("utf-8"))) != text:
        write_atomically(path, cleared)
        return True
    return False


def _cleared_parts(study: Study) -> Iterator[tuple[Table, str, pl.DataFrame]]:
    texts = cs.string() - cs.ends_with("_id")
    for table in TABLES.values():
        for path in study.tables.files(table) if table is not SPANS else ():
            signs = study.tables.scan(table, path.stem).select(texts.str.contains(SIGNS).any()).collect()
            if names := [column.name for column in signs if column.any()]:
                rows = study.tables.read(table, path.stem)
                if not (cleared := rows.with_columns(cleared_column(rows[name]) for name in names)).equals(rows):
                    yield table, path.stem, cleared


def _scrub_policy(study: Study, folder: Path) -> None:
    """It routes as before. A rule's audit, which goes by a digest of its question, stays with it."""
    Journal(folder / AUDIT_FOLDER).rewrite(logged_call_without_secrets)
    for path in (*folder.glob("*.py"), *folder.glob("prompts/*")):
        scrub_file(path)
    with suppress(InputError):  # there is none, or none that could route
        before = Policy.read(folder)
        if scrub_file(folder / POLICY_FILE):
            discard_policy_copy(study)
            for name, rule in Policy.read(folder).rules.items():
                for audit in folder.glob(f"{AUDIT_FOLDER}/*/{before.rules[name].key}.json"):
                    shutil.move(audit, audit.with_stem(rule.key))


def _empty_previews(path: Path) -> None:
    """A preview's cell may end in part of a secret. It goes row by row, since Dagster may have the file open."""
    with closing(sqlite3.connect(path, timeout=60)) as database:
        database.create_function("emptied", 1, lambda event: encode(_without_rows(decode(event))).decode())
        database.execute("PRAGMA secure_delete = ON")
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        with database:
            for table, column in _PREVIEWS.items():
                if table in tables:
                    database.execute(f"UPDATE {table} SET {column} = emptied({column}) WHERE {column} IS NOT NULL")
        database.execute("VACUUM")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _without_rows(value: Any) -> Any:
    if type(value) is list:
        return [_without_rows(item) for item in value]
    if type(value) is not dict:
        return text_without_secrets(value) if type(value) is str else value
    if value.get("__class__") == "TableMetadataEntryData":
        return value | {"records": []}
    return {key: _without_rows(inner) for key, inner in value.items()}
