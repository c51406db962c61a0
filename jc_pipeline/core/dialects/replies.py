"""A logged output, in any dialect, as a neutral message, with the usage and model that it names."""

from typing import Any

from jc_pipeline.core.calls import Message
from jc_pipeline.core.dialects.messages import ROLES, is_message, is_part, read_message
from jc_pipeline.core.dialects.streams import is_stream, whole_body
from jc_pipeline.core.dialects.values import NOTHING, Record, as_text, first, holds, listed, mapping, unpacked

_USAGE_KEYS = ("usage_metadata", "usage", "usageMetadata", "token_usage", "tokenUsage")
_MODEL_KEYS = ("model", "model_name", "model_version", "modelVersion")
_ECHOED_KEYS = ("tools", "instructions", "text", "tool_choice", "previous_response_id")
_REASON_KEYS = ("finishReason", "stop_reason", "stopReason")
_FAILED = ("error", "ERROR", "MALFORMED_FUNCTION_CALL", "malformed_model_output", "malformed_tool_use")
_ERROR_BODY = frozenset(("error", "type", "status", "status_code", "request_id", "id", "user_id"))
_MORE = frozenset(("tool_calls", "toolCalls", "function_call", "additional_kwargs", "name"))
_BARE_KEYS = ("output", "content", "text", "completion", "message", "messages", "response")
_BARE_SET = frozenset(_BARE_KEYS) - {"messages"}
_ENVELOPE_KEYS = frozenset(
    (
        *_USAGE_KEYS,
        *_MODEL_KEYS,
        *_BARE_KEYS,
        *("tool_calls", "toolCalls", "function_call", "additional_kwargs", "response_metadata", "refusal"),
        *("finish_reason", "stop_reason"),
    )
)


def read_reply(logged: Any) -> Message | None:
    """None if no reply was logged. JSON that is not a known envelope is itself the reply."""
    if type(logged) is str and logged[:1] not in '{["':
        return Message("assistant", logged)
    value = logged if type(logged) is dict else unpacked(logged)
    if type(value) is dict and type(choices := value.get("choices")) is list and choices:  # by far the commonest
        turn = choices[0].get("message") if type(choices[0]) is dict else None
        if type(turn) is dict and type(text := turn.get("content")) is str and text and _MORE.isdisjoint(turn):
            return Message("assistant", text)
    if not value and (value is None or value == {} or value == ""):
        return None
    if type(value) is list and is_stream(value):
        value = whole_body(value)
    turns = (_provider_turns(value) or _framework_turns(value)) if type(value) is dict else _turns(value)
    # A model that was asked for JSON may itself write {"response": ...}.
    if turns is None or (type(logged) is str and type(value) is dict and value.keys() <= _BARE_SET):
        return Message("assistant", as_text(logged))
    if len(turns) == 1:
        said = read_message(turns[0], "assistant")
    else:
        said = _last_turn([message for turn in turns for message in read_message(turn, "assistant")])
    if len(said) == 1 and said[0].role == "assistant":
        return said[0]
    text = "\n".join(message.content for message in said if message.content)
    return Message("assistant", text, [call for message in said for call in message.tool_calls])


def _last_turn(said: list[Message]) -> list[Message]:
    """Some outputs repeat the whole conversation."""
    if len(said) < 2:
        return said
    end = max((index + 1 for index, message in enumerate(said) if message.role == "assistant"), default=len(said))
    start = max((index + 1 for index, message in enumerate(said[: end - 1]) if message.role != "assistant"), default=0)
    return said[start:end]


def _turns(value: Any) -> list[Any] | None:
    if type(value) is dict:
        return _provider_turns(value) or _framework_turns(value)
    if type(value) is not list or not value:
        return None
    if all(type(item) is dict and "finish_reason" in item for item in value):
        return [value[0].get("message") or value[0]]  # alternatives, of which an agent uses the first
    if all(map(is_message, value)) or any(type(item) is dict and item.get("type") == "message" for item in value):
        return value
    return [{"content": value}] if all(map(is_part, value)) else None


def _provider_turns(body: Record) -> list[Any] | None:
    if "choices" in body:
        choice = _head(body["choices"])
        said = choice.get("message") or choice.get("delta") or ("index" in choice and choice.get("text"))
        if said or (type(choice.get("text")) is str and "finish_reason" in choice):
            return [said or choice["text"]]
    if "candidates" in body and type(content := _head(body["candidates"]).get("content")) is dict:
        return [content]
    if "generations" in body and (generation := _head(body["generations"])):
        return [generation.get("message") or generation.get("text")]
    output = body.get("output")
    if type(output) is list and body.get("object") == "response":
        return [item for item in output if type(item) is not dict or item.get("type") != "reasoning"] or [""]
    if body.get("role") == "assistant" and "content" in body:
        return [body]
    return [output["message"]] if type(output) is dict and is_message(output.get("message")) else None


