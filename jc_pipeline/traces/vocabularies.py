"""The attribute names under which OpenTelemetry instrumentations describe model and tool calls.

Covers GenAI (current, and older events), OpenInference, OpenLLMetry, the Vercel AI SDK, Google ADK and MLflow.
"""

import re
from functools import lru_cache
from typing import Any

from jc_pipeline.core.dialects.messages import is_message, is_part
from jc_pipeline.core.dialects.replies import is_cut_off
from jc_pipeline.core.dialects.requests import settings_in
from jc_pipeline.core.dialects.usage import checked, read_buckets, read_usage
from jc_pipeline.core.dialects.values import Record, as_text, first, label, listed, mapping, number, unpacked
from jc_pipeline.traces.sketching import set_tier, set_usage, sketch_call
from jc_pipeline.traces.span import LABELS, Span

Event = tuple[str, Record]

_KIND_KEYS = (
    *("ai.operationId", "openinference.span.kind", "mlflow.spanType", "gen_ai.operation.name"),
    *("llm.request.type", "traceloop.span.kind", "langfuse.observation.type", "langsmith.span.kind", "app.step.type"),
)
_KINDS = {
    **dict.fromkeys(("llm", "chat", "chat_model", "completion", "text_completion", "generation"), "llm"),
    **dict.fromkeys(("generate_content", "call_llm", "responses", "dogenerate", "dostream"), "llm"),
    **dict.fromkeys(("generatetext", "streamtext", "generateobject", "streamobject"), "wrapper"),
    **dict.fromkeys(("tool", "execute_tool", "toolcall"), "tool"),
}
_MODEL = (
    *("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "ai.response.model", "ai.model.id"),
    *("mlflow.llm.model", "langfuse.observation.model.name"),
)
_SENT = (
    *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    *("ai.usage.inputTokens", "ai.usage.promptTokens"),
)
_RECEIVED = (
    *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    *("ai.usage.outputTokens", "ai.usage.completionTokens"),
)
_CACHE_READ = (
    *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens", "ai.usage.cachedInputTokens"),
    *("llm.token_count.prompt_details.cache_read", "gen_ai.usage.details.cache_read_tokens"),
    *("gen_ai.usage.input_tokens.cached", "gen_ai.usage.cached_tokens", "ai.usage.inputTokenDetails.cacheReadTokens"),
)
_CACHE_WRITE = (
    *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
    *("gen_ai.usage.cache_write_input_tokens", "llm.token_count.prompt_details.cache_write"),
    *("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.details.cache_write_tokens"),
    *("gen_ai.usage.input_tokens.cache_write", "ai.usage.inputTokenDetails.cacheWriteTokens"),
)
_COST = ("llm.cost.total", "gen_ai.usage.cost", "gen_ai.usage.total_cost", "operation.cost")
_COST_PARTS = ("gen_ai.usage.input_cost", "gen_ai.usage.output_cost", "llm.cost.prompt", "llm.cost.completion")
_COST_SHARES = ("mlflow.llm.cost", "langfuse.observation.cost_details")
_ANY_COST = frozenset((*_COST, *_COST_PARTS, *_COST_SHARES))
_ENDINGS = (
    "gen_ai.response.finish_reasons",
    "ai.response.finishReason",
    "llm.finish_reason",
    "gen_ai.completion.0.finish_reason",
)
_PROMPT = ("gen_ai.input.messages", "ai.prompt.messages", "ai.prompt", "gcp.vertex.agent.llm_request", "gen_ai.prompt")
_REPLY = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response", "gen_ai.completion")
_INPUT = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "ai.toolCall.args", "gcp.vertex.agent.tool_call_args"),
    *("app.input_json", "input.value", "mlflow.spanInputs", "traceloop.entity.input", "langfuse.observation.input"),
)
_OUTPUT = (
    *("gen_ai.tool.call.result", "gen_ai.output", "ai.toolCall.result", "gcp.vertex.agent.tool_response"),
    *(
        "app.output_json",
        "output.value",
        "mlflow.spanOutputs",
        "traceloop.entity.output",
        "langfuse.observation.output",
    ),
)
_TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_PARAMETERS = ("llm.invocation_parameters", "invocation_params", "langfuse.observation.model.parameters")
_SETTINGS = {
    "gen_ai.tool.definitions": "tools",
    "ai.prompt.tools": "tools",
    "mlflow.chat.tools": "tools",
    "gen_ai.system_instructions": "system",
    "ai.prompt.toolChoice": "tool_choice",
    "ai.schema": "response_schema",
    "gen_ai.request.structured_output_schema": "response_schema",
    "gen_ai.request.temperature": "temperature",
    "gen_ai.request.max_tokens": "max_tokens",
}
_INDEXED = {
    "llm.input_messages": "prompt",
    "gen_ai.prompt": "prompt",
    "llm.output_messages": "reply",
    "gen_ai.completion": "reply",
    "llm.tools": "tools",
    "llm.request.functions": "tools",
}
_PADDING = frozenset(("message", "message_content", "tool_call", "tool"))  # OpenInference's extra levels
_CALL_SIGNS = frozenset((*_SENT, "gen_ai.input.messages", "gen_ai.prompt.0.content", "gcp.vertex.agent.llm_request"))
_DESCRIBING = frozenset((*_KIND_KEYS, *_CALL_SIGNS, *_MODEL, *_INPUT, *_OUTPUT, *_TOOL_NAME, *LABELS))
_OTHER_MODEL = re.compile(
    r"(?:^|[/.:_ -])(?:embed(?:dings?|dinggemma)?|rerank(?:er)?|(?:omni|text)-moderation|dall-?e|gpt-image|"
    r"imagen|flux|sdxl|stable-diffusion|image-generator|whisper|transcribe|tts|voyage|bge|minilm)(?![a-z])"
)
_OTHER_OPERATION = re.compile(
    r"(?:^|[. _-])(?:a?embed(?:dings?|_content)?|images?[._ ](?:generat(?:e|ion)|edit)|generate_images?)(?![a-z])"
)
_EVENT_NAME = re.compile(
    r"(?:[. _:/-]|(?<=[a-z])(?=[A-Z]))(?i:(?P<start>start(?:ed)?|begin)|end(?:ed)?|finish(?:ed)?|completed?|stop)"
    r"(?i:[. _-]?event)?$"
)
_INSTANT_MICROSECONDS = 5000
STARTED, FINISHED = "\0call started", "\0call finished"  # batch keys of events that are about a model call


