"""Anthropic's Messages API: a request made from one for chat completions, and how its reply ended."""

import re
from itertools import groupby, takewhile
from typing import Any

from jc_pipeline.core.dialects.values import mapping
from jc_pipeline.models.wire.chat import CHAT_ONLY, Ending
from jc_pipeline.models.wire.validation import member

LACKS = CHAT_ONLY | {"logprobs", "top_logprobs", "verbosity"}
_TOOL_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_REASONS = {"max_tokens": "length", "model_context_window_exceeded": "length", "tool_use": "tool_calls"}


def from_chat(chat: dict[str, Any]) -> dict[str, Any]:
    """A field that this API also has, or that neither does, is passed on."""
    rest = {name: value for name, value in chat.items() if name not in LACKS}
    messages = rest.pop("messages")
    opening = list(takewhile(lambda message: message["role"] == "system", messages[:-1]))
    # There are two roles, which take turns. The results of a turn's calls all come in the next.
    turns = groupby(messages[len(opening) :], lambda message: "assistant" if message["role"] == "assistant" else "user")
    body: dict[str, Any] = {
        "messages": [
            {"role": role, "content": blocks}
            for role, turn in turns
            if (blocks := [block for message in turn for block in _blocks(message)])
        ]
    }
    if system := [block for message in opening for block in _blocks(message)]:
        # The tools and the system prompt recur from case to case. Caching any more would cost and never pay back.
        body["system"] = [*system[:-1], system[-1] | {"cache_control": {"type": "ephemeral"}}]
    choice, parallel = rest.pop("tool_choice", "auto"), rest.pop("parallel_tool_calls", True)
    if tools := rest.pop("tools", None):
        body["tools"] = [_tool(**tool["function"]) for tool in tools]
        forced = member(choice, "function")
        body["tool_choice"] = {"type": "tool", **forced} if forced else {"type": _TOOL_CHOICES[choice]}
        if not parallel and choice != "none":
            body["tool_choice"]["disable_parallel_tool_use"] = True
    if stop := rest.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    output: dict[str, Any] = {}
    if schema := member(rest.pop("response_format", None), "json_schema", "schema"):
        output["format"] = {"type": "json_schema", "schema": schema}
    if (effort := rest.pop("reasoning_effort", None)) == "none":
        body["thinking"] = {"type": "disabled"}
    elif effort:
        output["effort"] = "low" if effort == "minimal" else effort
    return body | ({"output_config": output} if output else {}) | rest


def _tool(parameters: dict[str, Any], **about: Any) -> dict[str, Any]:
    return about | {"input_schema": {"type": "object"} | parameters}


def _blocks(message: dict[str, Any]) -> list[dict[str, Any]]:
    content = message["content"]
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": _id(message["tool_call_id"]), "content": content}]
    parts: Any = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
    blocks: list[dict[str, Any]] = [
        _image(part["image_url"]["url"]) if part["type"] == "image_url" else part for part in parts
    ]
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], dict(mapping(call["function"]["arguments"]))
        blocks.append({"type": "tool_use", "id": _id(call["id"]), "name": name, "input": arguments})
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]  # a blank one is refused


def _id(call_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


def _image(data_url: str) -> dict[str, Any]:
    media_type, _, data = data_url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def ending(reply: Any) -> Ending | None:
    if member(reply, "role") != "assistant" or not isinstance(reply.get("content"), list):
        return None
    return Ending(
        {"role": "assistant", "content": reply["content"]},
        _REASONS.get(str(reply.get("stop_reason")), "stop"),
        thought=any(member(block, "type") in ("thinking", "redacted_thinking") for block in reply["content"]),
        refused=reply.get("stop_reason") == "refusal",
    )
