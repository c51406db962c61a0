"""After a command, run or sensor has failed: which of the study's files is damaged, and the way out.

No reader checks for itself, so a sound study costs nothing and a new kind of failure needs no new handler.
"""

import json
from collections.abc import Callable
from pathlib import Path
from zipfile import ZipFile

from jc_pipeline.core.errors import JcpError
from jc_pipeline.study.folder import Study

_RUN = "Delete it and do `jcp run`, which makes it again"
_RESTORE = "Restore it from a backup"
# The first pattern that fits a file gives its way out.
_WAYS_OUT = {
    "tables/spans/*": f"{_RESTORE}, or import the exports into a new study. Copy cache/ there to keep paid answers.",
    "tables/recorded_*/*": "Delete tables/recorded_questions and tables/recorded_answers, and do `jcp run`. Name "
    "again any record file that is outside the study.",
    "tables/attached_*/*": f"{_RESTORE}, or delete it and do `jcp attach` again.",
    **dict.fromkeys(
        ("tables/rulings/*", "tables/label_sample/*"),
        f"{_RESTORE}, or delete tables/rulings and tables/label_sample and start again with `jcp label`.",
    ),
    **dict.fromkeys(
        ("tables/looks/*", "tables/splits/*", "tables/checkpoints/*"),
        f"{_RESTORE}: it records what has been tried, on which the verdicts' level rests. Otherwise start a new "
        "study on fresh traces.",
    ),
    "tables/*/scan-*": "Delete it and repeat the scan. Answers that were paid for come from the cache.",
    **dict.fromkeys(
        ("tables/links/*", "tables/scores/traces*", "tables/problems/traces*", "tables/versions/traces*"),
        "Delete it and tables/steps, and do `jcp run`, which makes both again.",
    ),
    "tables/pilots/*": "Delete it, tables/students and tables/fitted_gates, and do `jcp run`, which fits them again.",
    "tables/*/*": f"{_RUN}. Answers that were paid for come from the cache.",
    "students/*": "Delete it and do `jcp run`, which fits the student again.",
    "students/*/*": "Delete its folder and do `jcp run`, which fits the student again.",
    ".state/forgotten-records.json": f"{_RESTORE}, or delete it and repeat each `jcp forget` of shadow records.",
    ".state/exported/*": f"{_RESTORE}, or delete .state/exported and do `jcp export` before any further import.",
    ".state/*": f"{_RUN}.",
}
_MOST_NAMED = 5


def explained(study: Study, error: BaseException, thorough: bool) -> str | None:
    """A failure in the product's own words, with any damage that may be its cause. None if there are no such words."""
    own = str(error) if isinstance(error, JcpError) else None
    return "\n".join(filter(None, (own, damage_in(study, thorough)))) or None


def damage_in(study: Study, thorough: bool) -> str | None:
    """A line for each damaged file. Unless `thorough`, only the ends of a table are read.

    If there is any, the marks of finished work are removed, since the next run would otherwise skip the repair.
    """
    found: dict[Path, str] = {}
    for pattern, way_out in _WAYS_OUT.items():
        for path in sorted(study.root.glob(pattern)):
            if path not in found and path.suffix in _READERS and _is_damaged(path, thorough):
                found[path] = way_out
    if found and study.is_writable:
        for mark in (*study.state.glob("*.done"), study.state / "records-import.json"):
            mark.unlink(missing_ok=True)
    lines = [f"{path} is damaged. {way_out}" for path, way_out in found.items()]
    more = [f"So are {len(lines) - _MOST_NAMED:,} more files."] if len(lines) > _MOST_NAMED else []
    return "\n".join(lines[:_MOST_NAMED] + more) or None


def _is_damaged(path: Path, thorough: bool) -> bool:
    try:
        return not _READERS[path.suffix](path, thorough)
    except (FileNotFoundError, PermissionError, MemoryError):
        return False  # no fault of its content
    except Exception:  # each library has its own kinds
        return True


def _table(path: Path, thorough: bool) -> bool:
    if not thorough:
        with path.open("rb") as file:
            file.seek(-4, 2)
            return file.read() == b"PAR1"
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as table:
        for batch in table.iter_batches(1024):
            batch.validate(full=True)
        return True


def _payloads(path: Path, thorough: bool) -> bool:
    from backports import zstd

    with zstd.open(path) as lines:
        while thorough and lines.read(1 << 20):
            pass
    return path.stat().st_size > 0


def _arrays(path: Path, _thorough: bool) -> bool:
    with ZipFile(path) as archive:
        return archive.testzip() is None


def _student(folder: Path, _thorough: bool) -> bool:
    """An encoder is named for its content. A student's own files have readers of their own."""
    from jc_pipeline.student.encoder import is_intact
    from jc_pipeline.student.model import CARD_FILE, WEIGHTS_FILE

    if folder.name.startswith("encoder-"):
        return is_intact(folder)
    return (folder / CARD_FILE).exists() == (folder / WEIGHTS_FILE).exists()


_READERS: dict[str, Callable[[Path, bool], bool]] = {
    ".parquet": _table,
    ".zst": _payloads,
    ".npz": _arrays,
    ".json": lambda path, _thorough: isinstance(json.loads(path.read_bytes()), dict | list),
    **dict.fromkeys((".done", ".recorded"), lambda path, _thorough: path.read_bytes().isascii()),
    "": lambda path, thorough: path.parent.name != "students" or _student(path, thorough),
}
