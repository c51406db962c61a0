"""Logs with one record per model call: home-made, raw provider bodies, LiteLLM and batch files."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from xxhash import xxh3_64_hexdigest

from jc_pipeline.core.calls import ToolCall
from jc_pipeline.core.dialects.requests import SETTING_KEYS, settings_in
from jc_pipeline.core.dialects.usage import checked, read_usage
from jc_pipeline.core.dialects.values import (
    Record,
    Unreadable,
    as_text,
    count,
    decode,
    encode,
    label,
    mapping,
    number,
    plain_key,
)
from jc_pipeline.core.secrets import json_without_secrets
from jc_pipeline.traces.sketching import set_tier, set_usage, sketch_call
from jc_pipeline.traces.span import Harvest, Span
from jc_pipeline.traces.vocabularies import confirm_call, is_other_model

FORMAT = "call-log"

_FIELDS = {
    "prompt": "messages prompt input inputs request requestbody contents",
    "reply": "output outputs completion response responsebody reply choices text content answer",
    "task": "taskid",
    "session": "sessionid conversationid threadid",
    "trace": "traceid runid",
    "user": "userid enduser customerid tenantid",
    "site": "site span name step node operation",
    "model": "model modelname deployment",
    "sent": "prompttokens inputtokens usageprompttokens usageinputtokens",
    "received": "completiontokens outputtokens usagecompletiontokens usageoutputtokens",
    "cached": "cachedtokens cachedinputtokens cachereadtokens cachereadinputtokens",
    "written": "cachewritetokens cachecreationtokens cachecreationinputtokens cachewriteinputtokens",
    "ending": "finishreason",
    "call_type": "calltype",
    "usage": "usage tokenusage usagedetails",
    "ms": "latencyms durationms elapsedms",
    "seconds": "latency duration elapsed latencys durations",
    "start": "starttime startedat timestamp time ts createdat created datetime date",
    "end": "endtime endedat",
    "cost": "costusd cost responsecost totalcost spend",
    "error": "error errorstr",
    "truth": "truth expected",
    "id": "id callid requestid",
    "metadata": "metadata",
    "parameters": "modelparameters parameters params",
}
_LABELS = {
    "user": "user_id",
    "task": "task_id",
    "session": "session_id",
    "trace": "trace_id",
    "site": "name",
    "model": "model",
}
_NUMBERED = re.compile(r"(request|response)\d+")


_NUMBERS = {
    "sent": count,
    "received": count,
    "cached": count,
    "written": count,
    "ms": number,
    "seconds": number,
    "cost": number,
}
_ABSENT = "\0"  # a key that no record has
_STEP_ID = "jcp_step_id"  # the id that a call had before its line was rewritten
_RARE = ("metadata", "truth", "error", "ending", "call_type")
_OTHER_CALL = re.compile(r"embed|image|rerank|moderation|speech|transcri")
_NO_ERROR = ("false", "null", "none", "0")


class Layout:
    """Which key of a record holds each field. It is worked out once for all records with the same keys."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        named = {_NUMBERED.sub(r"\1", plain_key(key)): key for key in keys}
        found = {name: [named[word] for word in words.split() if word in named] for name, words in _FIELDS.items()}
        self.key = {name: keys[0] for name, keys in found.items() if keys}
        self.has_prompt, self.has_reply = "prompt" in self.key, "reply" in self.key or "error" in self.key
        self._spares = [(keys[0], spare) for keys in found.values() for spare in keys[1:]]
        self._prompt, self._reply, self._id = (self.key.get(name, _ABSENT) for name in ("prompt", "reply", "id"))
        self._labels = [(field, self.key[name]) for name, field in _LABELS.items() if name in self.key]
        if "user" in keys and self._prompt == "messages" and "user" not in self.key:  # as in a request's body
            self._labels.append(("user_id", "user"))
        self._numbers = [(name, self.key[name], read) for name, read in _NUMBERS.items() if name in self.key]
        self.number_keys = [key for _name, key, _read in self._numbers]
        settings = {plain_key(key): key for key in SETTING_KEYS}
        self._settings = [(settings[word], key) for word, key in named.items() if word in settings]
        self._has_settings = bool(self._settings) or "parameters" in self.key
        self._has_measures = bool(self._numbers) or "usage" in self.key or "start" in self.key
        self._has_rare = any(name in self.key for name in _RARE)

    def read(self, record: Record, harvest: Harvest) -> Span:
        for key, spare in self._spares:
            if record[key] is None or record[key] == "":
                record[key] = record[spare]
        span, get = Span(FORMAT, "", None, None, "llm"), record.get
        for field, key in self._labels:
            setattr(span, field, label(record[key]))
        span.declared_site = span.name
        returned = {"choices": record["choices"]} if self._reply == "choices" else get(self._reply)
        if self._has_measures:
            self._take_measures(span, record, returned, harvest)
        if "service_tier" in record:
            set_tier(span, record["service_tier"])
        if self._has_rare:
            self._take_rare(span, record)
            if self._value(record, "ending") == "error":
                span.error, returned = span.error or "the reply ended with error", None
        options = self._options(record) if self._has_settings else None
        reply = sketch_call(span, get(self._prompt), returned or None if span.error else returned, options)
        if span.input_row is None and not (span.reply_text or span.reply_tools or span.error or span.model):
            raise Unreadable("the call has neither a prompt nor a reply")
        if span.kind == "llm" and is_other_model(span.model):
            confirm_call(span)
        trace = span.trace_id or span.task_id or span.session_id
        marks = encode((trace, span.name, span.model, span.start, label(get(self._id))))
        span.span_id = as_text(record[_STEP_ID]) if _STEP_ID in record else xxh3_64_hexdigest(marks + span.payload)
        span.trace_id, span.repeats = (trace, "step") if trace else (span.span_id, "trace")
        harvest.spans.append(span)
        if reply is not None and reply.tool_calls:
            harvest.spans += requested_tools(span, reply.tool_calls)
        return span

    def _value(self, record: Record, name: str) -> Any:
        return record[self.key[name]] if name in self.key else None

    def _options(self, record: Record) -> Record:
        options = {name: record[key] for name, key in self._settings if record[key] not in (None, "")}
        return {**settings_in(mapping(self._value(record, "parameters"))), **options}

    def _take_rare(self, span: Span, record: Record) -> None:
        span.take_labels(mapping(self._value(record, "metadata")))
        if _OTHER_CALL.search(as_text(self._value(record, "call_type"))):
            span.kind = "other"
        if (truth := self._value(record, "truth")) is not None and truth != "":
            span.truth = encode(truth).decode()
        if (error := label(self._value(record, "error") or None)) and error.lower() not in _NO_ERROR:
            span.error = error

    def _take_measures(self, span: Span, record: Record, returned: Any, harvest: Harvest) -> None:
        numbers: Record = {}
        for name, column, read in self._numbers:
            numbers[name] = value = read(record[column])
            if value is None and (text := label(record[column])):
                harvest.doubts.append(f"the {column} {text[:40]!r} is unreadable or ambiguous, and was left empty")
        key, get = self.key, numbers.get
        if "usage" in key:
            set_usage(span, read_usage(mapping(record[key["usage"]])))
        if "sent" in key or "received" in key:
            usage = checked(get("sent"), get("received"), get("cached"), get("written"))
            fuller = read_usage(mapping(returned.get("usage"))) if type(returned) is dict else usage
            set_usage(span, fuller if fuller[:2] == usage[:2] and usage[2] is None else usage)
        if "start" in key:
            span.start = harvest.time(record[key["start"]])
            span.end = harvest.time(record[key["end"]]) if "end" in key else None
        seconds = get("seconds")
        span.duration_ms, span.cost_usd = get("ms", seconds and seconds * 1000), get("cost")