def declared_kind(attributes: Record) -> str:
    if declared := first(attributes, _KIND_KEYS):
        return _KINDS.get(as_text(declared).lower().rpartition(".")[2], "other")
    if first(attributes, _TOOL_NAME[:3]):
        return "tool"
    return "llm" if first(attributes, _MODEL) or not _CALL_SIGNS.isdisjoint(attributes) else "other"


def confirm_call(span: Span) -> None:
    """Some of what is logged as a model call is an embedding, an image, or word that a call began or ended."""
    suggested, by_model = _suggested_by(span.name), is_other_model(span.model)
    if by_model or suggested == "other":
        # Users name their steps and deployments as they like, so what the call holds counts for more.
        wrote_text = span.reply_text and not span.reply_text.startswith(("[", "{", "http", "data:"))
        if not (span.has_system or span.reply_tools or (wrote_text and (span.output_tokens or not by_model))):
            span.kind = "other"
    elif suggested and span.start and (span.end or span.start) - span.start < _INSTANT_MICROSECONDS:
        span.batch_key = suggested
        has_reply = span.reply_text or span.reply_tools or span.error
        if not (span.output_tokens or (has_reply and suggested == FINISHED)):
            span.kind = "other"


@lru_cache(maxsize=1024)
def is_other_model(model: str | None) -> bool:
    """The end of a fine-tuned model's name is the user's own."""
    return bool(model and not model.startswith("ft:") and _OTHER_MODEL.search(model.lower()))


@lru_cache(maxsize=4096)
def _suggested_by(name: str | None) -> str | None:
    if event := _EVENT_NAME.search(name or ""):
        return STARTED if event["start"] else FINISHED
    return "other" if _OTHER_OPERATION.search((name or "").lower()) else None


def describe(span: Span, attributes: Record, events: list[Event]) -> None:
    if _DESCRIBING.isdisjoint(attributes):
        span.kind = "other"
        return
    span.take_labels(attributes)
    span.kind = declared_kind(attributes)
    if "metadata" in attributes:
        span.take_labels(mapping(attributes["metadata"]))
    if span.kind in ("llm", "wrapper"):
        _describe_call(span, attributes, events)
        confirm_call(span)
        if attributes.get("gen_ai.output.type") in ("image", "speech"):
            span.kind = "other"
        return
    given, returned = first(attributes, _INPUT), first(attributes, _OUTPUT)
    if span.kind == "tool":
        span.name = label(first(attributes, _TOOL_NAME)) or span.name
        said = dict(events)
        given = given or said.get("gen_ai.tool.message", {}).get("content")
        returned = returned or said.get("gen_ai.choice", {}).get("message")
    elif as_text(first(attributes, _KIND_KEYS)).lower() == "agent":
        span.agent = span.agent or span.name
    span.keep(given, returned)


def request_options(attributes: Record) -> Record:
    options = settings_in(mapping(first(attributes, _PARAMETERS)))
    options.update({name: attributes[key] for key, name in _SETTINGS.items() if key in attributes})
    if "model_request_parameters" in attributes:  # Pydantic AI lists the tools that carry its result only here
        parameters = mapping(attributes["model_request_parameters"])
        options["tools"] = listed(parameters.get("function_tools")) + listed(parameters.get("output_tools"))
        if "function_tools" not in parameters:
            options["output_tools"] = options.pop("tools")
        if schema := mapping(parameters.get("output_object")).get("json_schema"):
            options["response_schema"] = schema
    return options


