"""Spans of Braintrust, W&B Weave, Datadog's LLM Observability and the OpenAI Agents SDK."""

import re
from collections.abc import Callable
from typing import Any

from jc_pipeline.core.dialects.requests import settings_in
from jc_pipeline.core.dialects.usage import checked, read_usage
from jc_pipeline.core.dialects.values import Record, Unreadable, as_text, first, label, listed, mapping, number
from jc_pipeline.traces.sketching import set_usage, sketch_call
from jc_pipeline.traces.span import Harvest, Span
from jc_pipeline.traces.vocabularies import confirm_call

# Weave's older integrations do not say that a call is a model's.
_CLIENT_METHOD = re.compile(
    r"(?:completions|responses|messages)\.(?:create|parse|stream)$|litellm\.a?completion$|generate_content\w*$"
    r"|\.chat(?:\.(?:complete|stream)\w*)?$|\.converse\w*$|^langchain\.(?:llm|chat_model)\.",
    re.IGNORECASE,
)


def reader_for(names: set[str]) -> Callable[[Record, Harvest], None] | None:
    if {"spanid", "rootspanid"} <= names:
        return read_braintrust
    if {"opname", "traceid", "startedat"} <= names:
        return read_weave
    if {"spanid", "startns"} <= names and names & {"meta", "spankind"}:
        return read_datadog
    if {"id", "spandata"} <= names:
        return read_agents_span
    return read_agents_trace if {"id", "object", "workflowname"} <= names else None


def _span(container: str, span_id: Any, trace_id: Any, parent_id: Any, kind: Any, name: Any) -> Span:
    if (own_id := label(span_id)) is None:
        raise Unreadable("the span has no id")
    span = Span(container, own_id, label(trace_id), label(parent_id), name=label(name))
    span.kind = kind if kind in ("llm", "tool") else "other"
    span.agent = span.name if kind == "agent" else None
    return span


def _add(span: Span, given: Any, returned: Any, settings: Record, harvest: Harvest) -> None:
    if span.kind == "llm":
        span.model = span.model or label(settings.get("model"))
        sketch_call(span, given, returned, settings_in(settings))
        confirm_call(span)
    else:
        span.keep(given, returned)
    harvest.spans.append(span)


def read_braintrust(row: Record, harvest: Harvest) -> None:
    about, metrics, metadata = (mapping(row.get(key)) for key in ("span_attributes", "metrics", "metadata"))
    parent = next(iter(listed(row.get("span_parents"))), None)
    span = _span("braintrust", row["span_id"], row["root_span_id"], parent, about.get("type"), about.get("name"))
    span.start, span.end = harvest.time(metrics.get("start") or row.get("created")), harvest.time(metrics.get("end"))
    span.error, span.cost_usd = label(row.get("error") or None), number(metrics.get("estimated_cost"))
    span.take_labels(metadata)
    set_usage(span, read_usage(metrics))
    _add(span, row.get("input"), row.get("output"), metadata, harvest)
    for name, value in mapping(row.get("scores")).items():
        harvest.add_score(span.trace_id, None if about.get("type") == "score" else span.span_id, name, value)


def read_weave(call: Record, harvest: Harvest) -> None:
    """A call's summary adds up the usage of all the calls inside it."""
    name = as_text(call["op_name"]).rpartition("/op/")[2].partition(":")[0]
    attributes = mapping(call.get("attributes"))
    kind = mapping(attributes.get("weave")).get("kind") or ("llm" if _CLIENT_METHOD.search(name) else None)
    span = _span("weave", call.get("id"), call["trace_id"], call.get("parent_id"), kind, name)
    span.start, span.end = harvest.time(call["started_at"]), harvest.time(call.get("ended_at"))
    span.error, span.session_id = label(call.get("exception") or None), label(call.get("thread_id"))
    span.take_labels(attributes)
    given = {key: value for key, value in mapping(call.get("inputs")).items() if key != "self"}
    _add(span, given or None, call.get("output"), {}, harvest)
    if span.kind == "llm" and len(by_model := mapping(mapping(call.get("summary")).get("usage"))) == 1:
        [(model, usage)] = by_model.items()
        span.model = span.model or model
        set_usage(span, read_usage(mapping(usage)))


def read_datadog(event: Record, harvest: Harvest) -> None:
    """As its SDKs send a span, with most of it under `meta`, or as its export API gives one."""
    meta, metrics = mapping(event.get("meta")) or event, mapping(event.get("metrics"))
    kind = first(meta, ("span.kind", "kind", "span_kind")) or mapping(meta.get("span")).get("kind")
    parent = None if event.get("parent_id") == "undefined" else event.get("parent_id")
    span = _span("datadog", event["span_id"], event.get("trace_id"), parent, kind, event.get("name"))
    span.start, nanoseconds = harvest.time(event["start_ns"]), number(event.get("duration"))
    span.end = span.start + int(nanoseconds) // 1000 if span.start and nanoseconds is not None else None
    if event.get("status") == "error":
        span.error = label(mapping(meta.get("error")).get("message") or meta.get("error.message")) or "error"
    span.session_id, span.model = label(event.get("session_id")), label(meta.get("model_name"))
    span.take_labels(dict(as_text(tag).partition(":")[::2] for tag in listed(event.get("tags"))))
    counts = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_write_input_tokens")
    set_usage(span, checked(*map(metrics.get, counts)))
    span.cost_usd = number(metrics.get("total_cost"))
    given, returned = (first(mapping(meta.get(key)), ("messages", "value", "documents")) for key in ("input", "output"))
    if type(given) is list and span.kind == "llm":
        given = [turn for message in given for turn in _datadog_turns(mapping(message))]
    _add(span, given, returned, {**mapping(meta.get("metadata")), "tools": meta.get("tool_definitions")}, harvest)


def _datadog_turns(message: Record) -> list[Record]:
    results = [{**mapping(result), "type": "tool_result"} for result in listed(message.get("tool_results"))]
    turns = [{"role": "tool", "content": results}] if results else []
    return turns if results and not message.get("content") else [*turns, message]


def read_agents_trace(trace: Record, harvest: Harvest) -> None:
    span = _span("openai-agents", trace["id"], trace["id"], None, None, trace["workflow_name"])
    span.kind, span.session_id = "trace", label(trace.get("group_id"))
    span.take_labels(mapping(trace.get("metadata")))
    harvest.spans.append(span)


def read_agents_span(record: Record, harvest: Harvest) -> None:
    """A `response` span has only its id and usage, unless the exporter added its `input` and `response`."""
    data = mapping(record["span_data"])
    logged = as_text(data.get("type"))
    kind = {"generation": "llm", "response": "llm", "function": "tool"}.get(logged, logged)
    name = data.get("name") or logged
    span = _span("openai-agents", record["id"], record.get("trace_id"), record.get("parent_id"), kind, name)
    span.start, span.end = harvest.time(record.get("started_at")), harvest.time(record.get("ended_at"))
    span.error, span.model = label(mapping(record.get("error")).get("message")), label(data.get("model"))
    set_usage(span, read_usage(mapping(data.get("usage"))))
    settings = {**mapping(data.get("model_config")), "tools": data.get("tools")}
    _add(span, data.get("input"), first(data, ("output", "response")), settings, harvest)
