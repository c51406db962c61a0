"""Puts a step's payloads on its span. A model call also gets the few features that detection counts on.

Only the ends of a prompt are translated here; `payloads` translates the whole of those that are asked for.
"""

import re
from typing import Any

from xxhash import xxh3_64_hexdigest

from jc_pipeline.calls import Message
from jc_pipeline.traces.dialects.messages import read_message
from jc_pipeline.traces.dialects.replies import is_cut_off, read_reply, reply_facts, settings_echoed
from jc_pipeline.traces.dialects.requests import Prompt
from jc_pipeline.traces.dialects.usage import Usage, read_usage
from jc_pipeline.traces.span import Span
from jc_pipeline.traces.values import Record, as_text, encode, label, unpacked

HEAD_CHARS = 200
_PYTHON_REPR = re.compile(r"\[?(?:\{'(?:role|messages|content)': |role=['<]|content=['\"]|\w*Message\()")
_HIDDEN = frozenset(("__REDACTED__", "redacted-by-litellm", "[REDACTED]", "<redacted>", "<not captured>"))


def keep_payloads(span: Span, given: Any, returned: Any) -> None:
    if given is not None:
        span.input = encode(given)
    if returned is not None:
        span.output = encode(returned)


def set_usage(span: Span, usage: Usage) -> None:
    if span.input_tokens is None and usage[:2] != (None, None):
        span.input_tokens, span.output_tokens, span.cached_tokens, span.cache_write_tokens = usage


def sketch_call(span: Span, given: Any, returned: Any, options: Record | None = None) -> Message | None:
    """Usage and a model that the container has set are kept; those inside the payloads fill the gaps."""
    body = unpacked(returned) if type(returned) is str else returned
    if type(body) is dict:
        if span.input_tokens is None or span.model is None:
            usage, model = reply_facts(body)
            set_usage(span, read_usage(usage))
            span.model = span.model or label(model)
        if echoed := settings_echoed(body):
            options = {**echoed, **(options or {})}
    if given is not None:
        sketch_prompt(span, Prompt(given, options))
        if span.prompt_head is not None:
            span.input = encode(given)
            span.options = encode(options) if options else None
            if body is not given and is_cut_off(given):
                span.prompt_fault = "cut_off"
    return None if returned is None else sketch_reply(span, returned)


def sketch_prompt(span: Span, prompt: Prompt) -> None:
    turns, settings = prompt.turns, prompt.settings
    if not turns:
        return
    opening = (read_message(turns[0]) or [Message("user")])[0]
    span.prompt_head = opening.content[:HEAD_CHARS]
    span.has_system = opening.role == "system"
    closing = _last_user_text(turns) if len(turns) > 1 else opening.content
    span.prompt_tail = closing[-HEAD_CHARS:]
    if prompt.tools:
        span.tools = "\n".join([as_text(tool.get("name")) for tool in prompt.tool_fields()]) or None
    if settings:
        span.model = span.model or label(settings.get("model"))
        if (schema := prompt.schema()) is not None:
            span.schema_key = xxh3_64_hexdigest(encode(schema))
        if settings.get("previous_response_id"):
            span.prompt_fault = "history_elsewhere"
    if prompt.flattened:
        span.prompt_fault = "flattened"
    elif closing in _HIDDEN:
        span.prompt_fault = "hidden"
    elif type(turns[0]) is not dict and _PYTHON_REPR.match(opening.content):
        span.prompt_fault = "python_repr"


def sketch_reply(span: Span, returned: Any) -> Message | None:
    reply = read_reply(returned)
    if reply is None:
        return None
    if reply.content in _HIDDEN:
        span.reply_fault = "hidden"
        return None
    span.output = encode(returned)
    span.reply_text = reply.content
    if reply.tool_calls:
        span.reply_tools = "\n".join([call.name for call in reply.tool_calls])
        span.reply_calls = encode(reply.tool_calls)
    elif reply.content is returned and is_cut_off(returned):
        span.reply_fault = "cut_off"
    return reply


def _last_user_text(turns: list[Any]) -> str:
    for turn in reversed(turns):
        role = turn.get("role") if type(turn) is dict else None
        if role == "assistant" or role == "tool":
            continue
        for message in read_message(turn):
            if message.role == "user":
                return message.content
    return ""
