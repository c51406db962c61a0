"""Langfuse traces, observations and scores, from its UI, API, SDKs and table or storage exports."""

from typing import Any

from jc_pipeline.core.dialects.requests import settings_in
from jc_pipeline.core.dialects.usage import read_buckets, read_usage
from jc_pipeline.core.dialects.values import (
    Record,
    Unreadable,
    first,
    label,
    listed,
    mapping,
    number,
    plain_keys,
    unpacked,
)
from jc_pipeline.traces.sketching import set_usage, sketch_call
from jc_pipeline.traces.span import Harvest, Span
from jc_pipeline.traces.vocabularies import confirm_call, declared_kind, request_options, total_cost

FORMAT = "langfuse"
TYPES = frozenset(
    ["SPAN", "EVENT", "GENERATION", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"]
)


def read_trace(record: Record, harvest: Harvest) -> None:
    """A download of one trace, a trace from the API, or a row of the traces table."""
    trace = plain_keys(mapping(record.get("trace")) or record)
    observations = listed(record.get("observations")) or listed(trace.get("observations"))
    trace_id = label(trace.get("id"))
    if trace_id:
        span = Span(FORMAT, trace_id, trace_id, kind="trace", name=label(trace.get("name")))
        span.start, span.session_id = harvest.time(trace.get("timestamp")), label(trace.get("sessionid"))
        span.user_id = label(trace.get("userid"))
        span.take_labels(mapping(trace.get("metadata")))
        span.keep(trace.get("input") or None, trace.get("output") or None)
        harvest.spans.append(span)
    for observation in observations:
        if type(observation) is dict:  # a list of traces gives only the ids
            read_observation(observation, harvest, trace_id)
    for score in listed(record.get("scores")) or listed(trace.get("scores")):
        if type(score) is dict:
            read_score(score, harvest, trace_id)
    _read_score_columns(record, trace_id, None, harvest)


def read_observation(record: Record, harvest: Harvest, trace_id: str | None = None) -> None:
    fields = plain_keys(record)
    get = fields.get
    span_id, kind = label(get("id")), (label(get("type")) or "").upper()
    if span_id is None:
        raise Unreadable("the Langfuse observation has no id")
    span = Span(FORMAT, span_id, label(get("traceid")) or trace_id, label(get("parentobservationid")))
    span.name, span.session_id, span.user_id = label(get("name")), label(get("sessionid")), label(get("userid"))
    span.start, span.end = harvest.time(get("starttime")), harvest.time(get("endtime"))
    if get("level") in ("ERROR", "error"):
        span.error = label(get("statusmessage")) or "error"
    metadata = mapping(get("metadata"))
    attributes = mapping(metadata.get("attributes"))
    span.take_labels(metadata)
    span.take_labels(attributes)
    if kind == "GENERATION":
        span.kind = "llm"
        _read_generation(span, fields, attributes)
        confirm_call(span)
    else:
        is_tool = kind == "TOOL" or (kind == "SPAN" and _ran_a_tool(attributes, metadata, get("output")))
        span.kind = "tool" if is_tool else "other"
        span.agent = span.agent or (span.name if kind == "AGENT" else None)
        span.keep(get("input"), get("output"))
    harvest.spans.append(span)
    if trace_id is None:
        _read_score_columns(record, span.trace_id, span_id, harvest)


def _read_generation(span: Span, fields: Record, attributes: Record) -> None:
    get = fields.get
    span.model = label(get("model") or get("providedmodelname"))
    set_usage(span, read_buckets(mapping(get("usagedetails"))))
    if span.input_tokens is None:
        set_usage(span, read_usage(mapping(get("usage"))))
        sent, received = (
            first(fields, ("prompttokens", "inputusage")),
            first(fields, ("completiontokens", "outputusage")),
        )
        set_usage(span, read_usage({"input": sent, "output": received}))
    # For a model that it has no price for, Langfuse gives a total of 0 and no details.
    span.cost_usd = number(first(fields, ("totalcost", "calculatedtotalcost"))) or total_cost(
        mapping(get("costdetails"))
    )
    span.declared_site = span.declared_site or label(get("promptname"))
    options = settings_in(mapping(get("modelparameters")))
    if attributes:
        options.update(request_options(attributes))
    if definitions := unpacked(get("tooldefinitions")):
        named = definitions.items() if type(definitions) is dict else ()
        options["tools"] = [{"name": name, **mapping(tool)} for name, tool in named] or definitions
    sketch_call(span, unpacked(get("input")), _text_or_value(get("output")), options)


def _text_or_value(output: Any) -> Any:
    """Text that was encoded as a JSON string loses its quotes, and an empty cell is no reply."""
    return unpacked(output) if type(output) is str and output[:1] == '"' else None if output == "" else output


def _ran_a_tool(attributes: Record, metadata: Record, output: Any) -> bool:
    """Older integrations log tools as plain spans. LangChain's then return a tool message."""
    if attributes:
        return declared_kind(attributes) == "tool"
    if type(output) is str and "tool_call_id" not in output:
        return False
    message = mapping(output)
    return "tool_call_id" in (mapping(message.get("kwargs")) or message) and bool(metadata)


def read_score(record: Record, harvest: Harvest, trace_id: str | None = None) -> None:
    score = plain_keys(record)
    trace_id, text = label(score.get("traceid")) or trace_id, label(score.get("stringvalue"))
    span_id, subject = label(score.get("observationid")), mapping(score.get("subject"))
    if subject.get("kind") == "observation":
        trace_id, span_id = label(first(subject, ("traceId", "trace_id"))) or trace_id, label(subject.get("id"))
    elif subject.get("kind") == "trace":
        trace_id = label(subject.get("id"))
    elif not trace_id and "traceid" not in score:
        raise Unreadable(
            "the score is of no single trace" if subject else "the score has no subject. Ask for `fields=subject`"
        )
    value = None if score.get("datatype") in ("CATEGORICAL", "TEXT", "CORRECTION") else number(score.get("value"))
    logged = value if value is not None else text or score.get("value")
    harvest.add_score(trace_id, span_id, score.get("name"), logged, score.get("id"))


def _read_score_columns(record: Record, trace_id: str | None, span_id: str | None, harvest: Harvest) -> None:
    """A table export has a column for each score name, holding a list of its values."""
    for name, cell in record.items():
        if (type(cell) is list or (type(cell) is str and cell[:1] == "[")) and name not in _LIST_COLUMNS:
            values = listed(cell)
            if all(type(value) in (int, float, str) for value in values):
                for index, value in enumerate(values):
                    harvest.add_score(trace_id, span_id, name, value, f"{name}/{index}")


_LIST_COLUMNS = frozenset(
    [
        "input",
        "output",
        "metadata",
        "tags",
        "traceTags",
        "trace_tags",
        "observations",
        "scores",
        "comments",
        "toolCalls",
        "tool_calls",
        "toolCallNames",
        "tool_call_names",
        "toolDefinitions",
        "tool_definitions",
    ]
)
