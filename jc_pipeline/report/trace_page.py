"""One trace as a self-contained page: a timeline, each step's payloads, and the choices to tick."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from jc_pipeline.choices.review.file import read_entries
from jc_pipeline.choices.review.reviewed import reviewed_choices
from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.calls import Message
from jc_pipeline.core.templates import turn_text
from jc_pipeline.report import trace_text
from jc_pipeline.report.html import command_line, render
from jc_pipeline.report.trace_view import Step, TraceView
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.table import Row

_MOST_OTHERS = 200
_LONGEST_TEXT = 20_000
_LONGEST_MINOR_TEXT = 2_000  # wrappers repeat what their children hold


def trace_page_file(study: Study) -> Path:
    return study.root / "trace.html"


def write_trace_page(study: Study, view: TraceView, path: Path, traces: pl.DataFrame) -> None:
    """`traces` is the study's `trace_list`."""
    write_atomically(path, trace_page(study, view, _others(study, view, path, traces), len(traces)))


def trace_page(study: Study, view: TraceView, others: Sequence[tuple[Row, str]] = (), traces: int = 1) -> str:
    """A page that is served has a list of traces beside it, and needs no `others`."""
    entries, made = read_entries(study), {made.choice_id for step in view.steps for made in step.choices}
    choices = sorted(reviewed_choices(study).values(), key=lambda choice: choice.id not in made)
    return render(
        "trace_page.html",
        view=view,
        text=trace_text,
        rows=_rows(view),
        choices=[(choice, entries[choice.id].evidence) for choice in choices],
        made=made,
        study_folder=study.root,
        approve=command_line(["approve", "--"], study.root),
        traces=traces,
        others=others,
    )


def _others(study: Study, view: TraceView, path: Path, traces: pl.DataFrame) -> list[tuple[Row, str]]:
    """The traces after this one, each with the command that puts it on this page. The page holds none of their text."""
    place = traces["trace_id"].index_of(view.trace_id) or 0
    following = pl.concat([traces.slice(place + 1), traces.head(place)]).head(_MOST_OTHERS)
    where = ["--html"] if path == trace_page_file(study) else ["--output", str(path.resolve())]
    return [(row, command_line(["show", *where, "--", row["trace_id"]], study.root)) for row in following.to_dicts()]


def _rows(view: TraceView) -> list[dict[str, Any]]:
    main = {step.step_id: depth for step, depth in trace_text.shown_steps(view, every=False)}
    earlier: dict[str, Step] = {}
    rows, elapsed = [], 0.0
    for step, depth in trace_text.shown_steps(view, every=True):
        # Steps with durations and no clock times are laid end to end.
        start = elapsed if step.start_ms is None else step.start_ms
        elapsed += (step.duration_ms or 0) * (step.kind == "llm")
        bar = None
        if view.duration_ms and step.duration_ms is not None:
            bar = (min(100 * start / view.duration_ms, 99.5), min(100 * step.duration_ms / view.duration_ms, 100))
        sections = _sections(step, earlier.get(step.title))
        rows.append(
            {"step": step, "depth": depth, "main_depth": main.get(step.step_id), "bar": bar, "sections": sections}
        )
        if step.payload.request:
            earlier[step.title] = step
    return rows


def _sections(step: Step, earlier: Step | None) -> list[tuple[str, str]]:
    """Headings and texts. A conversation shows only what is new since the last call at its site."""
    payload = step.payload
    sections: list[tuple[str, str]] = []
    if payload.request and payload.request.messages:
        messages = payload.request.messages
        before = earlier.payload.request.messages if earlier and earlier.payload.request else []
        same = _shared_start(before, messages[:-1])
        if earlier and same > 1:
            sections.append((f"The first {same} messages are as in step {earlier.position}", ""))
            messages = messages[same:]
        sections += [(message.role, turn_text(message)) for message in messages]
        if payload.request.tools:
            sections.append(("tools offered", ", ".join(tool.name for tool in payload.request.tools)))
    elif payload.input is not None:
        sections.append(("input", trace_text.as_text(payload.input, indent=2)))
    if payload.reply:
        sections.append(("reply", turn_text(payload.reply)))
    elif payload.output is not None:
        sections.append(("output", trace_text.as_text(payload.output, indent=2)))
    limit = _LONGEST_MINOR_TEXT if step.minor else _LONGEST_TEXT
    return [(heading, _shortened(text, limit)) for heading, text in sections]


def _shared_start(one: list[Message], other: list[Message]) -> int:
    pairs = list(zip(one, other, strict=False))
    return next((index for index, (a, b) in enumerate(pairs) if a != b), len(pairs))


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    cut = f"[{len(text) - limit:,} characters are left out here; the trace's JSON has them]"
    return f"{text[: limit // 2]}\n{cut}\n{text[-limit // 2 :]}"
