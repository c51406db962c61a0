"""Tells by its keys what a record is, and hands it to the right container."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from jc_pipeline.traces.containers import call_log, conversation, langfuse, langsmith, otel, otlp
from jc_pipeline.traces.dialects.messages import is_message
from jc_pipeline.traces.reading.json_stream import Decoder
from jc_pipeline.traces.reading.limits import TOO_DEEP
from jc_pipeline.traces.span import Harvest
from jc_pipeline.traces.values import Record, Unreadable, as_text, decode, plain_key

Reader = Callable[[Record, Harvest], object]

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
        "instrumentationlibraryspans",
        "trace",
        "result",
        "results",
        "records",
        "items",
        "calls",
        "logs",
        "rows",
    ]
)
_OTLP_BATCH = re.compile(rb'\s*\{\s*"(?:resourceSpans|batches)"')
_SPAN_IDS = frozenset(("spanid", "context", "spancontext"))
_SPAN_BODIES = frozenset(("attributes", "operationname", "starttimeunixnano", "parentspanid", "parentid", "resource"))
_SHAPE_ERRORS = (AttributeError, KeyError, TypeError, IndexError, ValueError, OverflowError)


def decoder_for(text: bytes) -> Decoder:
    return otlp.decode_record if _OTLP_BATCH.match(text) else decode


def read_record(record: Any, harvest: Harvest) -> None:
    """Add a record's spans to the harvest. What cannot be used becomes a doubt."""
    start = len(harvest.spans)
    try:
        if type(record) is dict:
            _reader(tuple(record))(record, harvest)
        elif type(record) is otlp.Batch:
            otlp.read_batch(record, harvest)
        elif type(record) is list and record and is_message(record[0]):
            conversation.read_conversation({"messages": record}, harvest)
        elif type(record) is list:
            for item in record:
                read_record(item, harvest)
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
    return _span_reader(names, keys) or _call_reader(names, keys)


def _span_reader(names: set[str], keys: tuple[str, ...]) -> Reader | None:
    has_id = "id" in names
    ends_a_run = has_id and "outputs" in names and "inputs" not in names and "endtime" in names
    if "dottedorder" in names or ends_a_run or ("runtype" in names and (has_id or "runid" in names)):
        return langsmith.read_run
    if {"run_id", "key", "score"} <= set(keys):
        return langsmith.read_feedback
    if "observations" in names or (has_id and "timestamp" in names and names & {"bookmarked", "htmlpath", "public"}):
        return langfuse.read_trace
    if has_id and "type" in names and names & {"parentobservationid", "traceid", "starttime", "usagedetails"}:
        return partial(_read_typed, _call_reader(names, keys))
    if {"traceid", "name", "value"} <= names:
        return langfuse.read_score
    if {"info", "data"} <= set(keys):
        return otel.read_mlflow_trace
    is_call = (layout := call_log.layout_of(keys)).has_prompt and layout.has_reply
    if not is_call and ((names & _SPAN_IDS and names & _SPAN_BODIES) or {"spanid", "name"} <= names):
        return otel.read_span
    return otel.read_span if has_id and {"attributes", "name"} <= names else None


def _call_reader(names: set[str], keys: tuple[str, ...]) -> Reader:
    layout = call_log.layout_of(keys)
    if "custom_id" in keys and not layout.has_prompt:
        return call_log.read_batch_request if names & {"body", "params"} else call_log.read_batch_result
    if names.intersection(conversation.TURN_KEYS) and "reply" not in layout.key:
        return conversation.read_conversation
    if layout.has_prompt and layout.has_reply:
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
    return partial(_refuse, cause)


def _read_typed(otherwise: Reader, record: Record, harvest: Harvest) -> None:
    kind = next(value for key, value in record.items() if plain_key(key) == "type")
    reader = langfuse.read_observation if as_text(kind).strip().upper() in langfuse.TYPES else otherwise
    reader(record, harvest)


def _read_lists(keys: list[str], record: Record, harvest: Harvest) -> None:
    for key in keys:
        if type(record[key]) in (list, dict):
            read_record(record[key], harvest)


def _read_response_body(record: Record, harvest: Harvest) -> None:
    call_log.layout_of(("response",)).read({"response": record}, harvest)


def _refuse(cause: str, _record: Record, _harvest: Harvest) -> None:
    raise Unreadable(cause)


def is_known(columns: tuple[str, ...]) -> bool:
    """Whether a table with these columns holds records of a known kind."""
    reader = _reader(columns)
    return not (isinstance(reader, partial) and reader.func in (_refuse, _read_lists))
