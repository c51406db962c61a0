"""What a chat server does not accept, learnt from its refusals, and a request changed to suit it."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from jc_pipeline.models.failures import NO_SYSTEM_ROLE, Rejected
from jc_pipeline.models.wire.chat import EXTRAS

THINKING_OFF = {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}}
_OPTIONAL = (*THINKING_OFF, "temperature", "logprobs", "provider")
_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class Quirks(msgspec.Struct, frozen=True):
    api: str
    top_logprobs: int = 20
    length_field: str = "max_tokens"
    refused: frozenset[str] = frozenset()
    no_system_role: bool = False
    signs_calls: bool = False  # Gemini wants its own signature on an earlier tool call, or its placeholder for one
    tools_need_no_reasoning: bool = False

    def applied(self, body: dict[str, Any]) -> dict[str, Any]:
        body = body.copy()
        for name in self.refused:
            body.pop(name, None)
            body.pop(f"top_{name}", None)
        if "top_logprobs" in body:
            body["top_logprobs"] = min(body["top_logprobs"], self.top_logprobs)
        if "max_tokens" in body:
            body[self.length_field] = body.pop("max_tokens")
        if self.no_system_role:
            body["messages"] = _without_system_role(body["messages"])
        if self.signs_calls:
            body["messages"] = list(map(_signed, body["messages"]))
        if self.tools_need_no_reasoning and body.get("tools"):
            body.setdefault("reasoning_effort", "none")
        return body

    def after(self, refusal: Rejected, sent: dict[str, Any], untried: set[str]) -> "Quirks | None":
        """The next thing to try: what the refusal asks for, or else leaving out the least needed untried field."""
        hint = refusal.hint
        if self.api == "chat" and "v1/responses" in hint:
            # The other way out, turning reasoning off, would test a different model from the one that was named.
            return None if self.tools_need_no_reasoning else replace(self, api="responses")
        if not self.no_system_role and sent["messages"][0]["role"] == "system" and NO_SYSTEM_ROLE.search(hint):
            return replace(self, no_system_role=True)
        # OpenRouter answers 404 when none of a model's providers takes all the fields.
        if refusal.status not in (400, 403, 422) and "requested parameters" not in hint:
            return None
        if not self.signs_calls and re.search("thought.?signature", hint):
            return replace(self, signs_calls=True)
        if "max_tokens" in untried and "max_completion_tokens" in hint:
            return replace(self, length_field="max_completion_tokens")
        if "logprobs" in hint and (asked := sent.get("top_logprobs", 0)) > 2:
            caps = [int(number) for number in re.findall(r"(?<![\w.])\d{1,2}(?!\w)", hint) if 1 < int(number) < asked]
            if caps or not re.search("support|unknown|unrecogni|not allowed|not permitted|not enabled", hint):
                return replace(self, top_logprobs=max(caps, default=asked // 2))
        hint = hint.replace("effort", "reasoning_effort")  # the other APIs nest it
        optional = [name for name in _OPTIONAL if name in untried]
        named = [name for name in (*_OPTIONAL[:-1], *EXTRAS) if name in untried and name in hint]
        dropped = named[:1] or [name for name in optional if name in THINKING_OFF] or optional[:1]
        return replace(self, refused=self.refused.union(dropped)) if dropped else None


def _without_system_role(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Such a server also wants the two roles to alternate, so the words join the user's next turn."""
    joined: list[dict[str, Any]] = []
    for message in messages:
        role, content = "user" if message["role"] == "system" else message["role"], message["content"]
        if role == "user" and joined and joined[-1]["role"] == role and isinstance(joined[-1]["content"], str):
            text = joined.pop()["content"]
            content = f"{text}\n\n{content}" if isinstance(content, str) else [{"type": "text", "text": text}, *content]
        joined.append(message | {"role": role, "content": content})
    return joined


def _signed(message: dict[str, Any]) -> dict[str, Any]:
    calls = message.get("tool_calls")
    return message | {"tool_calls": [calls[0] | _SIGNATURE, *calls[1:]]} if calls else message
