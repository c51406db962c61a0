"""Tells by its keys what a record is, and hands it to the right container."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from jc_pipeline.core.dialects.messages import is_message
from jc_pipeline.core.dialects.values import Record, Unreadable, as_text, plain_key
from jc_pipeline.inputs.json_records import TOO_DEEP
from jc_pipeline.traces.containers import (
    call_log,
    conversation,
    gateways,
    langfuse,
    langsmith,
    mlflow,
    otel,
    otlp,
    platforms,
    telemetry,
    trajectories,
)
from jc_pipeline.traces.containers.agent_logs import is_event
from jc_pipeline.traces.span import Harvest, Reader

# Keys under which an export lists its records.
LIST_KEYS = frozenset(
    [
        "runs",
        "post",
        "patch",
        "data",
        "traces",
        "observations",
        "scores",
        "spans",
        "batches",
        "resourcespans",
        "scopespans",
        "resourcelogs",
        "scopelogs",
        "instrumentationlibraryspans",
        "trace",
        "result",
        "results",
        "records",
        "items",
        "calls",
        "logs",
        "rows",
        "samples",
        "events",
    ]
)
_SPAN_IDS = frozenset(("spanid", "context", "spancontext"))
_SPAN_BODIES = frozenset(("attributes", "operationname", "starttimeunixnano", "parentspanid", "parentid", "name"))
_SHAPE_ERRORS = (AttributeError, KeyError, TypeError, IndexError, ValueError, OverflowError)


def read_record(record: Any, harvest: Harvest, reader: Callable[[Any, Harvest], object] | None = None) -> None:
    """Add a record's spans to the harvest. What cannot be used becomes a doubt."""
    start = len(harvest.spans)
    try:
        if reader:
            reader(record, harvest)
        elif type(record) is dict:
            _reader(tuple(record))(record, harvest)
        elif type(record) is otlp.Batch:
            otlp.read_batch(record, harvest)
        elif type(record) is list and record and is_message(record[0]):
            conversation.read_conversation({"messages": record}, harvest)
        elif type(record) is list:
            _read_list(record, harvest)
        else:
            raise Unreadable("it is a single value, not a record")
    except Unreadable as error:
        harvest.doubts.append(f"skipped: {error}")
    except RecursionError:
        del harvest.spans[start:]
        harvest.doubts.append(f"skipped: {TOO_DEEP}")
    except _SHAPE_ERRORS:
        del harvest.spans[start:]
        harvest.doubts.append("skipped: a field of the record has an unexpected shape")


@lru_cache(maxsize=1024)
def _reader(keys: tuple[str, ...]) -> Reader:
    names = {plain_key(key) for key in keys}
    known = platforms.reader_for(names) or _own_shape_reader(names, keys)
    return known or telemetry.reader_for(names, _span_reader(names, keys) or _call_reader(names, keys))


def _own_shape_reader(names: set[str], keys: tuple[str, ...]) -> Reader | None:
    if {"modelId", "input", "operation"} <= set(keys):
        return gateways.read_bedrock
    if {"requestid", "spend", "calltype"} <= names:
        return gateways.read_spend_log
    if {"schemaversion", "agent", "steps"} <= names:
        return trajectories.read_atif
    if {"id", "epoch", "target"} <= set(keys) or {"scorer", "samples"} <= names:
        return trajectories.read_inspect_sample
    # JSON:API, in which Datadog takes and gives spans
    return _read_resource if "attributes" in keys and "type" in keys and names <= {"id", "type", "attributes"} else None


def _read_resource(record: Record, harvest: Harvest) -> None:
    read_record(record["attributes"], harvest)


