"""Takes secrets out of a study that was stored with them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import polars.selectors as cs

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.secrets import SIGNS, text_without_secrets
from jc_pipeline.report.trace_page import trace_page_file
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas import TABLES
from jc_pipeline.study.schemas.table import Table
from jc_pipeline.study.schemas.traces import SPANS
from jc_pipeline.traces.screening import cleared_column
from jc_pipeline.traces.span_store import screen_parts

# Where Dagster keeps the previews of tables.
_PREVIEWS = {"event_logs": "event", "asset_keys": "last_materialization", "asset_check_executions": "evaluation_event"}


def scrub(study: Study) -> bool:
    """Returns whether its traces held any."""
    for path in (study.state / "dagster").rglob("*.db"):
        _scrub_history(path)
    for path in (study.choices_file, study.report):
        if path.exists() and (cleared := text_without_secrets(text := path.read_text("utf-8"))) != text:
            write_atomically(path, cleared)
    for table in TABLES.values():
        for path in study.tables.files(table) if table is not SPANS else ():
            _scrub_part(study, table, path.stem)
    trace_page_file(study).unlink(missing_ok=True)
    return screen_parts(study.tables)


def _scrub_part(study: Study, table: Table, part: str) -> None:
    texts = cs.string() - cs.ends_with("_id")
    signs = study.tables.scan(table, part).select(texts.str.contains(SIGNS).any()).collect()
    if names := [column.name for column in signs if column.any()]:
        rows = study.tables.read(table, part)
        if not (cleared := rows.with_columns(cleared_column(rows[name]) for name in names)).equals(rows):
            study.tables.write(table, cleared, part)


def _scrub_history(path: Path) -> None:
    """Row by row, since Dagster may have the file open."""
    with closing(sqlite3.connect(path, timeout=60)) as database:
        database.create_function("cleared", 1, text_without_secrets, deterministic=True)
        database.execute("PRAGMA secure_delete = ON")
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        with database:
            for table, column in _PREVIEWS.items():
                if table in tables:
                    database.execute(
                        f"UPDATE {table} SET {column} = cleared({column}) "
                        f"WHERE {column} IS NOT NULL AND cleared({column}) != {column}"
                    )
        if database.total_changes:
            database.execute("VACUUM")
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
