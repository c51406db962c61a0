"""Adds exports and the inbox to a study. Only new and changed files are read, and a failed import changes nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from jc_pipeline.core.digest import digest, file_stamp
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import located
from jc_pipeline.core.progress import progress
from jc_pipeline.core.secrets import text_without_secrets
from jc_pipeline.inputs.json_records import Skipped
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import PROBLEMS, STEPS
from jc_pipeline.traces.batches import BATCH_BYTES, Batch, Outcome, is_agent_log, run_batches
from jc_pipeline.traces.inbox import gathered
from jc_pipeline.traces.joining.tables import PART, rebuild_steps
from jc_pipeline.traces.manifest import KnownFile, Manifest, Read
from jc_pipeline.traces.reading.decoding import records_of
from jc_pipeline.traces.reading.files import DAMAGE, STDIN, Budget, contents, export_files
from jc_pipeline.traces.reading.items import items_of
from jc_pipeline.traces.reading.limits import MAX_LOG_BYTES, Refused
from jc_pipeline.traces.reading.pieces import Item
from jc_pipeline.traces.span_store import keep_parts
from jc_pipeline.traces.split_calls import join_split_calls

__all__ = ["ImportSummary", "export_files", "import_exports"]

_WHAT_IS_READ = "jcp reads LangSmith, Langfuse, OpenTelemetry and MLflow exports, call logs and conversations."


@dataclass
class ImportSummary:
    files: int  # read now
    unchanged: int
    new_steps: int
    traces: int  # this and the rest are the whole study's
    tasks: int
    steps: int
    calls: int
    problems: int
    notes: list[str]  # what the exports lack, and how to export again


@dataclass
class _File:
    path: Path
    name: str
    key: str
    stamp: str
    refusal: str | None = None


def import_exports(study: Study, paths: Sequence[Path]) -> ImportSummary:
    with study.locked():
        manifest = Manifest.of(study)
        given = {path: [_describe(study, file) for file in export_files([path])] for path in paths}
        delivered = [_describe(study, path) for path in gathered(study)]
        files = {file.key: file for found in (*given.values(), delivered) for file in found}
        fresh = [file for file in files.values() if _is_fresh(file, manifest)]
        steps_before, committed = study.tables.count(STEPS), range(manifest.last_part + 1)
        keep_parts(study.tables, committed)
        try:
            _read_files(study, manifest, fresh)
            for path, found in given.items():
                _check_usable(study, manifest, path, found)
        except BaseException:
            keep_parts(study.tables, committed)
            raise
        if fresh:
            manifest.joined = None
            manifest.save(study)
        for file in delivered:
            if not file.refusal:
                file.path.unlink()
        if manifest.files:
            rebuild_steps(study, manifest)
        totals = study.tables.scan(STEPS).select(
            traces=(pl.col("position") == 0).sum(),
            tasks=pl.col("task_id").hash().filter(pl.col("position") == 0).n_unique(),
            steps=pl.len(),
            calls=(pl.col("kind") == "llm").sum(),
        )
        counts = totals.collect().row(0, named=True)
        problems = len(study.tables.read(PROBLEMS, f"{PART}*"))
        new_steps = counts["steps"] - steps_before
        return ImportSummary(
            len(fresh), len(files) - len(fresh), new_steps, **counts, problems=problems, notes=manifest.notes
        )


def _describe(study: Study, path: Path) -> _File:
    if path == STDIN:
        return _File(path, "stdin", "stdin", "")
    whole = path.resolve()
    if whole.is_relative_to(study.root):
        name = whole.relative_to(study.root).as_posix()
        return _File(path, name, digest(name), file_stamp([path]))
    name = str(path).encode(errors="replace").decode()
    return _File(path, name, digest(bytes(whole)), file_stamp([path]) if path.is_file() else "")


def _is_fresh(file: _File, manifest: Manifest) -> bool:
    known = manifest.files.get(file.key)
    return not (known and file.stamp and known.stamp == file.stamp)


def _read_files(study: Study, manifest: Manifest, files: list[_File]) -> None:
    outcomes: dict[int, Outcome] = defaultdict(Outcome)
    first_read = manifest.last_read + 1
    size = sum(file.path.stat().st_size for file in files if file.stamp)
    with progress("Reading exports", size or None) as advance:
        items = (item for file in files for item in _items(file, manifest, first_read, advance))
        for results in run_batches(_batches(study, manifest, items), size):
            for number, result in results.items():
                outcomes[number].spans += result.spans
                outcomes[number].unlisted += result.unlisted
                outcomes[number].add(result.problems)
    refusals = {file.key: file.refusal for file in files}
    for file in files:
        manifest.files[file.key] = KnownFile(file.stamp, 0, [(file.name, None, file.refusal)] if file.refusal else [])
    for number in range(first_read, manifest.last_read + 1):
        read, outcome = manifest.reads[number], outcomes[number]
        if not refusals[read.file]:
            manifest.files[read.file].spans += outcome.spans
            manifest.files[read.file].problems += _problems(read.source, outcome)
        if refusals[read.file] or not outcome.spans:
            del manifest.reads[number]
    if files:
        join_split_calls(study.tables, manifest, first_read)


def _items(
    file: _File, manifest: Manifest, first_read: int, advance: Callable[[int], None]
) -> Iterator[tuple[int, Item]]:
    budget, shown = Budget(), 0
    try:
        for source, stream in contents(file.path, file.name, budget):
            manifest.last_read += 1
            manifest.reads[manifest.last_read] = Read(source, file.key, first_read)
            for item in items_of(stream, source, budget, file.path if file.stamp and not budget.expanded else None):
                yield manifest.last_read, item
                if budget.stored > shown:
                    advance(budget.stored - shown)
                    shown = budget.stored
    except Refused as error:
        file.refusal = str(error)
    except DAMAGE:
        file.refusal = "the archive is damaged or cut off. Download it again."
    except (PermissionError, FileNotFoundError) as error:
        file.refusal, file.stamp = f"it cannot be read ({error.strerror}).", ""


def _batches(study: Study, manifest: Manifest, items: Iterator[tuple[int, Item]]) -> Iterator[Batch]:
    """An agent's log stays in one batch, because each call's prompt is all that came before it."""
    batch, whole = None, dict[int, bool]()
    for read, item in items:
        if batch and batch.size >= BATCH_BYTES:
            if read in batch.items and read not in whole:
                whole[read] = is_agent_log(records_of(batch.items[read]))
            if not whole.get(read) or batch.size >= MAX_LOG_BYTES:
                yield batch
                batch = None
        if batch is None:
            manifest.last_part += 1
            batch = Batch(study.tables, manifest.last_part)
        batch.items.setdefault(read, []).append(item)
        batch.size += len(item[1])
    if batch:
        yield batch


def _problems(source: str, outcome: Outcome) -> list[tuple[str, int | None, str]]:
    if not outcome.spans:
        line, cause = outcome.problems[0] if outcome.problems else (None, "it has no records")
        return [(source, line, f"nothing in the file is usable: {Skipped(cause).cause}.")]
    more = [(None, f"{outcome.unlisted:,} more problems are not listed")] if outcome.unlisted else []
    return [(source, line, f"{text_without_secrets(message)}.") for line, message in outcome.problems + more]


def _check_usable(study: Study, manifest: Manifest, path: Path, files: list[_File]) -> None:
    """A file or folder that was asked for must give something. A folder that the study watches may be empty."""
    known = [manifest.files[file.key] for file in files]
    if any(file.spans for file in known):
        return
    sources = (source for source in study.settings.sources if isinstance(source, str))
    watched = {located(study.root, source).resolve() for source in (study.exports.name, *sources)}
    if path.is_dir() and path.resolve() in watched and (manifest.reads or not files):
        return
    problem = next((problem for file in known for problem in file.problems), None)
    if problem is None:
        raise InputError(f"{path} holds no files. {_WHAT_IS_READ}")
    error = InputError.at(problem[0], problem[1], f"{problem[2]} {_WHAT_IS_READ}")
    raise InputError(f"No file in {path} is usable. {error}") if len(files) > 1 else error