def _describe_call(span: Span, attributes: Record, events: list[Event]) -> None:
    span.model = label(first(attributes, _MODEL))
    set_tier(span, first(attributes, ("openai.response.service_tier", "gen_ai.openai.response.service_tier")))
    set_usage(span, checked(*(first(attributes, keys) for keys in (_SENT, _RECEIVED, _CACHE_READ, _CACHE_WRITE))))
    if span.input_tokens is None:
        set_usage(span, read_usage(mapping(attributes.get("mlflow.chat.tokenUsage"))))
        set_usage(span, read_buckets(mapping(attributes.get("langfuse.observation.usage_details"))))
    if not _ANY_COST.isdisjoint(attributes):
        shares = mapping(first(attributes, _COST_SHARES)) or {key: attributes.get(key) for key in _COST_PARTS}
        span.cost_usd = total_cost({"total": first(attributes, _COST), **shares})
    for _name, fields in events:
        if "gen_ai.input.messages" in fields or "gen_ai.output.messages" in fields:
            attributes = {**fields, **attributes}
    indexed, has_gaps = _indexed(attributes)
    options = request_options(attributes)
    if "tools" in indexed:
        options["tools"] = [tool.get("json_schema") or tool for tool in indexed["tools"]]
    prompt = first(attributes, _PROMPT) or indexed.get("prompt") or _event_prompt(events)
    whole = unpacked(first(attributes, _INPUT))
    if prompt and type(whole) is dict:
        options = {**settings_in(whole), **options}
    reply = _reply(attributes, indexed, events)
    if first(attributes, _ENDINGS) in ("error", ["error"], '["error"]'):
        span.error, reply = span.error or "the reply ended with error", None
    sketch_call(span, unpacked(prompt) or whole, reply, options)
    if has_gaps or is_cut_off(prompt):
        span.prompt_fault = "cut_off"


def total_cost(shares: Record) -> float | None:
    """From costs by kind of token, with or without their total. None if none is given."""
    known = {name: cost for name, share in shares.items() if (cost := number(share)) is not None}
    return known.get("total") or known.get("total_cost") or (sum(known.values()) if known else None)


def _reply(attributes: Record, indexed: dict[str, list[Record]], events: list[Event]) -> Any:
    if reply := first(attributes, _REPLY):
        return reply
    text, calls = first(attributes, ("ai.response.text", "ai.response.object")), attributes.get("ai.response.toolCalls")
    if text or calls:
        return {"role": "assistant", "content": text, "tool_calls": listed(calls)}
    for name, fields in events:
        if name == "gen_ai.choice":
            return event_message("assistant", fields)
    whole = first(attributes, _OUTPUT)
    turns = [{"role": "assistant", **turn} for turn in indexed.get("reply", ())]
    turns = [turn for turn in turns if is_message(turn)]
    return whole if not turns or mapping(whole).get("object") == "response" else turns


def _event_prompt(events: list[Event]) -> list[Record]:
    return [
        event_message(name.split(".")[1], fields)
        for name, fields in events
        if name.startswith("gen_ai.") and name.endswith(".message")
    ]


def event_message(role: str, fields: Record) -> Record:
    fields = mapping(fields.get("gen_ai.event.content")) or fields
    said = fields.get("message", fields.get("content"))
    content = unpacked(said)
    if type(content) is dict and ("message" in fields or is_message(content)):
        return {"role": role, **content}
    is_parts = type(content) is list and any(map(is_part, content))
    extras = {"tool_calls": fields.get("tool_calls"), "tool_call_id": fields.get("id")}
    return {"role": role, "content": content if is_parts else said, **extras}


def _indexed(attributes: Record) -> tuple[dict[str, list[Record]], bool]:
    """Lists that were flattened into keys such as gen_ai.prompt.10.role, and whether the prompt's has holes."""
    trees: dict[Any, Any] = {}
    for key, value in attributes.items():
        if path := _path(key):
            node = trees
            for step in path[0]:
                node = node.setdefault(step, {})
            node[path[1]] = value
    turns = trees.get("prompt", ())
    has_gaps = bool(turns) and (max(turns) >= len(turns) or any(not _is_whole(turn) for turn in turns.values()))
    return {name: _with_lists(tree) for name, tree in trees.items()}, has_gaps


def _is_whole(turn: Record) -> bool:
    return "role" in turn or len(turn) > 1 or "user" in turn


@lru_cache(maxsize=8192)
def _path(key: str) -> tuple[tuple[str | int, ...], str] | None:
    for prefix, name in _INDEXED.items():
        if key.startswith(prefix + "."):
            steps = [step for step in key[len(prefix) + 1 :].split(".") if step not in _PADDING]
            if len(steps) > 1 and steps[0].isdecimal():
                return (name, *(int(step) if step.isdecimal() else step for step in steps[:-1])), steps[-1]
    return None


def _with_lists(node: dict[Any, Any]) -> Any:
    if type(next(iter(node), None)) is int:
        return [_with_lists(node[index]) for index in sorted(node)]
    for key, value in node.items():
        if type(value) is dict:
            node[key] = _with_lists(value)
    return node
