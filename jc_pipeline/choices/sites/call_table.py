"""Every model call as a row of cheap features, and the way from those rows to whole calls."""

from collections.abc import Callable, Iterator
from functools import partial

import polars as pl

from jc_pipeline.choices.sites.recovered_tools import recovered_reply, with_recovered_tools
from jc_pipeline.choices.sites.sample import Call, before_decision
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import PLACEMENTS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.time_order import IN_TIME
from jc_pipeline.traces.payloads import call_features, logged_calls
from jc_pipeline.traces.workers import shared_out

SAMPLE = 100
TOOL_REPLY, JSON_REPLY, SHORT_REPLY, LONG_REPLY = range(4)
_SHORT_BYTES = 40
_FACTS = ("step_id", "trace_id", "task_id", "prompt_complete", "cost_usd", "recovered", "model", "opens_task")
_CALLS_IN_A_JOB, _CALLS_WORTH_WORKERS = 4000, 24_000


def call_table(study: Study) -> pl.DataFrame:
    """In the order of the steps table.

    Samples go by `rank`, which is random but fixed, so that they change little as data grows. `when` is the call's
    place in time or, failing that, in the log.
    """
    features = call_features(
        study,
        *("declared_site", "agent", "prompt_head", "has_system", "tools", "schema_key"),
        *("reply_head", "reply_tools", "prompt_complete"),
        compact=("declared_site", "agent", "tools", "schema_key", "reply_tools"),
    )
    text = pl.col("reply_head")
    shape = (
        pl.when(pl.col("reply_tools").is_not_null())
        .then(TOOL_REPLY)
        .when(text.str.starts_with("{") | text.str.starts_with("```json"))
        .then(JSON_REPLY)
        .when(text.str.len_bytes() <= _SHORT_BYTES)
        .then(SHORT_REPLY)
        .when(text.is_not_null())
        .then(LONG_REPLY)
    )
    features = with_recovered_tools(study, features, text.is_not_null())
    features = features.cast({"recovered": pl.Categorical})
    features = features.with_columns(reply_tools=pl.coalesce("reply_tools", "recovered"))
    features = features.with_columns(shape=shape.cast(pl.Int8)).drop("reply_head")
    lacking = pl.col("shape").is_null().cast(pl.UInt64) * 2 + pl.col("prompt_head").is_null().cast(pl.UInt64)
    features = features.with_columns(rank=lacking * 2**60 + pl.col("step_id").hash() // 16)
    columns = (
        "trace_id",
        "task_id",
        "parent_id",
        pl.col("name", "model").cast(pl.Categorical),
        "cost_usd",
        "started_at",
    )
    steps = study.tables.scan(STEPS).filter(pl.col("kind") == "llm").select(columns)
    calls = steps.collect(engine="streaming").hstack(features)
    return calls.with_columns(when=IN_TIME).with_columns(
        opens_task=pl.col("when") == pl.col("when").min().over("task_id")
    )


def drawn(calls: pl.DataFrame, size: int = SAMPLE, among: pl.Expr | bool = True) -> pl.DataFrame:
    """The same calls each time, those with both a prompt and a reply first."""
    ranks = calls.lazy().with_row_index().filter(among).select("index", "rank")
    return calls[ranks.bottom_k(size, by="rank").sort("rank").collect()["index"]]


class CallReader:
    """Reads each call once."""

    def __init__(self, study: Study, logged_late: bool = False) -> None:
        self.study = study
        self._logged_late = logged_late
        self._read: dict[str, Call] = {}

    def __call__(self, rows: pl.DataFrame) -> list[Call]:
        unread = rows.filter(~pl.col("step_id").is_in(list(self._read))) if self._read else rows
        self._read.update((call.step_id, call) for call in self.stream(unread))
        return [self._read[step_id] for step_id in rows["step_id"] if step_id in self._read]

    def stream(self, rows: pl.DataFrame) -> Iterator[Call]:
        if rows.is_empty():
            return
        facts = {row[0]: row for row in rows.select(_FACTS).iter_rows()}
        for logged in logged_calls(self.study, list(facts)):
            step_id, trace_id, task_id, complete, cost, recovered, model, opens_task = facts[logged.step_id]
            asked_for, logged.request.model = logged.request.model, model or logged.request.model
            request = before_decision(logged.request, logged.reply, self._logged_late)
            reply, cut = logged.reply or recovered_reply(recovered), request is not logged.request
            yield Call(step_id, trace_id, task_id, request, reply, bool(complete), cost, cut, asked_for, opens_task)

    def placed(self, rows: pl.DataFrame, key: str, place_of: Callable[[Call], int | None]) -> pl.Series:
        """`place_of` each call, which must pickle. What it gave is kept under `key`, so only new calls are read."""
        known = self.study.tables.read(PLACEMENTS, key)
        new = rows.select(_FACTS).join(known, on="step_id", how="anti", maintain_order="left")
        work = partial(_places, self.study, self._logged_late, place_of)
        alone = 0 if len(new) >= _CALLS_WORTH_WORKERS else len(new)
        found = shared_out(work, new.iter_slices(_CALLS_IN_A_JOB), alone)
        known = pl.concat([known, *(pl.DataFrame(some, known.schema, orient="row") for some in found)])
        placed = rows.select("step_id").join(known, on="step_id", how="left", maintain_order="left")
        self.study.tables.write(PLACEMENTS, placed, key)
        return placed["marker"]


def _places(
    study: Study, logged_late: bool, place_of: Callable[[Call], int | None], rows: pl.DataFrame
) -> list[tuple[str, int | None]]:
    return [(call.step_id, place_of(call)) for call in CallReader(study, logged_late).stream(rows)]
