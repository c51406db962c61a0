"""LangSmith runs: SDK dumps, nested trees, upload streams, the CLI's export and bulk Parquet rows."""

import re
from typing import Any

from jc_pipeline.core.dialects.replies import reply_facts
from jc_pipeline.core.dialects.requests import settings_in
from jc_pipeline.core.dialects.usage import UNKNOWN, Usage, read_usage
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
from jc_pipeline.traces.vocabularies import confirm_call

FORMAT = "langsmith"
_MODEL_KEYS = ("ls_model_name", "model", "model_name")
_USAGE_DEPTH = 6
_DOTTED_STEP = re.compile(r"(\d{8}T\d{6})(\d*)Z([^.]+)")


def read_run(record: Record, harvest: Harvest, parent: Span | None = None) -> None:
    run = plain_keys(record)
    get = run.get
    run_id = label(get("id") or get("runid"))
    if run_id is None:
        raise Unreadable("the LangSmith run has no id")
    span = Span(FORMAT, run_id, label(get("traceid")), label(get("parentrunid")), name=label(get("name")))
    span.start, span.end = harvest.time(get("starttime")), harvest.time(get("endtime"))
    if parent:
        span.parent_id, span.trace_id = parent.span_id, span.trace_id or parent.trace_id
    elif not (span.trace_id and "parentrunid" in run and "starttime" in run):
        _take_order(span, get("dottedorder"), harvest)
        span.parent_id = span.parent_id or label(next(reversed(listed(get("parentrunids"))), None))
    if run_type := label(get("runtype")):
        span.kind = harvest.kinds[run_id] = run_type.lower() if run_type.lower() in ("llm", "tool") else "other"
    span.error = label(get("error") or None)
    extra = mapping(get("extra"))
    metadata = mapping(extra.get("metadata") or get("metadata") or get("custommetadata"))
    span.take_labels(metadata)
    span.task_id = span.task_id or label(get("referenceexampleid"))
    span.session_id = span.session_id or label(get("threadid"))
    # An end record does not say what it ends, so it may be a model call's unless its start was seen.
    if harvest.kinds.get(run_id, "llm") == "llm":
        _read_call(span, run, mapping(extra.get("invocation_params")), metadata)
    if span.kind == "llm":
        confirm_call(span)
    else:
        span.keep(get("inputs") or None, get("outputs") or None)
    harvest.spans.append(span)
    for name, stats in mapping(get("feedbackstats")).items():
        votes = mapping(mapping(stats).get("values"))
        average = number(mapping(stats).get("avg"))
        harvest.add_score(span.trace_id, run_id, name, ", ".join(votes) if average is None else average)
    for child in listed(get("childruns")):
        read_run(mapping(child), harvest, span)


def _read_call(span: Span, run: Record, parameters: Record, metadata: Record) -> None:
    get = run.get
    span.model = label(first(metadata, _MODEL_KEYS) or first(parameters, _MODEL_KEYS) or get("model"))
    sketch_call(span, unpacked(get("inputs")), unpacked(get("outputs")), settings_in(parameters))
    if span.input_tokens is None:
        details = mapping(get("prompttokendetails"))
        details = mapping(details.get("raw")) or details
        flat = {**run, "input": None, "output": None, "inputtokendetails": details}
        for usage in (get("usage"), get("tokenusage"), metadata.get("usage_metadata"), parameters.get("usage"), flat):
            set_usage(span, read_usage(mapping(usage)))
        if span.input_tokens is None:
            set_usage(span, _usage_inside(unpacked(get("outputs")), _USAGE_DEPTH))
    cost = (
        get("totalcost") or mapping(get("costs")).get("total_cost") or mapping(get("usage")).get("estimated_cost_usd")
    )
    span.cost_usd = number(cost)
    span.user_id = span.user_id or label(parameters.get("user"))


def _usage_inside(output: Any, depth: int) -> Usage:
    """A traced function returns the provider's reply wrapped as it likes. In a list, the reply comes last."""
    if type(output) is dict:
        for logged in (reply_facts(output)[0], output):
            if (usage := read_usage({key: value for key, value in logged.items() if "token" in key.lower()}))[0]:
                return usage
    inner = output.values() if type(output) is dict else reversed(output) if type(output) is list else ()
    found = (_usage_inside(value, depth - 1) for value in inner if depth and type(value) in (dict, list))
    return next((usage for usage in found if usage[0]), UNKNOWN)


def _take_order(span: Span, dotted_order: Any, harvest: Harvest) -> None:
    """`dotted_order` chains the start time and id of each run from the root down, and fills missing columns."""
    if type(dotted_order) is str and (chain := _DOTTED_STEP.findall(dotted_order)):
        span.trace_id = span.trace_id or chain[0][2]
        span.parent_id = span.parent_id or (chain[-2][2] if len(chain) > 1 else None)
        span.start = span.start or harvest.time(f"{chain[-1][0]}.{chain[-1][1] or 0}")


def read_feedback(record: Record, harvest: Harvest) -> None:
    value = record.get("value") if record.get("score") is None else record["score"]
    harvest.add_score(label(record.get("trace_id")), label(record["run_id"]), record["key"], value, record.get("id"))
