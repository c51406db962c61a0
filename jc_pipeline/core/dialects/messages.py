"""One logged message, in any dialect, as neutral messages."""

from typing import Any

from jc_pipeline.core.calls import Message, ToolCall
from jc_pipeline.core.dialects.values import Record, as_text, label, listed, mapping, unpacked

ROLES = {
    **dict.fromkeys(("system", "developer", "systemmessage"), "system"),
    **dict.fromkeys(("user", "human", "humanmessage"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "gpt", "chatbot", "aimessage", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("gemini", "chatgpt"), "assistant"),
    **dict.fromkeys(("observation", "toolresult", "tool_response", "function_response"), "tool"),
    **dict.fromkeys(("tool", "function", "ipython", "toolmessage", "functionmessage"), "tool"),
}
_TEXT = frozenset(("text", "input_text", "output_text", "refusal"))
_TEXT_KEYS = frozenset(("text", "content", "value"))
_THOUGHTS = frozenset(("thinking", "redacted_thinking", "reasoning", "redacted-reasoning", "item_reference"))
_CALLS = frozenset(("tool_use", "tool_call", "tool-call", "function_call", "custom_tool_call", "function", "toolCall"))
_RESULTS = frozenset(
    ("tool_result", "tool-result", "tool_call_response", "function_call_output", "custom_tool_call_output")
)
_ITEMS = _CALLS | _RESULTS | _THOUGHTS | {"message"}
# Gemini and Bedrock name a part by its only key.
_KEYED_CALLS = ("function_call", "functionCall", "toolUse")
_KEYED_RESULTS = ("function_response", "functionResponse", "toolResult")
_KEYED_MEDIA = ("inline_data", "inlineData", "file_data", "fileData", "image", "document", "video")
_KEYED_ASIDES = ("reasoningContent", "cachePoint")
ATTACHMENT = "[attachment not shown]"
_MEDIA = ("image", "image_url", "input_image", "audio", "input_audio", "file", "input_file", "document", "blob")
_MEDIA_KEYS = frozenset(("source", "data", "image_url", "file_id", "file_url", "file_data"))
_EXTRA_KEYS = frozenset(
    ("tool_calls", "toolCalls", "function_call", "additional_kwargs", "refusal", "tool_call_id", "toolCallId", "name")
)
_BODY_KEYS = frozenset(("content", "parts", "contents", "tool_calls", "toolCalls", "function_call"))


def is_message(item: Any) -> bool:
    if type(item) is list:
        return len(item) == 2 and type(item[0]) is str and item[0] in ROLES
    if type(item) is not dict:
        return False
    if "role" in item or "parts" in item:
        return not _BODY_KEYS.isdisjoint(item)
    if "lc" in item:
        return "content" in mapping(item.get("kwargs"))
    kind = item.get("type")
    if type(kind) is str:
        return kind in _ITEMS or (kind.lower() in ROLES and ("content" in item or "data" in item))
    return "value" in item and (as_text(item.get("from")) in ROLES or item.get("from") == "function_call")


def is_part(item: Any) -> bool:
    if type(item) is not dict:
        return False
    kind = item.get("type")
    if type(kind) is str:
        holds_media = kind in _MEDIA and (kind in item or not _MEDIA_KEYS.isdisjoint(item))
        return holds_media or kind in _ITEMS or (kind in _TEXT and not _TEXT_KEYS.isdisjoint(item))
    if len(item) == 1 and _keyed(item, _KEYED_MEDIA):
        return True
    return item.keys() == {"text"} or "toolName" in item or any(key in item for key in _KEYED_CALLS + _KEYED_RESULTS)


def plain_text(item: Any) -> str | None:
    """The text of a part or item that has nothing else, found without translating it. A call or thought has none."""
    if type(item) is not dict:
        return None
    if (kind := item.get("type")) in ("function_call", "reasoning"):
        return ""
    is_result = kind in ("tool_result", "function_call_output")
    text = (item.get("content") or item.get("output")) if is_result else item.get("text") if kind else None
    return text if type(text) is str else None


def read_message(item: Any, default_role: str = "user") -> list[Message]:
    """Usually one message. Tool results inside a turn become messages of their own, and thoughts are dropped."""
    if type(item) is not dict:
        if type(item) is list and is_message(item):
            return read_message({"role": item[0], "content": item[1]})
        return [Message(default_role, as_text(item))]
    if (logged_role := item.get("role")) is None:
        item, logged_role = _unwrapped(item)
    role = (type(logged_role) is str and ROLES.get(logged_role)) or _odd_role(logged_role, item, default_role)
    message, results = Message(role), None
    if (content := item.get("content")) is None:
        content = item.get("parts") or item.get("contents")
    if type(content) is str:
        message.content = content
    elif type(content) is list and (role != "tool" or any(map(is_part, content))):
        results = _read_parts(content, message)
    elif content is not None:
        message.content = as_text(content)
    if not _EXTRA_KEYS.isdisjoint(item):
        _read_extras(item, message)
    if message.content or message.tool_calls or results is None or not content:
        return [*results, message] if results else [message]
    return results


def gist(item: Any) -> tuple[str | None, str]:
    """The role and text of a turn, more cheaply than by translating it."""
    if type(item) is dict:
        role, content = item.get("role"), item.get("content")
        if (
            type(content) is list
            and len(content) == 1
            and type(part := content[0]) is dict
            and part.get("type") == "text"
        ):
            content = part.get("text")
        if type(content) is str and type(role) is str and role in ROLES:
            return ROLES[role], content
    said = read_message(item)
    return (said[-1].role, said[-1].content) if said else (None, "")


def _unwrapped(item: Record) -> tuple[Record, Any]:
    """The fields and role of a message that has no `role` key."""
    kind = as_text(item.get("type"))
    if "lc" in item:
        fields = mapping(item.get("kwargs"))
        return fields, fields.get("role") or fields.get("type") or next(reversed(listed(item.get("id"))), None)
    if kind.lower() in ROLES and kind not in _CALLS:
        return mapping(item.get("data")) or item, kind
    if item.get("from") == "function_call":  # ShareGPT
        calls = unpacked(item.get("value"))
        return {"tool_calls": calls if type(calls) is list else [calls]}, "assistant"
    if "from" in item and "value" in item:
        return {"content": item["value"]}, item["from"]
    if kind in _RESULTS or kind.endswith("_call_output"):
        return {"content": [item]}, "tool"
    if kind in _CALLS or kind in _THOUGHTS or kind.endswith("_call"):
        return {"content": [item]}, "assistant"
    return (item if not _BODY_KEYS.isdisjoint(item) else {"content": [item]}), None


def _odd_role(role: Any, item: Record, default: str) -> str:
    if not role:
        return default
    # LangChain JS puts a tool's name where the role belongs.
    return ROLES.get(as_text(role).lower()) or ("tool" if "additional_kwargs" in item else default)


def _read_extras(item: Record, message: Message) -> None:
    get = item.get
    if message.role == "assistant":
        calls = get("tool_calls") or get("toolCalls")
        if not calls:
            extra = mapping(item["additional_kwargs"]) if "additional_kwargs" in item else item
            calls = extra.get("tool_calls") or (extra.get("function_call") and [extra["function_call"]])
        if calls:
            message.tool_calls = [_tool_call(call) for call in listed(calls) if type(call) is dict]
        elif not message.content:
            message.content = as_text(get("refusal"))
    elif message.role == "tool":
        message.tool_call_id = label(get("tool_call_id") or get("toolCallId"))
    if name := get("name"):
        message.name = label(name)


def _read_parts(parts: list[Any], message: Message) -> list[Message]:
    texts, results = [], []
    for part in parts:
        if type(part) is not dict:
            texts.append(as_text(part))
            continue
        if type(kind := part.get("type")) is not str:
            kind = ""
        if kind in _THOUGHTS or ("thought" in part and part["thought"] is True):
            continue
        if kind in _TEXT or (not kind and part.get("text") is not None):
            text = part.get("text") or part.get("content") or part.get("value") or part.get("refusal")
            texts.append(text if type(text) is str else as_text(text))
        elif kind in _RESULTS or kind.endswith("_call_output"):
            results.append(_tool_result(part))
        elif kind in _CALLS or (not kind and "toolName" in part):
            message.tool_calls.append(_tool_call(part))
        elif call := _keyed(part, _KEYED_CALLS):
            message.tool_calls.append(_tool_call(call))
        elif result := _keyed(part, _KEYED_RESULTS):
            results.append(_tool_result(result))
        elif kind in _MEDIA or _keyed(part, _KEYED_MEDIA):
            texts.append(ATTACHMENT)
        elif kind.endswith("_call"):  # a tool that the provider runs, such as web_search_call
            message.tool_calls.append(ToolCall(kind.removesuffix("_call"), part.get("action"), label(part.get("id"))))
        elif not _keyed(part, _KEYED_ASIDES):
            texts.append(as_text(part))
    message.content = texts[0] if len(texts) == 1 else "\n".join(filter(None, texts))
    return results


def _keyed(part: Record, keys: tuple[str, ...]) -> Record | None:
    return next((part[key] for key in keys if type(part.get(key)) is dict), None)


def _call_id(part: Record) -> str | None:
    get = part.get
    return label(
        get("call_id")
        or get("tool_use_id")
        or get("toolCallId")
        or get("toolUseId")
        or get("tool_call_id")
        or get("tool_id")
        or get("id")
    )


def _tool_call(call: Record) -> ToolCall:
    fields = call["function"] if type(call.get("function")) is dict else call
    if "value" in call and "name" not in fields:
        fields = mapping(call["value"])
    arguments = fields.get("arguments", fields.get("args", fields.get("input")))
    return ToolCall(
        as_text(fields.get("name") or fields.get("toolName") or call.get("function")),
        unpacked(arguments),
        _call_id(call),
    )


def _tool_result(part: Record) -> Message:
    result = next((part[key] for key in ("content", "output", "response", "result", "value") if key in part), None)
    if type(result) is dict and result.keys() == {"type", "value"}:
        result = result["value"]
    message = Message("tool", tool_call_id=_call_id(part), name=label(part.get("name") or part.get("toolName")))
    if type(result) is list and any(map(is_part, result)):
        _read_parts(result, message)
    else:
        message.content = as_text(result)
    if part.get("parts"):  # where Gemini puts a result's images
        message.content += f"\n{ATTACHMENT}"
    return message
