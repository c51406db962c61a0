"""What the steps of a study sent and got back."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

import msgspec
import polars as pl

from jc_pipeline.calls import ChatRequest, Message
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import LINKS
from jc_pipeline.study.store import Store
from jc_pipeline.traces.dialects.replies import read_reply
from jc_pipeline.traces.dialects.requests import Prompt
from jc_pipeline.traces.span import NO_PAYLOAD
from jc_pipeline.traces.span_store import columns_at, payloads_at
from jc_pipeline.traces.values import decode, unpacked

_ADDRESSES = ("input_at", "output_at", "wrapper_at")
_LINK = ("step_id", "kind", "turns", "truth", "at", *_ADDRESSES)
_ROWS_AT_ONCE = 512
_FEATURES = {
    "input_at": ("prompt_head", "has_system", "tools", "schema_key"),
    "output_at": ("reply_text", "reply_head", "reply_tools"),
    "tail_at": ("prompt_tail",),
}
_DERIVED = {"reply_head": pl.col("reply_text").str.head(80).alias("reply_head")}


class LoggedCall(msgspec.Struct, gc=False):
    step_id: str
    request: ChatRequest  # with no messages if no prompt was logged
    reply: Message | None
    truth: Any = None


class StepPayload(msgspec.Struct, gc=False):
    input: Any
    output: Any
    request: ChatRequest | None = None  # for a model call
    reply: Message | None = None


def logged_calls(study: Study, step_ids: Collection[str] | None = None) -> Iterator[LoggedCall]:
    """Model calls, all or some, in the order in which they are stored. Memory stays flat."""
    links = _call_links(study.tables, study.tables.stamp(LINKS))
    if step_ids is not None:
        wanted = pl.Series(list(step_ids), dtype=pl.String)
        links = links.filter(pl.col("key").is_in(wanted.hash().implode()))
        links = links.filter(pl.col("step_id").is_in(wanted.implode()))
    for step_id, truth, payload in _payloads(study.tables, links):
        yield LoggedCall(step_id, payload.request or ChatRequest(), payload.reply, truth and decode(truth))


@lru_cache(maxsize=1)
def _call_links(store: Store, _stamp: str) -> pl.DataFrame:
    """Kept, because detection asks for many small samples."""
    return store.scan(LINKS).filter(pl.col("kind") == "llm").select(*_LINK, key=pl.col("step_id").hash()).collect()


def trace_payloads(study: Study, trace_id: str) -> dict[str, StepPayload]:
    """By step id, tools and other spans included."""
    links = study.tables.scan(LINKS).filter(pl.col("trace_id") == trace_id).collect()
    return {
        step_id: StepPayload(unpacked(payload.input), unpacked(payload.output), payload.request, payload.reply)
        for step_id, _truth, payload in _payloads(study.tables, links)
    }


def call_features(study: Study, *columns: str) -> pl.DataFrame:
    """`step_id` and these columns, for every model call, in the order of the steps. No payload is parsed.

    They are declared_site, agent, prompt_complete and truth from the links table, and from the spans table
    prompt_head, prompt_tail, has_system, tools, schema_key, reply_text, reply_head (its start) and reply_tools.
    """
    links = study.tables.scan(LINKS).filter(pl.col("kind") == "llm")
    links = links.with_columns(tail_at=pl.when(pl.col("turns").is_null()).then("input_at").otherwise("at"))
    linked = [name for name in columns if name in LINKS.columns]
    calls = links.select("step_id", *linked, *_FEATURES, "wrapper_at").collect()
    for address, names in _FEATURES.items():
        if wanted := [_DERIVED.get(name, pl.col(name)) for name in names if name in columns]:
            calls = calls.hstack(columns_at(study.tables, calls[address], wanted))
    if lent := [name for name in ("tools", "schema_key") if name in columns]:
        wrappers = columns_at(study.tables, calls["wrapper_at"], [pl.col(lent)])
        calls = calls.with_columns(pl.coalesce(name, wrappers[name]) for name in lent)
    return calls.select("step_id", *columns)


def _payloads(store: Store, links: pl.DataFrame) -> Iterator[tuple[str, str | None, StepPayload]]:
    for chunk in links.select(_LINK).sort("at").iter_slices(_ROWS_AT_ONCE):
        stored = payloads_at(store, {address for name in _ADDRESSES for address in chunk[name] if address is not None})
        held: tuple[int, list[Any]] = (-1, [])
        for step_id, kind, turns, truth, _at, input_at, output_at, wrapper_at in chunk.iter_rows():
            if input_at != held[0]:  # the calls of a conversation share one
                held = input_at, decode(stored.get(input_at, NO_PAYLOAD))
            given, options, returned = held[1]
            if output_at != input_at:
                returned = decode(stored.get(output_at, NO_PAYLOAD))[2]
            payload = StepPayload(given[:turns] if turns else given, returned)
            if kind == "llm":
                payload.request = _request(payload.input, options, stored.get(wrapper_at))
                payload.reply = read_reply(returned)
            yield step_id, truth, payload


def _request(given: Any, options: Any, wrapper_payload: bytes | None) -> ChatRequest:
    request = Prompt(given, options).request()
    if wrapper_payload is not None:
        wrapper = Prompt(*decode(wrapper_payload)[:2]).request()
        request.tools = request.tools or wrapper.tools
        if request.response_schema is None:
            request.response_schema = wrapper.response_schema
    return request
