"""OpenAI's chat completions, which nearly every provider and local server speaks."""

from typing import Any

from msgspec.structs import replace

from jc_pipeline.core.calls import ChatRequest, Message, Tool, ToolCall
from jc_pipeline.core.dialects.values import first, listed, mapping
from jc_pipeline.core.questions import Response, TokenLogprob, Usage
from jc_pipeline.models.wire import validation
from jc_pipeline.models.wire.validation import as_text, is_number, member

# What else in a logged body shapes a reply, with other dialects' names for it. Nothing unlisted is ever sent again,
# since a body can also hold keys, headers and users' ids.
EXTRAS = {
    "stop": ("stop", "stop_sequences", "stopSequences"),
    "top_p": ("top_p", "topP"),
    "top_k": ("top_k", "topK"),
    "frequency_penalty": ("frequency_penalty", "frequencyPenalty"),
    "presence_penalty": ("presence_penalty", "presencePenalty"),
    **{name: (name,) for name in ("parallel_tool_calls", "reasoning_effort", "verbosity", "seed", "logit_bias")},
    **{name: (name,) for name in ("min_p", "repetition_penalty", "chat_template_kwargs")},
}


def with_extras(request: ChatRequest, body: dict[str, Any]) -> ChatRequest:
    """The request, with what its original body said that the parser has no field for."""
    text = mapping(body.get("text"))  # the Responses API nests these
    body = {"reasoning_effort": member(body, "reasoning", "effort"), "verbosity": text.get("verbosity")} | body
    extras = {name: value for name, keys in EXTRAS.items() if (value := first(body, keys)) not in (None, [], {})}
    tools = (mapping(member(tool, "function") or tool) for tool in listed(body.get("tools")))
    strict = {as_text(tool.get("name")): tool["strict"] for tool in tools if isinstance(tool.get("strict"), bool)}
    if not request.tools:
        extras.pop("parallel_tool_calls", None)  # OpenAI refuses it with no tools
    elif strict:
        extras["tools"] = [_encode_tool(tool, strict.get(tool.name)) for tool in request.tools]
    schema = mapping(member(body, "response_format", "json_schema") or text.get("format"))
    if request.response_schema and schema.get("name"):
        about = {key: schema[key] for key in ("name", "description", "strict") if schema.get(key) is not None}
        extras["response_format"] = {"type": "json_schema", "json_schema": about | {"schema": request.response_schema}}
    return replace(request, extras=extras)


def encode_request(request: ChatRequest, model: str | None) -> dict[str, Any]:
    body: dict[str, Any] = {"model": model, "messages": _encode_messages(request.messages)}
    if request.tools:
        body["tools"] = [_encode_tool(tool) for tool in request.tools]
        if request.tool_choice in ("auto", "required", "none"):
            body["tool_choice"] = request.tool_choice
        elif request.tool_choice:
            body["tool_choice"] = {"type": "function", "function": {"name": request.tool_choice}}
    if request.response_schema:
        schema = {"name": "reply", "schema": request.response_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif request.response_schema is not None:
        body["response_format"] = {"type": "json_object"}
    sampling = {"temperature": request.temperature, "max_tokens": request.max_tokens}
    return body | {name: value for name, value in sampling.items() if value is not None} | request.extras


def _encode_tool(tool: Tool, strict: bool | None = None) -> dict[str, Any]:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function if strict is None else function | {"strict": strict}}


def _encode_messages(messages: list[Message]) -> list[dict[str, Any]]:
    """Some dialects log no call ids. This API needs them, so results are matched to calls by name and order."""
    encoded = []
    unanswered: dict[str, ToolCall] = {}
    for position, message in enumerate(messages):
        wire: dict[str, Any] = {"role": message.role, "content": message.content}
        if message.tool_calls:
            unanswered = {}
            for number, call in enumerate(message.tool_calls):
                usable = call.id and call.id not in unanswered
                unanswered[str(call.id) if usable else f"call{position % 1000:03}{number:02}"] = call
            wire |= {"content": message.content or None, "tool_calls": [_encode_call(*c) for c in unanswered.items()]}
        elif message.role == "tool" and unanswered:
            named = [call_id for call_id, call in unanswered.items() if call.name == message.name]
            call_id = message.tool_call_id if message.tool_call_id in unanswered else (named or list(unanswered))[0]
            del unanswered[call_id]
            wire["tool_call_id"] = call_id
        elif message.role == "tool":
            wire = {"role": "user", "content": f"Result of {message.name or 'a tool'}:\n{message.content}"}
        encoded.append(wire)
    return encoded


def _encode_call(call_id: str, call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": as_text(call.arguments) or "{}"}
    return {"id": call_id, "type": "function", "function": function}


def decode_reply(body: Any, usage: Usage | None = None, logprobs: bool = True) -> Response:
    """Never raises: a reply that cannot be read becomes an error."""
    choice = member(body, "choices", 0)
    wire = member(choice, "message")
    calls = member(wire, "tool_calls") or []
    named = isinstance(calls, list) and all(isinstance(member(call, "function", "name"), str) for call in calls)
    if not isinstance(wire, dict) or not named:
        return validation.response_of(body, usage, error=validation.NO_REPLY)
    content = wire.get("content")
    if isinstance(content, list):
        content = "".join(as_text(member(part, "text")) for part in content)
    if not content and not calls and wire.get("refusal"):
        return validation.response_of(body, usage, error=validation.REFUSED)
    message = Message("assistant", as_text(content), [_decode_call(call) for call in calls])
    reason = said if (said := as_text(choice.get("finish_reason"))).isidentifier() else None
    tokens = _token_logprobs(choice) if logprobs else None
    return validation.response_of(body, usage, message=message, logprobs=tokens, finish_reason=reason)


def _decode_call(wire: dict[str, Any]) -> ToolCall:
    arguments = wire["function"].get("arguments")
    if isinstance(arguments, str):
        decoded = validation.parsed(arguments.encode(errors="replace") or b"{}")
        arguments = arguments if decoded is None else decoded
    return ToolCall(wire["function"]["name"], arguments, as_text(wire.get("id")) or None)


def _token_logprobs(choice: Any) -> list[TokenLogprob] | None:
    entries = member(choice, "logprobs", "content")
    if not isinstance(entries, list):
        return None
    pairs = [(member(entry, "token"), member(entry, "logprob")) for entry in entries]
    if not all(isinstance(token, str) and is_number(logprob) and logprob < 1e-3 for token, logprob in pairs):
        return None
    return [TokenLogprob(token, min(0.0, float(logprob))) for token, logprob in pairs] or None
