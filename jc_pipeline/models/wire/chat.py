"""OpenAI's chat completions, which nearly every provider and local server speaks."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from jc_pipeline.core.calls import ChatRequest, Message, Tool, ToolCall
from jc_pipeline.core.dialects.replies import read_reply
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
CHAT_ONLY = frozenset(  # neither Responses nor Messages has these
    (
        "frequency_penalty",
        "presence_penalty",
        "repetition_penalty",
        "seed",
        "logit_bias",
        "min_p",
        "chat_template_kwargs",
    )
)
LACKS: frozenset[str] = frozenset()


class Ending(NamedTuple):
    """What each API says in its own way about a reply. `said` is the part that holds the message."""

    said: Any
    finish_reason: str | None
    logprobs: Any = None  # an entry for each token, as it came
    thought: bool = False
    refused: bool = False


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


def ending(reply: Any) -> Ending | None:
    """None if it is not a reply of this API."""
    choice = member(reply, "choices", 0)
    said = member(choice, "message")
    calls = member(said, "tool_calls") or []
    named = isinstance(calls, list) and all(isinstance(member(call, "function", "name"), str) for call in calls)
    if not isinstance(said, dict) or not named:
        return None
    content, reason = said.get("content"), as_text(choice.get("finish_reason"))
    return Ending(
        {"role": "assistant", "content": content, "tool_calls": calls},
        reason if reason.isidentifier() else None,
        member(choice, "logprobs", "content"),
        thought=bool(as_text(said.get("reasoning") or said.get("reasoning_content")).strip()),
        refused=bool(said.get("refusal")) and not content and not calls,
    )


def decode_reply(body: Any, usage: Usage | None = None) -> Response:
    return response_from(body, ending(body), usage, logprobs=True)


def response_from(body: Any, end: Ending | None, usage: Usage | None, logprobs: bool) -> Response:
    """For a reply of any of the three APIs. Never raises: one that cannot be read becomes an error."""
    if end is None or end.refused:
        return validation.response_of(body, usage, error=validation.REFUSED if end else validation.NO_REPLY)
    try:
        message = read_reply(end.said) or Message("assistant")
    except RecursionError:
        return validation.response_of(body, usage, error=validation.NO_REPLY)
    for call in message.tool_calls:
        call.arguments = {} if call.arguments == "" else call.arguments
    tokens = _token_logprobs(end.logprobs) if logprobs else None
    return validation.response_of(body, usage, message=message, logprobs=tokens, finish_reason=end.finish_reason)


def _token_logprobs(entries: Any) -> list[TokenLogprob] | None:
    if not isinstance(entries, list):
        return None
    pairs = [(member(entry, "token"), member(entry, "logprob")) for entry in entries]
    if not all(isinstance(token, str) and is_number(logprob) and logprob < 1e-3 for token, logprob in pairs):
        return None
    return [TokenLogprob(token, min(0.0, float(logprob))) for token, logprob in pairs] or None
