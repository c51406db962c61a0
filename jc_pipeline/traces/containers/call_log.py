"""Logs with one record per model call: home-made, raw provider bodies, LiteLLM and batch files."""

import re
from functools import lru_cache
from typing import Any

from xxhash import xxh3_64_hexdigest

from jc_pipeline.calls import ToolCall
from jc_pipeline.traces.dialects.requests import SETTING_KEYS, settings_in
from jc_pipeline.traces.dialects.usage import checked, read_usage
from jc_pipeline.traces.sketching import set_usage, sketch_call
from jc_pipeline.traces.span import Harvest, Span
from jc_pipeline.traces.values import Record, Unreadable, as_text, count, encode, label, mapping, number, plain_key

FORMAT = "call-log"

_FIELDS = {
    "prompt": "messages prompt input inputs request requestbody contents",
    "reply": "output outputs completion response responsebody reply choices text content answer",
    "task": "taskid",
    "session": "sessionid conversationid threadid",
    "trace": "traceid runid",
    "site": "site span name step node operation",
    "model": "model modelname deployment",
    "sent": "prompttokens inputtokens usageprompttokens usageinputtokens",
    "received": "completiontokens outputtokens usagecompletiontokens usageoutputtokens",
    "cached": "cachedtokens cachedinputtokens",
    "usage": "usage tokenusage",
    "ms": "latencyms durationms elapsedms",
    "seconds": "latency duration elapsed latencys durations",
    "start": "starttime startedat timestamp time ts createdat created datetime date",
    "end": "endtime endedat",
    "cost": "costusd cost responsecost totalcost",
    "error": "error errorstr",
    "truth": "truth expected",
    "id": "id callid requestid",
    "metadata": "metadata",
    "parameters": "modelparameters parameters params",
}
_NUMBERED = re.compile(r"(request|response)\d+")


class Layout:
    """Which key of a record holds each field. It is worked out once for all records with the same keys."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        named = {_NUMBERED.sub(r"\1", plain_key(key)): key for key in keys}
        found = {name: [named[word] for word in words.split() if word in named] for name, words in _FIELDS.items()}
        self.keys = {name: keys for name, keys in found.items() if keys}
        self.single = [(name, keys[0]) for name, keys in self.keys.items()]
        self.spare = [(name, key) for name, keys in self.keys.items() for key in keys[1:]]
        settings = {plain_key(key): key for key in SETTING_KEYS}
        self.settings = [(settings[word], key) for word, key in named.items() if word in settings]
        self.has_prompt, self.has_reply = "prompt" in self.keys, "reply" in self.keys or "error" in self.keys
        self.is_body = self.keys.get("reply") == ["choices"]

    def read(self, record: Record, harvest: Harvest) -> None:
        fields = {name: record[key] for name, key in self.single}
        for name, key in self.spare:
            if fields[name] is None or fields[name] == "":
                fields[name] = record[key]
        if self.is_body:
            fields["reply"] = {"choices": fields["reply"]}
        options = {name: record[key] for name, key in self.settings if record[key] not in (None, "")}
        _add_call(fields, options, harvest)


layout_of = lru_cache(maxsize=256)(Layout)


def _add_call(fields: Record, options: Record, harvest: Harvest) -> Span:
    get = fields.get
    span = Span(FORMAT, "", kind="llm", task_id=label(get("task")), model=label(get("model")))
    span.name = span.declared_site = label(get("site"))
    span.session_id = label(get("session"))
    if "metadata" in fields:
        span.take_labels(mapping(fields["metadata"]))
    if "parameters" in fields:
        options = {**settings_in(mapping(fields["parameters"])), **options}
    _take_numbers(span, fields, harvest)
    returned = get("reply")
    if error := get("error") or (type(returned) is dict and returned.get("error")):
        span.error = as_text(error) if error not in ("false", "False", "FALSE", "null", "None") else None
    failed = span.error and (not returned or (type(returned) is dict and returned.get("error")))
    reply = sketch_call(span, get("prompt"), None if failed else returned, options)
    if span.input is None and not span.reply_text and not (span.reply_calls or span.error or span.input_tokens):
        raise Unreadable("the call has neither a prompt nor a reply")
    if (truth := get("truth")) is not None and truth != "":
        span.truth = encode(truth)
    span.trace_id = label(get("trace")) or span.task_id or span.session_id
    marks = f"{span.trace_id} {span.name} {span.model} {span.start} {label(get('id'))}".encode()
    span.span_id = xxh3_64_hexdigest(b"\n".join((marks, span.input or b"", span.output or b"")))
    span.repeats = "step" if span.trace_id else "trace"
    span.trace_id = span.trace_id or span.span_id
    harvest.spans.append(span)
    if reply and reply.tool_calls:
        harvest.spans += requested_tools(span, reply.tool_calls)
    return span


def _take_numbers(span: Span, fields: Record, harvest: Harvest) -> None:
    get = fields.get
    if "usage" in fields:
        set_usage(span, read_usage(mapping(fields["usage"])))
    if "sent" in fields or "received" in fields:
        usage = checked(get("sent"), get("received"), get("cached"), None)
        details = read_usage(mapping(mapping(get("reply")).get("usage")))
        set_usage(span, details if details[:2] == usage[:2] and details[2] is not None else usage)
    if "start" in fields:
        span.start, span.end = harvest.time(fields["start"]), harvest.time(get("end"))
    if "ms" in fields:
        span.duration_ms = number(fields["ms"])
    elif "seconds" in fields and (seconds := number(fields["seconds"])) is not None:
        span.duration_ms = seconds * 1000
    if "cost" in fields:
        span.cost_usd = number(fields["cost"])
    for name in _NUMBERS.intersection(fields):
        if type(value := fields[name]) is str and value.strip() and _READERS[name](value) is None:
            harvest.doubts.append(f"the number {value[:40]!r} is unreadable or ambiguous, and was left empty")


_READERS = {"sent": count, "received": count, "cached": count, "ms": number, "seconds": number, "cost": number}
_NUMBERS = frozenset(_READERS)


def requested_tools(call: Span, requests: list[ToolCall]) -> list[Span]:
    """A log of calls does not show tools running, so each tool that a reply asks for stands as a step."""
    return [
        Span(
            call.format,
            f"{call.span_id}.{index}",
            call.trace_id,
            call.span_id,
            "tool",
            request.name,
            repeats=call.repeats,
            input=encode(request.arguments),
        )
        for index, request in enumerate(requests, 1)
    ]


def read_batch_request(record: Record, harvest: Harvest) -> None:
    span = Span(FORMAT, "", kind="request", batch_key=label(record["custom_id"]))
    sketch_call(span, mapping(record.get("body") or record.get("params")), None)
    if span.input is None:
        raise Unreadable("the batch request has no prompt")
    span.span_id = span.trace_id = xxh3_64_hexdigest(encode(span.batch_key) + span.input)
    harvest.spans.append(span)


def read_batch_result(record: Record, harvest: Harvest) -> None:
    """OpenAI's and Anthropic's. The prompt is in the batch's input file, under the same custom_id."""
    response, result = mapping(record.get("response")), mapping(record.get("result"))
    body: Any = response.get("body") or result.get("message")
    error = record.get("error") or result.get("error") or (not body and result.get("type"))
    fields = {"reply": body, "error": error, "id": [record.get("id"), record["custom_id"]]}
    _add_call(fields, {}, harvest).batch_key = label(record["custom_id"])