def _framework_turns(body: Record) -> list[Any] | None:
    if is_message(body) and as_text(body.get("role") or "assistant").lower() in ROLES:
        return [body]
    for key in ("message", "content"):
        if type(body.get(key)) is dict and is_message(body[key]):
            return [body[key]]
    if not body.keys() <= _ENVELOPE_KEYS:
        return _turns(body["output"]) if type(body.get("output")) is list and "usage" in body else None
    if body.get("tool_calls") or body.get("toolCalls") or body.get("function_call"):
        return [{**body, "content": first(body, _BARE_KEYS)}]
    inner = [body[key] for key in _BARE_KEYS if body.get(key) is not None]
    return (_turns(unpacked(inner[0])) or [{"content": as_text(inner[0])}]) if len(inner) == 1 else None


def _head(items: Any) -> Record:
    while type(items) is list and items:
        items = items[0]
    return items if type(items) is dict else NOTHING


def reply_facts(body: Record) -> tuple[Record, Any]:
    """The usage and the model named inside a response. Usage is often repeated there, and is taken once."""
    if "generations" in body:
        message = mapping(_head(body["generations"]).get("message"))
        usage, model = reply_facts(mapping(message.get("kwargs")) or message)
        overall = mapping(body.get("llm_output") or body.get("llmOutput"))
        return usage or mapping(first(overall, _USAGE_KEYS)), model or first(overall, _MODEL_KEYS)
    usage = body.get("usage_metadata") or body.get("usage") or first(body, _USAGE_KEYS)
    model = body.get("model") or first(body, _MODEL_KEYS)
    if "response_metadata" in body:
        details = mapping(body["response_metadata"])
        usage, model = usage or first(details, _USAGE_KEYS), model or first(details, _MODEL_KEYS)
    return mapping(usage), model


def tier_in(body: Record) -> Any:
    """The service tier that served a reply, where OpenAI, Anthropic or LangChain puts it."""
    if "generations" in body:
        message = mapping(_head(body["generations"]).get("message"))
        return tier_in(mapping(message.get("kwargs")) or message) or tier_in(mapping(body.get("llm_output")))
    inner = body.get("response_metadata") or body.get("usage")
    return body.get("service_tier") or (tier_in(inner) if type(inner) is dict else None)


def failure_in(body: Record) -> str | None:
    """Some failures come as a reply, with part of an answer in it."""
    choices = body.get("choices") or body.get("candidates") or body.get("generations")
    end = _head(choices) if choices else body
    if end.get("finish_reason") in ("stop", "tool_calls"):
        return None
    if "generation_info" in end or "response_metadata" in end:
        end = mapping(end.get("generation_info") or end.get("response_metadata"))
    reason = end.get("finish_reason") or first(end, _REASON_KEYS)
    if reason in _FAILED or (body.get("status") == "failed" and body.get("object") == "response"):
        error = end.get("error") or body.get("error") or body.get("errorMessage")
        return as_text(mapping(error).get("message") or error) or f"the reply ended with {reason or 'a failure'}"
    if (error := body.get("error")) and (_ERROR_BODY.issuperset(body) or body.get("role") == "assistant"):
        return as_text(error)
    return None


def is_envelope(logged: Any) -> bool:
    """Whether a value that was not read as a reply has a provider's reply inside it."""
    return holds(logged, lambda inner: bool(_provider_turns(inner)))


def settings_echoed(body: Record) -> Record:
    """A Responses API reply repeats its request's tools and instructions, which some logs have nowhere else."""
    return {key: body[key] for key in _ECHOED_KEYS if body.get(key)}


def is_cut_off(logged: Any) -> bool:
    """Whether a text starts as a logged message list or body but is not whole JSON."""
    if type(logged) is not str or logged[:1] not in "[{" or len(logged) < 16:
        return False
    opening = logged[:200]
    looks_logged = any(
        f'"{key}"' in opening for key in ("role", "messages", "choices", "generations", "contents", "lc")
    )
    return looks_logged and not listed(logged) and not mapping(logged) and not logged.rstrip().endswith(("?", ":"))
