"""What the steps of a study sent and got back."""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import polars as pl
from msgspec.structs import replace

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.dialects.replies import read_reply
from jc_pipeline.core.dialects.requests import Prompt
from jc_pipeline.core.dialects.values import decode, unpacked
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import LINKS
from jc_pipeline.study.store import Store
from jc_pipeline.traces.span import NO_PAYLOAD
from jc_pipeline.traces.span_store import columns_at, payloads_at

_ADDRESSES = ("input_at", "output_at", "wrapper_at")
_LINK = ("step_id", "kind", "turns", "truth", "at", *_ADDRESSES)
_KEY = pl.col("step_id").hash()
_is_call = pl.col("kind") == "llm"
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
    body: dict[str, Any] = {}  # the request as it was logged, which may hold keys and headers


class StepPayload(msgspec.Struct, gc=False):
    input: Any
    output: Any
    request: ChatRequest | None = None  # for a model call
    reply: Message | None = None
    body: dict[str, Any] = {}


def logged_calls(study: Study, step_ids: Collection[str] | None = None) -> Iterator[LoggedCall]:
    """Model calls, all or some, in the order in which they are stored. Memory stays flat."""
    if step_ids is None:
        links = study.tables.scan(LINKS).filter(_is_call).select(_LINK).collect()
    else:
        wanted = pl.Series("step_id", list(step_ids), pl.String).unique().to_frame().with_columns(key=_KEY)
        links = _call_links(study.tables, study.tables.stamp(LINKS))
        links = links.filter(pl.col("key").is_in(wanted["key"].implode())).join(wanted, on="key", maintain_order="left")
    for step_id, truth, payload in _payloads(study.tables, links):
        yield LoggedCall(
            step_id, payload.request or ChatRequest(), payload.reply, truth and decode(truth), payload.body
        )


@lru_cache(maxsize=1)
def _call_links(store: Store, _stamp: str) -> pl.DataFrame:
    """Kept, because detection asks for many small samples, and therefore with a hash in place of each id."""
    links = store.scan(LINKS).filter(_is_call).select(_LINK).with_columns(key=_KEY).drop("step_id")
    return links.cast({"kind": pl.Categorical}).collect(engine="streaming")


def trace_payloads(study: Study, trace_id: str) -> dict[str, StepPayload]:
    """By step id, tools and other spans included."""
    links = study.tables.scan(LINKS).filter(pl.col("trace_id") == trace_id).collect()
    return {
        step_id: StepPayload(unpacked(payload.input), unpacked(payload.output), payload.request, payload.reply)
        for step_id, _truth, payload in _payloads(study.tables, links)
    }


def call_features(study: Study, *columns: str, compact: Collection[str] = ()) -> pl.DataFrame:
    """`step_id` and these columns, for every model call, in the order of the steps. No payload is parsed.

    They are declared_site, agent, prompt_complete and truth from the links table, and from the spans table
    prompt_head, prompt_tail, has_system, tools, schema_key, reply_text, reply_head (its start) and reply_tools.
    Those named in `compact` come as categories.
    """

    def read(names: Iterable[str]) -> list[pl.Expr]:
        wanted = {name: _DERIVED.get(name, pl.col(name)) for name in names if name in columns}
        return [column.cast(pl.Categorical) if name in compact else column for name, column in wanted.items()]

    links = study.tables.scan(LINKS).filter(_is_call)
    links = links.with_columns(tail_at=pl.when(pl.col("turns").is_null()).then("input_at").otherwise("at"))

    def features_at(address: str, names: Iterable[str]) -> pl.DataFrame:
        if not read(names):
            return pl.DataFrame()
        return columns_at(study.tables, links.select(address).collect(engine="streaming").to_series(), read(names))

    calls = links.select("step_id", *read(LINKS.columns)).collect(engine="streaming")
    for address, names in _FEATURES.items():
        calls = calls.hstack(features_at(address, names).get_columns())
    lent = [column for column in features_at("wrapper_at", ("tools", "schema_key")) if column.count()]
    return calls.with_columns(pl.coalesce(column.name, column) for column in lent).select("step_id", *columns)


def _payloads(store: Store, links: pl.DataFrame) -> Iterator[tuple[str, str | None, StepPayload]]:
    for chunk in links.select(_LINK).sort("at").iter_slices(_ROWS_AT_ONCE):
        stored = payloads_at(store, {address for name in _ADDRESSES for address in chunk[name] if address is not None})
        held: tuple[int, list[Any]] = (-1, [])
        so_far: _SoFar | None = None
        for step_id, kind, turns, truth, _at, input_at, output_at, wrapper_at in chunk.iter_rows():
            if input_at != held[0]:  # the calls of a conversation share one
                held, so_far = (input_at, decode(stored.get(input_at, NO_PAYLOAD))), None
            given, options, returned = held[1]
            if output_at != input_at:
                returned = decode(stored.get(output_at, NO_PAYLOAD))[2]
            payload = StepPayload(given[:turns] if turns else given, returned)
            if kind == "llm":
                if not (so_far := turns and so_far and _continued(so_far, given, turns)):
                    prompt = Prompt(payload.input, options)
                    so_far = _SoFar(turns or 0, _request(prompt, stored.get(wrapper_at)), prompt.settings)
                payload.request, payload.body = replace(so_far.request), so_far.body
                payload.reply = read_reply(returned)
            yield step_id, truth, payload


class _SoFar(NamedTuple):
    turns: int
    request: ChatRequest
    body: dict[str, Any]


def _continued(so_far: _SoFar, given: list[Any], turns: int) -> _SoFar | None:
    """A conversation's next call, of which only the new turns are read."""
    before = so_far.request
    if not (0 < so_far.turns < turns and before.messages) or before.messages[-1].role == "assistant":
        return None
    added = Prompt(given[so_far.turns : turns]).request()
    request = replace(before, messages=before.messages + added.messages, lost=before.lost or added.lost)
    return None if added.tools else _SoFar(turns, request, so_far.body)


def _request(prompt: Prompt, wrapper_payload: bytes | None) -> ChatRequest:
    request = prompt.request()
    if wrapper_payload is not None:
        wrapper = Prompt(*decode(wrapper_payload)[:2]).request()
        request.tools = request.tools or wrapper.tools
        if request.response_schema is None:
            request.response_schema = wrapper.response_schema
    return request
