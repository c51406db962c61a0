"""Builds the steps, scores and problems tables from all the spans that a study holds."""

from pathlib import PurePath

import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.study.folder import FORMAT_VERSION, Study
from jc_pipeline.study.schemas.traces import LINKS, PROBLEMS, SCORES, STEPS
from jc_pipeline.study.store import schema_of
from jc_pipeline.study.trial_folders import audit_times
from jc_pipeline.traces.joining.arranging import arranged, with_positions, with_tasks
from jc_pipeline.traces.joining.costs import with_costs
from jc_pipeline.traces.joining.gaps import gap_reports, with_gaps
from jc_pipeline.traces.joining.loading import identified_spans, without_forgotten
from jc_pipeline.traces.joining.merging import merge_records, pair_batches
from jc_pipeline.traces.joining.tree import reorder
from jc_pipeline.traces.joining.while_routing import with_routed_tasks_aside
from jc_pipeline.traces.manifest import Manifest
from jc_pipeline.traces.span_store import PART_ROWS, keep_parts

PART = "traces"
NOTED_PART = "traces_noted"  # the problems that an import's notes sum up
_CROWDED_SESSION = 50


def rebuild_steps(study: Study, manifest: Manifest) -> None:
    """Does nothing unless the spans, or the settings that bear on them, have changed."""
    store, settings = study.tables, study.settings
    inputs = digest(settings.price_in, settings.price_out, settings.task_is, FORMAT_VERSION)
    if manifest.joined == inputs and store.files(STEPS):
        return
    steps = without_forgotten(store, manifest, identified_spans(store, manifest))
    parts = steps.select("read", part=pl.col("at") // PART_ROWS).unique()
    steps, used = merge_records(steps)
    steps, scores = _set_aside(steps, "score")
    steps = _with_reads(steps, manifest, source=[read.source for read in manifest.reads.values()])
    steps, requests = _set_aside(steps, "request")
    steps, unpaired = _with_batches_paired(steps, requests, manifest)
    by_session = settings.task_is == "session"
    hints = _session_hints(steps) if by_session else []
    steps = with_tasks(steps, by_session)
    steps, order = arranged(steps)
    reorder(steps, order)
    steps = with_gaps(with_costs(with_positions(steps), settings.price_in, settings.price_out))
    by_source, notes = gap_reports(steps)
    steps, routing = with_routed_tasks_aside(steps, audit_times(study))
    notes += routing
    scores = _scores(scores, steps)
    if stray := scores["task_id"].null_count():
        notes.append(f"Scores for traces that the study does not have: {stray:,}. Import their traces too.")
    problems = [problem for file in manifest.files.values() for problem in file.problems]
    problems += [(source, None, message) for source, message in unpaired[1:]]
    noted = [(source, None, message) for source, message in by_source + unpaired[:1]]

    store.write(LINKS, steps.lazy())
    store.write(STEPS, steps.lazy())
    store.write(SCORES, scores, PART)
    for part, rows in ((PART, problems), (NOTED_PART, noted)):
        store.write(PROBLEMS, pl.DataFrame(rows, schema_of(PROBLEMS), orient="row"), part)
    manifest.reads = {number: read for number, read in manifest.reads.items() if number in used}
    manifest.joined, manifest.notes = inputs, notes + [message for _source, message in unpaired[:1]] + hints
    manifest.save(study)
    keep_parts(store, set(parts.filter(pl.col("read").is_in(used))["part"]))


def _set_aside(spans: pl.DataFrame, kind: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    chosen = spans["kind"].eq_missing(kind)
    return (spans.filter(~chosen), spans.filter(chosen)) if chosen.any() else (spans, spans.clear())


def _with_reads(spans: pl.DataFrame, manifest: Manifest, **columns: list[str]) -> pl.DataFrame:
    """Adds columns that have a value for each read."""
    places = pl.Series(list(manifest.reads), dtype=pl.Int64).search_sorted(spans["read"])
    return spans.with_columns(
        pl.Series(name, values, pl.Categorical).gather(places) for name, values in columns.items()
    )


def _with_batches_paired(
    steps: pl.DataFrame, requests: pl.DataFrame, manifest: Manifest
) -> tuple[pl.DataFrame, list[tuple[str, str]]]:
    if requests.is_empty():
        return steps, []
    scopes = {
        "batch": [str(read.batch) for read in manifest.reads.values()],
        "folder": [str(PurePath(read.source).parent) for read in manifest.reads.values()],
    }
    steps, requests = pair_batches(_with_reads(steps, manifest, **scopes), _with_reads(requests, manifest, **scopes))
    advice = "Import each batch's input and output files together, one batch at a time or a folder for each."
    counts = sorted(requests.group_by("source").len().iter_rows())
    return steps, [(source, f"Batch requests with no result: {count:,}. {advice}") for source, count in counts]


def _session_hints(steps: pl.DataFrame) -> list[str]:
    """Some agents put a whole batch of unrelated runs into one session."""
    sessions = steps.lazy().filter(pl.col("session_id").is_not_null() & pl.col("task_id").is_null())
    sizes = sessions.group_by("session_id").agg(traces=pl.col("trace_id").n_unique()).collect()["traces"]
    most = max(sizes, default=0)
    if most < (2 if len(sizes) == 1 else _CROWDED_SESSION):
        return []
    return [
        f"{most:,} traces share one session, so they count as one task. "
        "If they are unrelated runs, set `task_is: trace` in study.yaml."
    ]


def _scores(scores: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """A score on a trace's root is a score of the trace."""
    scored = steps.select("trace_id", "task_id", "step_id", "span_id", "parent_id")
    scored = scored.filter(pl.col("trace_id").is_in(scores["trace_id"].implode()))
    tasks = scored.select("trace_id", "task_id").unique("trace_id")
    inner = scored.filter(pl.col("parent_id").is_not_null()).select("trace_id", "step_id", parent_id="span_id")
    return (
        scores.select("trace_id", "parent_id", "name", value="score", label="score_label")
        .join(tasks, on="trace_id", how="left", maintain_order="left")
        .join(inner, on=["trace_id", "parent_id"], how="left", maintain_order="left")
    )