layout_of = lru_cache(maxsize=256)(Layout)


def read_call(record: Record, harvest: Harvest) -> Span:
    return layout_of(tuple(record)).read(record, harvest)


def logged_call_without_secrets(line: bytes) -> bytes:
    """A step's id comes from its content, so a line that changes says which step it is."""
    with suppress(ValueError):  # the import reports it
        if (cleared := json_without_secrets(line)) is not line:
            return encode(decode(cleared) | {_STEP_ID: read_call(decode(line), Harvest()).span_id})
    return line


def requested_tools(call: Span, requests: list[ToolCall]) -> list[Span]:
    """A log of calls does not show tools running, so each tool that a reply asks for stands as a step."""
    steps = []
    for place, request in enumerate(requests, 1):
        step = Span(call.format, f"{call.span_id}.{place}", call.trace_id, call.span_id, "tool", request.name)
        step.repeats = call.repeats
        step.keep(request.arguments, None)
        steps.append(step)
    return steps


def read_batch_request(record: Record, harvest: Harvest) -> None:
    span = Span(FORMAT, "", kind="request", batch_key=label(record["custom_id"]))
    sketch_call(span, mapping(record.get("body") or record.get("params")), None)
    if span.input_row is None:
        raise Unreadable("the batch request has no prompt")
    span.span_id = span.trace_id = xxh3_64_hexdigest(encode(span.batch_key) + span.payload)
    harvest.spans.append(span)


def read_batch_result(record: Record, harvest: Harvest) -> None:
    """OpenAI's and Anthropic's. The prompt is in the batch's input file, under the same custom_id."""
    response, result = mapping(record.get("response")), mapping(record.get("result"))
    body: Any = response.get("body") or result.get("message")
    error = record.get("error") or result.get("error") or (not body and result.get("type"))
    call = {"response": body, "error": error, "id": [record.get("id"), record["custom_id"]]}
    span = read_call(call, harvest)
    span.batch_key, span.service_tier = label(record["custom_id"]), "batch"
