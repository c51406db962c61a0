"""Builds the steps, scores and problems tables from all the spans that a study holds."""

from pathlib import PurePath

import polars as pl

from jc_pipeline.study.digest import digest
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import LINKS, PROBLEMS, SCORES, SPANS, STEPS
from jc_pipeline.study.store import schema_of
from jc_pipeline.traces.joining.costs import with_costs
from jc_pipeline.traces.joining.gaps import gap_reports, with_gaps
from jc_pipeline.traces.joining.merging import fill_traces, merge_records, number_repeats, pair_batches
from jc_pipeline.traces.joining.tree import depths, nearest, parent_rows
from jc_pipeline.traces.joining.wrappers import USAGE, count_once
from jc_pipeline.traces.manifest import Manifest
from jc_pipeline.traces.span_store import PART_ROWS, erase, keep_parts

PART = "traces"
_NARROW = (
    *("read", "format", "span_id", "trace_id", "parent_id", "kind", "name", "start", "end", "duration_ms", "task_id"),
    *("session_id", "declared_site", "agent", "model", *USAGE, "cost_usd", "error", "repeats", "batch_key", "score"),
    *("score_label", "prompt_fault", "reply_fault", "truth", "turns", "input_at", "output_at", "at"),
)
_kind = pl.col("kind")


