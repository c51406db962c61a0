"""Puts a step's payloads on its span. A model call also gets the few features that detection counts on.

Only the ends of a prompt are translated here; `payloads` translates the whole of those that are asked for.
"""

import re
from typing import Any

from xxhash import xxh3_64, xxh3_64_hexdigest

from jc_pipeline.core.calls import Message
from jc_pipeline.core.dialects.messages import gist
from jc_pipeline.core.dialects.replies import (
    failure_in,
    is_cut_off,
    is_envelope,
    read_reply,
    reply_facts,
    settings_echoed,
    tier_in,
)
from jc_pipeline.core.dialects.requests import HIDDEN, UNLOGGED_SCHEMA, Prompt
from jc_pipeline.core.dialects.streams import is_stream, whole_body
from jc_pipeline.core.dialects.usage import Usage, read_usage
from jc_pipeline.core.dialects.values import Record, as_text, encode, first, label, mapping, unpacked
from jc_pipeline.traces.span import Span

HEAD_CHARS = 200
_USER_KEYS = frozenset(("user", "safety_identifier", "metadata"))
_CUT = re.compile(r"(?:[\[(<]|\.\.\.|…)[^\[(<\n]{0,20}[Tt]runcated[^\n.]{0,40}?(?:[\])>]|\.\.\.|…|(?<=runcated))\s*$")
_NOT_THE_USER = ("assistant", "system", "tool", "function_call", "function_call_output", "reasoning")


def set_usage(span: Span, usage: Usage) -> None:
    if span.input_tokens is None and (usage[0] is not None or usage[1] is not None):
        span.input_tokens, span.output_tokens, span.cached_tokens, span.cache_write_tokens = usage


def set_tier(span: Span, logged: Any) -> None:
    if type(logged) is str and logged not in ("", "default", "auto", "standard"):
        span.service_tier = logged


def sketch_call(span: Span, given: Any, returned: Any, options: Record | None = None) -> Message | None:
    """Usage and a model that the container has set are kept; those inside the payloads fill the gaps."""
    body, tier = unpacked(returned) if type(returned) is str else returned, None
    if type(body) is list and body:
        if is_stream(body):
            body = returned = whole_body(body)
        elif type(body[0]) is dict and (failure := failure_in(body[0])):
            span.error, returned = span.error or failure, None
    if type(body) is dict:
        if (body is returned or "choices" in body) and (failure := failure_in(body)):
            span.error, returned = span.error or failure, None
        if tier := tier_in(body):
            set_tier(span, tier)
        if span.input_tokens is None or span.model is None:
            usage, model = reply_facts(body)
            set_usage(span, read_usage(usage))
            span.model = span.model or label(model)
        if "instructions" in body and not (type(given) is dict and "model" in given):
            options = {**settings_echoed(body), **(options or {})}
    if given is not None and (prompt := Prompt(given, options)).turns:
        sketch_prompt(span, prompt)
        if not tier and "service_tier" in prompt.settings:  # what was asked for counts only if the reply does not say
            set_tier(span, prompt.settings["service_tier"])
        if not (span.trace_id or span.task_id or span.session_id):
            _mark_conversation(span, prompt.turns)
        if span.user_id is None and not _USER_KEYS.isdisjoint(settings := prompt.settings):
            span.user_id = label(
                first(settings, ("user", "safety_identifier")) or mapping(settings.get("metadata")).get("user_id")
            )
        if type(given) is str and is_cut_off(given):
            span.prompt_fault = "cut_off"
    else:
        given = None
    reply = None if returned is None else sketch_reply(span, returned)
    span.keep(given, None if reply is None else returned, options)
    return reply


def sketch_prompt(span: Span, prompt: Prompt) -> None:
    turns, settings = prompt.turns, prompt.settings
    role, opening = gist(turns[0])
    span.prompt_head, span.has_system = opening[:HEAD_CHARS], role == "system"
    span.prompt_tail = (_last_user_text(turns) if len(turns) > 1 else opening)[-HEAD_CHARS:]
    span.prompt_fault = prompt.lost() or span.prompt_fault
    if ("runcated" in span.prompt_tail and _CUT.search(span.prompt_tail)) or (
        "runcated" in (end := opening[-60:]) and _CUT.search(end)
    ):
        span.prompt_fault = "cut_off"
    if prompt.tools:
        span.tools = "\n".join([str(tool.get("name")) for tool in prompt.tool_fields()]) or None
    if prompt.has_format and (schema := prompt.schema()) is not None:
        span.schema_key = xxh3_64_hexdigest(encode(schema))
        if schema is UNLOGGED_SCHEMA:
            span.prompt_fault = span.prompt_fault or "no_schema"
    if span.model is None and "model" in settings:
        span.model = label(settings["model"])


def sketch_reply(span: Span, returned: Any) -> Message | None:
    reply = read_reply(returned)
    if reply is None:
        return None
    text = reply.content
    if len(text) < 24 and text in HIDDEN:
        span.reply_fault = "hidden"
        return None
    if text[:1] in ("{", "[") and type(returned) is not str and text == as_text(returned) and is_envelope(returned):
        span.reply_fault = "envelope"
        return None
    span.reply_text = text
    if reply.tool_calls:
        span.reply_tools = "\n".join([call.name for call in reply.tool_calls])
    elif text is returned and len(text) > 16 and is_cut_off(text):
        span.reply_fault = "cut_off"
    return reply


def _last_user_text(turns: list[Any]) -> str:
    for turn in reversed(turns):
        if type(turn) is not dict or (turn.get("role") or turn.get("type")) not in _NOT_THE_USER:
            role, text = gist(turn)
            if role == "user":
                return text
    return ""


def _mark_conversation(span: Span, turns: list[Any]) -> None:
    """A call that names no trace continues the one whose whole prompt comes before its last assistant turn."""
    said = xxh3_64((span.declared_site or "").encode())
    for turn in turns:
        role, text = ("assistant", "") if type(turn) is dict and turn.get("role") == "assistant" else gist(turn)
        if role == "assistant":
            span.continues = said.intdigest() >> 1
        elif role != "system":
            said.update(text.encode(errors="replace"))
    span.prompt_key = said.intdigest() >> 1
