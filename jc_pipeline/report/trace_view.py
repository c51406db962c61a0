"""One trace, step by step, with its choices read from the replies."""

import difflib
from collections import Counter
from itertools import groupby
from typing import Any

import msgspec
import polars as pl

from jc_pipeline.choices.review.reviewed import choices_by_site
from jc_pipeline.choices.sites.recovered_tools import recovered_reply, with_recovered_tools
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.replies.reading import options_of_call, read_call
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.traces.payloads import StepPayload, trace_payloads

_LONGEST_LOOP = 8


class Made(msgspec.Struct):
    choice_id: str
    answer: str
    on_menu: bool
    approved: bool | None


class Step(msgspec.Struct):
    step_id: str
    parent_id: str | None
    position: int
    kind: str
    name: str | None
    site: str | None
    model: str | None
    start_ms: float | None  # since the trace began
    duration_ms: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    cost_from: str | None
    error: str | None
    replay_note: str | None
    depth: int = 0
    visit: int | None = None  # 2 for the second call at its site
    repeats: int | None = None  # the position of an earlier run of this tool with the same input
    choices: list[Made] = []
    savable: bool = False
    payload: StepPayload = msgspec.field(default_factory=lambda: StepPayload(None, None))

    @property
    def title(self) -> str:
        return self.site or self.name or self.kind

    @property
    def minor(self) -> bool:
        return self.kind == "other" and not self.error


class Loop(msgspec.Struct):
    sites: list[str]
    times: int


class TraceView(msgspec.Struct):
    trace_id: str
    task_id: str
    duration_ms: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    partial: bool  # some calls have no counts, so the totals are too low
    loops: list[Loop]
    steps: list[Step]


def trace_list(study: Study) -> pl.DataFrame:
    """In the order of the steps table."""
    is_call = pl.col("kind") == "llm"
    with_choice = is_call & pl.col("site").is_in(pl.Series(list(choices_by_site(study)), dtype=pl.String).implode())
    return (
        study.tables.scan(STEPS)
        .group_by("trace_id", maintain_order=True)
        .agg(
            pl.col("task_id").first(),
            pl.col("started_at").min(),
            steps=pl.len(),
            model_calls=is_call.sum(),
            calls_at_choices=with_choice.sum(),
            errors=pl.col("error").count(),
        )
        .collect()
    )


def find_trace(study: Study, traces: pl.DataFrame, wanted: str | None) -> str:
    """By its id, its task's id or the start of its id. With none given, the first that has a choice."""
    if traces.is_empty():
        raise InputError(f"{study.root} has no traces yet. Add some with `jcp import PATH`.")
    if wanted is None:
        return str(traces.sort(pl.col("calls_at_choices") == 0, pl.col("model_calls") == 0, maintain_order=True)[0, 0])
    for found in (traces.filter(trace_id=wanted), traces.filter(task_id=wanted)):
        if len(found):
            return str(found[0, 0])
    begun = traces.filter(pl.col("trace_id").str.starts_with(wanted))["trace_id"]
    if len(begun) == 1:
        return str(begun[0])
    if len(begun):
        raise InputError(
            f"{len(begun):,} traces start with {wanted!r}, such as {begun[0]} and {begun[1]}. Give more of the id."
        )
    close = difflib.get_close_matches(wanted, traces["trace_id"].head(2000).to_list(), n=1, cutoff=0.8)
    advice = f"Did you mean {close[0]}?" if close else "`jcp show --list` lists them."
    raise InputError(f"{study.root} has no trace or task {wanted!r}. {advice}")


def view_trace(study: Study, trace_id: str) -> TraceView:
    rows = study.tables.scan(STEPS).filter(trace_id=trace_id).sort("position").collect()
    rows = rows.with_columns(
        start_ms=(pl.col("started_at") - pl.col("started_at").min()).dt.total_microseconds() / 1000
    )
    steps = msgspec.convert(rows.to_dicts(), list[Step])
    payloads, sites = trace_payloads(study, trace_id), choices_by_site(study)
    recovered = _recovered(study, payloads)
    depths: dict[str | None, int] = {}
    visits: Counter[str] = Counter()
    first_runs: dict[str, int] = {}
    for step in steps:
        step.payload = payloads.get(step.step_id, step.payload)
        step.depth = depths[step.step_id] = depths.get(step.parent_id, -1) + 1
        if step.kind == "llm":
            visits[step.title] += 1
            step.visit = visits[step.title]
            _mark_choices(step, sites.get(step.title, []), recovered.get(step.step_id))
        elif step.kind == "tool" and step.payload.input is not None:
            first = first_runs.setdefault(digest(step.name, step.payload.input), step.position)
            step.repeats = first if first != step.position else None

    calls = rows.filter(kind="llm")

    def total(column: str) -> Any:
        return calls[column].sum() if calls[column].count() else None

    timed = rows.select((pl.col("start_ms") + pl.col("duration_ms")).max()).item()
    return TraceView(
        trace_id,
        rows["task_id"][0],
        timed if timed is not None else total("duration_ms"),
        total("input_tokens"),
        total("output_tokens"),
        total("cost_usd"),
        any(0 < calls[column].count() < len(calls) for column in ("input_tokens", "cost_usd")),
        loops_in([step.title for step in steps if step.kind == "llm"]),
        steps,
    )


def _mark_choices(step: Step, choices: list[Choice], recovered: str | None) -> None:
    request, reply = step.payload.request, step.payload.reply or recovered_reply(recovered)
    if request is None or reply is None:
        return
    call = read_call(choices, reply, options_of_call(choices, request))
    step.savable = call.savable
    step.choices = [
        Made(choice.id, reading.said, choice.id not in call.off_menu, choice.approved)
        for choice in choices
        if (reading := call.readings.get(choice.id))
    ]


def _recovered(study: Study, payloads: dict[str, StepPayload]) -> dict[str, str | None]:
    offers = [
        (step_id, "\n".join(tool.name for tool in payload.request.tools) or None, payload.reply is not None)
        for step_id, payload in payloads.items()
        if payload.request
    ]
    calls = pl.DataFrame(offers, {"step_id": str, "tools": str, "replied": bool}, orient="row")
    return dict(with_recovered_tools(study, calls, pl.col("replied")).select("step_id", "recovered").iter_rows())


def loops_in(sites: list[str]) -> list[Loop]:
    """A site that is called again and again, and a round of several sites that comes back."""
    runs = [(site, len(list(calls))) for site, calls in groupby(sites)]
    longest: dict[tuple[str, ...], int] = {}
    order = [site for site, _length in runs]
    start = 0
    while start < len(order):
        step = 1
        for size in range(2, _LONGEST_LOOP + 1):
            body, times = order[start : start + size], 1
            while len(body) == size and order[start + times * size : start + (times + 1) * size] == body:
                times += 1
            if times > 1:
                longest[tuple(body)], step = max(times, longest.get(tuple(body), 0)), times * size
                break
        start += step
    for site, length in runs:
        if length > 1:
            longest[site,] = max(length, longest.get((site,), 0))
    return [Loop(list(body), times) for body, times in longest.items()]