def rebuild_steps(study: Study, manifest: Manifest) -> None:
    """Does nothing unless the spans or the prices have changed."""
    settings = study.settings
    inputs = digest(settings.price_in, settings.price_out)
    if manifest.joined == inputs and study.tables.files(STEPS):
        return
    spans = _without_forgotten(study, manifest, identified_spans(study, manifest))
    rows_by_part = spans.select("read", part=pl.col("at") // PART_ROWS).unique()
    spans, used = merge_records(spans)
    scores, requests = spans.filter(_kind == "score"), spans.filter(_kind == "request")
    steps = _with_tasks(spans.filter(~_kind.is_in(["score", "request"]) | _kind.is_null()))
    del spans
    steps, requests = _with_sources(steps, requests, manifest)
    steps = with_gaps(with_costs(_arranged(steps), settings.price_in, settings.price_out))
    by_source, manifest.notes = gap_reports(steps)
    for source, count in requests.group_by("source").len().sort("source").iter_rows():
        by_source.append((source, f"{count:,} batch requests match no result. Import each batch's two files together."))
    problems = [problem for file in manifest.files.values() for problem in file.problems]
    problems += [(source, None, message) for source, message in by_source]

    study.tables.write(LINKS, steps)
    study.tables.write(STEPS, steps)
    study.tables.write(SCORES, _scores(scores, steps), PART)
    study.tables.write(PROBLEMS, pl.DataFrame(problems, schema_of(PROBLEMS), orient="row"), PART)
    manifest.reads = {number: read for number, read in manifest.reads.items() if number in used}
    manifest.joined = inputs
    manifest.save(study)
    keep_parts(study.tables, set(rows_by_part.filter(pl.col("read").is_in(used))["part"]))


def identified_spans(study: Study, manifest: Manifest) -> pl.DataFrame:
    """Every record that counts, without its payloads, and with its final trace id."""
    spans = (
        study.tables.scan(SPANS)
        .select(
            *_NARROW,
            has_tools=pl.when(pl.col("tools").is_not_null()).then(True),
            calls_tools=pl.when(pl.col("reply_tools").is_not_null()).then(True),
        )
        .filter(pl.col("read").is_in(list(manifest.reads)))
        .with_columns(cost_usd=pl.when(pl.col("cost_usd") > 0).then("cost_usd"))
        .collect()
    )
    return fill_traces(number_repeats(spans))


def _without_forgotten(study: Study, manifest: Manifest, spans: pl.DataFrame) -> pl.DataFrame:
    if not manifest.forgotten:
        return spans
    digests = set(manifest.forgotten)
    is_forgotten = pl.col("trace_id").is_in([trace for trace in spans["trace_id"].unique() if digest(trace) in digests])
    erase(study.tables, spans.filter(is_forgotten)["at"])
    return spans.filter(~is_forgotten)


def _with_tasks(spans: pl.DataFrame) -> pl.DataFrame:
    """A trace's own record names its conversation, and is a step only if nothing else of the trace was exported."""
    named = (pl.col(name).first(ignore_nulls=True).over("trace_id") for name in ("task_id", "session_id"))
    spans = spans.with_columns(task_id=pl.coalesce(*named, "trace_id"), trace=pl.col("order").min().over("trace_id"))
    if (spans["kind"] == "trace").any():
        spans = spans.filter(_kind.ne_missing("trace") | (pl.len().over("trace") == 1))
    is_step = _kind.is_in(["llm", "tool", "wrapper"])
    return spans.with_columns(kind=pl.when(is_step).then(_kind).otherwise(pl.lit("other")))


def _with_sources(steps: pl.DataFrame, requests: pl.DataFrame, manifest: Manifest) -> tuple[pl.DataFrame, pl.DataFrame]:
    def sourced(frame: pl.DataFrame, **columns: list[str]) -> pl.DataFrame:
        read = pl.col("read")
        return frame.with_columns(
            read.replace_strict(list(manifest.reads), values, return_dtype=pl.String).alias(name)
            for name, values in columns.items()
        )

    reads = manifest.reads.values()
    sources = [read.source for read in reads]
    steps, requests = sourced(steps, source=sources), sourced(requests, source=sources)
    if requests.is_empty():
        return steps, requests
    scopes = {"batch": [str(read.batch) for read in reads], "folder": [str(PurePath(name).parent) for name in sources]}
    return pair_batches(sourced(steps, **scopes), sourced(requests, **scopes))


def _arranged(steps: pl.DataFrame) -> pl.DataFrame:
    """Steps with their final ids and kinds, in order."""
    parents = parent_rows(steps, ["trace"])
    steps = count_once(steps.with_columns(parent=parents))
    # A span id need only be unique in its trace. The first to use one keeps it as it is.
    step_id = pl.col("span_id")
    if steps["span_id"].hash().n_unique() < len(steps):
        step_id = pl.when(step_id.is_first_distinct()).then(step_id).otherwise(pl.col("trace_id") + ":" + step_id)
    is_tree = ~pl.col("format").is_in(["call-log", "conversation"])
    lasted = (pl.col("end") - pl.col("start")) / 1000
    duration = pl.coalesce("duration_ms", lasted)
    steps = steps.with_columns(
        pl.when(_kind == "llm").then(pl.col(*USAGE, "cost_usd")),
        step_id=step_id,
        parent_id=pl.coalesce(step_id.gather("parent"), "parent_id"),
        agent=nearest(steps["agent"], parents),
        site=pl.when(_kind == "llm").then("declared_site"),
        started_at=pl.col("start").cast(pl.Datetime("us")),
        duration_ms=pl.when(duration >= 0).then(duration),
        depth=pl.when(is_tree).then(depths(parents)).otherwise(0),
    )
    when = pl.col("start")
    if 0 < steps["start"].null_count() < len(steps):
        when = pl.lit(nearest(steps["start"], parents)).forward_fill().over("trace")
    steps = steps.with_columns(when=when).sort("trace", "when", "depth", "order")
    row = pl.int_range(pl.len())
    return steps.with_columns(position=row - pl.when(pl.col("trace").diff().ne_missing(0)).then(row).forward_fill())


def _scores(scores: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """A score on a trace's root is a score of the trace."""
    scored = steps.filter(pl.col("trace_id").is_in(scores["trace_id"].implode()))
    tasks = scored.select("trace_id", "task_id").unique("trace_id")
    inner = scored.filter(pl.col("parent_id").is_not_null()).select("trace_id", "step_id", parent_id="span_id")
    return (
        scores.select("trace_id", "parent_id", "name", value="score", label="score_label")
        .join(tasks, on="trace_id", how="left", maintain_order="left")
        .join(inner, on=["trace_id", "parent_id"], how="left", maintain_order="left")
    )
