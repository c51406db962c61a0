"""OpenAI's Responses API: a request made from one for chat completions, and how its reply ended."""

from typing import Any

from jc_pipeline.core.dialects.values import listed
from jc_pipeline.models.wire.chat import CHAT_ONLY, Ending
from jc_pipeline.models.wire.validation import member

LACKS = CHAT_ONLY | {"stop", "top_k"}
_FEWEST_TOKENS = 16  # a lower limit is refused
_CUT = {"max_output_tokens": "length", "content_filter": "content_filter"}


def from_chat(chat: dict[str, Any]) -> dict[str, Any]:
    """A field that this API also has, or that neither does, is passed on."""
    rest = {name: value for name, value in chat.items() if name not in LACKS}
    # Unless it is told not to, the provider keeps each request.
    body = {"input": [item for message in rest.pop("messages") for item in _items(message)], "store": False}
    if tools := rest.pop("tools", None):
        # A tool is strict here unless it says otherwise, and in chat completions it is not.
        body["tools"] = [{"type": "function", "strict": False, **tool["function"]} for tool in tools]
    if forced := member(rest, "tool_choice", "function"):
        rest["tool_choice"] = {"type": "function", **forced}
    if limit := max(rest.pop("max_tokens", 0), rest.pop("max_completion_tokens", 0)):
        body["max_output_tokens"] = max(limit, _FEWEST_TOKENS)
    if effort := rest.pop("reasoning_effort", None):
        body["reasoning"] = {"effort": effort}
    if rest.pop("logprobs", None):
        body["include"] = ["message.output_text.logprobs"]
    text = {"verbosity": rest.pop("verbosity")} if "verbosity" in rest else {}
    if form := rest.pop("response_format", None):
        text["format"] = {"type": form["type"], **form.get("json_schema", {})}
    return body | ({"text": text} if text else {}) | rest


def _items(message: dict[str, Any]) -> list[dict[str, Any]]:
    """A call gets no `id`, which would have to be one that the provider has stored."""
    role, content = message["role"], message["content"]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    calls = [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in message.get("tool_calls", ())]
    if content is None:
        return calls
    return [{"role": role, "content": list(map(_part, content)) if isinstance(content, list) else content}, *calls]


def _part(part: dict[str, Any]) -> dict[str, Any]:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}


def ending(reply: Any) -> Ending | None:
    if member(reply, "object") != "response" or not isinstance(reply.get("output"), list):
        return None
    kinds = [member(item, "type") for item in reply["output"]]
    messages = (item for item in reply["output"] if member(item, "type") == "message")
    parts = [part for message in messages for part in listed(message.get("content"))]
    reason = "tool_calls" if "function_call" in kinds else "stop"
    return Ending(
        reply,
        _CUT.get(str(member(reply, "incomplete_details", "reason")), reason),
        # A call's tokens have no logprobs, so those of the words beside it would overstate how sure the reply is.
        None if "function_call" in kinds else [entry for part in parts for entry in listed(member(part, "logprobs"))],
        thought="reasoning" in kinds and member(reply, "usage", "output_tokens_details", "reasoning_tokens") != 0,
        refused=any(member(part, "type") == "refusal" for part in parts),
    )