def _span_reader(names: set[str], keys: tuple[str, ...]) -> Reader | None:
    layout, has_id = call_log.layout_of(keys), "id" in names
    ends_a_run = {"id", "outputs", "endtime"} <= names and not layout.has_prompt
    if "dottedorder" in names or ends_a_run or ("runtype" in names and (has_id or "runid" in names)):
        return langsmith.read_run
    if has_id and "type" in names and names & {"parentobservationid", "traceid", "starttime", "usagedetails"}:
        return partial(_read_typed, _call_reader(names, keys))
    if has_id and names & {"bookmarked", "htmlpath"}:
        return langfuse.read_trace
    if "observations" in names and (not layout.has_prompt or {"id", "timestamp"} <= names):
        return langfuse.read_trace
    if layout.has_prompt and layout.has_reply:
        return None
    if {"run_id", "key", "score"} <= set(keys):
        return langsmith.read_feedback
    if {"traceid", "name"} <= names and names & {"value", "stringvalue"}:
        return langfuse.read_score
    if {"info", "data"} <= set(keys):
        return mlflow.read_trace
    is_span = (names & _SPAN_IDS and names & _SPAN_BODIES) or {"id", "attributes", "name"} <= names
    return otel.read_span if is_span else None


def _call_reader(names: set[str], keys: tuple[str, ...]) -> Reader:
    layout = call_log.layout_of(keys)
    is_call = layout.has_prompt and layout.has_reply
    if "custom_id" in keys and not layout.has_prompt:
        return call_log.read_batch_request if names & {"body", "params"} else call_log.read_batch_result
    if "simulations" in keys and not is_call:
        return conversation.read_simulations
    if names.intersection(conversation.TURN_KEYS) and not is_call:
        return _read_conversation
    if is_call:
        return layout.read
    if lists := [key for key in keys if plain_key(key) in LIST_KEYS]:
        return partial(_read_lists, lists)
    if "choices" in keys or {"object", "output"} <= names or {"stopreason", "content"} <= names:
        return _read_response_body
    if layout.has_prompt:
        cause = "the call has no reply (under output, completion, response, text, content or answer)"
    elif "reply" in layout.key:
        cause = "the call has no prompt (under prompt, messages, input, inputs or request)"
    else:
        cause = f"it is not a known kind of record (its keys: {', '.join(key[:30] for key in keys[:8]) or 'none'})"
    return partial(trajectories.read_any_conversation, cause)


def _read_conversation(record: Record, harvest: Harvest) -> None:
    """SWE-agent's `trajectory` lists its actions, and its messages are under another key."""
    try:
        conversation.read_conversation(record, harvest)
    except Unreadable as error:
        trajectories.read_any_conversation(str(error), record, harvest)


def _read_typed(otherwise: Reader, record: Record, harvest: Harvest) -> None:
    kind = next(value for key, value in record.items() if plain_key(key) == "type")
    reader = langfuse.read_observation if as_text(kind).strip().upper() in langfuse.TYPES else otherwise
    reader(record, harvest)


def _read_list(records: list[Any], harvest: Harvest) -> None:
    doubts = harvest.doubts
    for place, record in enumerate(records, 1):
        before = len(doubts)
        read_record(record, harvest)
        if len(doubts) > before and len(records) > 1:
            doubts[before:] = [f"{doubt} (item {place} of a list)" for doubt in doubts[before:]]


def _read_lists(keys: list[str], record: Record, harvest: Harvest) -> None:
    for key in keys:
        if type(inner := record[key]) is list and any(map(is_event, inner[:3])):
            trajectories.read_any_conversation("the conversation has no reply", record, harvest)
        elif type(inner) in (list, dict):
            read_record(record[key], harvest)


def _read_response_body(record: Record, harvest: Harvest) -> None:
    call_log.read_call({"response": record}, harvest)


def is_known(columns: tuple[str, ...]) -> bool:
    """Whether a table with these columns holds records of a known kind."""
    reader = _reader(columns)
    is_last_resort = isinstance(reader, partial) and reader.func in (trajectories.read_any_conversation, _read_lists)
    return not is_last_resort or {"role", "content"} <= set(columns)
