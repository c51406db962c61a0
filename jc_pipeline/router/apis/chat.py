"""OpenAI's Chat Completions, and the providers that copy it."""

import re
import time

from jc_pipeline.core.calls import Message
from jc_pipeline.core.dialects.values import Record, as_text, listed, mapping
from jc_pipeline.core.routing_marks import ROUTED
from jc_pipeline.router.apis.events import event_stream

_CANNOT_GIVE = ("logprobs", "audio", "functions", "web_search_options")
# Gemini 3 refuses a tool call of the current turn that has no thought signature, and accepts this one.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_SIGNS_CALLS = re.compile(r"gemini-(?![12]\b)", re.IGNORECASE)
_NINE_CHARACTER_IDS = re.compile(r"stral\b|mixtral", re.IGNORECASE)
# These want their own reasoning back with each tool call.
_THINKS_ALOUD = re.compile(r"reasoner|thinking", re.IGNORECASE)
_NO_TOKENS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def can_take(request: Record, reply: Message | None) -> bool:
    if any(map(request.get, _CANNOT_GIVE)) or request.get("n") not in (None, 1):
        return False
    if not (reply and reply.tool_calls):
        allowed = listed(
            request.get("guided_choice") or mapping(request.get("structured_outputs")).get("choice")
        )  # vLLM
        return not (reply and allowed) or reply.content in allowed
    return not (
        mapping(request.get("thinking")).get("type") == "enabled"
        or _THINKS_ALOUD.search(as_text(request.get("model")))
        or any(mapping(turn).get("reasoning_content") for turn in listed(request.get("messages")))
    )


def body(request: Record, reply: Message, model: str, token: str) -> Record:
    main_model = as_text(request.get("model"))
    short_ids = _NINE_CHARACTER_IDS.search(main_model)
    calls = [
        {
            "id": f"{token[-7:]}{place:02}" if short_ids else f"call_{ROUTED}{token[-20:]}{place:02}",
            "type": "function",
            "function": {"name": call.name, "arguments": as_text(call.arguments or {})},
            **({"extra_content": _NO_SIGNATURE} if _SIGNS_CALLS.search(main_model) else {}),
        }
        for place, call in enumerate(reply.tool_calls)
    ]
    message: Record = {"role": "assistant", "content": reply.content or None, "refusal": None}
    choice = {
        "index": 0,
        "message": message | {"tool_calls": calls} if calls else message,
        "logprobs": None,
        "finish_reason": "tool_calls" if calls else "stop",
    }
    head = {"id": f"chatcmpl-{ROUTED}{token}", "object": "chat.completion", "created": int(time.time())}
    return head | {"model": model, "choices": [choice], "usage": _NO_TOKENS}


def stream(request: Record, body: Record) -> bytes:
    head = {key: body[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    [choice] = body["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": place, **call} for place, call in enumerate(delta["tool_calls"])]
    chunks = [
        head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
    ]
    if mapping(request.get("stream_options")).get("include_usage"):
        chunks.append(head | {"choices": [], "usage": _NO_TOKENS})
    return event_stream(chunks) + b"data: [DONE]\n\n"


def restore_signatures(request: Record) -> bool:
    """On our own earlier tool calls, since clients drop fields that they do not know. Says whether any had lost it."""
    if not _SIGNS_CALLS.search(as_text(request.get("model"))):
        return False
    calls = (call for turn in listed(request.get("messages")) for call in listed(mapping(turn).get("tool_calls")))
    bare = [call for call in calls if ROUTED in as_text(call.get("id")) and not call.get("extra_content")]
    for call in bare:
        call["extra_content"] = _NO_SIGNATURE
    return bool(bare)
