"""What the steps of a study sent and got back."""

from collections.abc import Collection, Iterator
from typing import Any

import msgspec
import polars as pl

from jc_pipeline.calls import ChatRequest, Message
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import LINKS
from jc_pipeline.traces.dialects.replies import read_reply
from jc_pipeline.traces.dialects.requests import Prompt
from jc_pipeline.traces.span_store import by_part, fetch
from jc_pipeline.traces.values import decode, unpacked

_FEATURES = {
    "input_at": ("prompt_head", "has_system", "tools", "schema_key"),
    "output_at": ("reply_text", "reply_tools", "reply_calls"),
    "at": ("truth",),
    "tail_at": ("prompt_tail",),
}


class LoggedCall(msgspec.Struct, gc=False):
    step_id: str
    request: ChatRequest  # with no messages if no prompt was logged
    reply: Message | None
    truth: Any = None


class StepPayload(msgspec.Struct):
    input: Any
    output: Any
    request: ChatRequest | None = None  # for a model call
    reply: Message | None = None


def logged_calls(study: Study, step_ids: Collection[str] | None = None) -> Iterator[LoggedCall]:
    """Model calls, all or some, in the order in which they are stored. Memory stays flat."""
    links = study.tables.scan(LINKS).filter(pl.col("kind") == "llm")
    if step_ids is not None:
        links = links.filter(pl.col("step_id").is_in(pl.Series(list(step_ids), dtype=pl.String).implode()))
    for step_id, _kind, turns, given, options, output, truth, *wrapper in _stored(study, links):
        yield LoggedCall(step_id, _request(given, options, turns, *wrapper), read_reply(_value(output)), _value(truth))


def trace_payloads(study: Study, trace_id: str) -> dict[str, StepPayload]:
    """By step id, tools and other spans included."""
    payloads = {}
    links = study.tables.scan(LINKS).filter(pl.col("trace_id") == trace_id)
    for step_id, kind, turns, given, options, output, _truth, *wrapper in _stored(study, links):
        logged = unpacked(_value(given))
        payload = payloads[step_id] = StepPayload(logged[:turns] if turns else logged, unpacked(_value(output)))
        if kind == "llm":
            payload.request, payload.reply = _request(given, options, turns, *wrapper), read_reply(_value(output))
    return payloads


def call_features(study: Study, *columns: str) -> pl.DataFrame:
    """`step_id` and these columns, for every model call, in the order of the steps. No payload is parsed.

    They are declared_site, agent and prompt_complete from the links table, and from the spans table prompt_head,
    prompt_tail, has_system, tools, schema_key, reply_text, reply_tools, reply_calls and truth.
    """
    calls = study.tables.scan(LINKS).filter(pl.col("kind") == "llm").collect()
    calls = calls.with_columns(tail_at=pl.when(pl.col("turns").is_null()).then("input_at").otherwise("at"))
    for address, names in _FEATURES.items():
        if wanted := [name for name in names if name in columns]:
            calls = calls.hstack(fetch(study.tables, calls[address], wanted))
    if lent := [name for name in ("tools", "schema_key") if name in columns]:
        wrappers = fetch(study.tables, calls["wrapper_at"], lent)
        calls = calls.with_columns(pl.coalesce(name, wrappers[name]) for name in lent)
    return calls.select("step_id", *columns)


def _stored(study: Study, links: pl.LazyFrame) -> Iterator[tuple[Any, ...]]:
    store = study.tables
    wanted = links.select("step_id", "kind", "turns", "at", "input_at", "output_at", "wrapper_at").sort("at").collect()
    for _part, rows in by_part(wanted, "at"):
        wrappers = fetch(store, rows["wrapper_at"], ["input", "options"])
        yield from pl.concat(
            [
                rows.select("step_id", "kind", "turns"),
                fetch(store, rows["input_at"], ["input", "options"]),
                fetch(store, rows["output_at"], ["output"]),
                fetch(store, rows["at"], ["truth"]),
                wrappers.select(pl.all().name.prefix("wrapper_")),
            ],
            how="horizontal",
        ).iter_rows(buffer_size=64)


def _value(stored: str | None) -> Any:
    return None if stored is None else decode(stored)


def _request(
    given: str | None,
    options: str | None,
    turns: int | None,
    wrapper_given: str | None = None,
    wrapper_options: str | None = None,
) -> ChatRequest:
    logged = _value(given)
    request = Prompt(logged[:turns] if turns else logged, _value(options)).request()
    if wrapper_given is not None:
        wrapper = _request(wrapper_given, wrapper_options, None)
        request.tools = request.tools or wrapper.tools
        if request.response_schema is None:
            request.response_schema = wrapper.response_schema
    return request
