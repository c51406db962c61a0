"""The few calls of a site that detection reads in full."""

import re
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from jc_pipeline.calls import ChatRequest, Message
from jc_pipeline.choices.menus.finding import prompt_text
from jc_pipeline.choices.replies import Parts, parts_of

_SENTENCE_WORDS = 8
_RANDOM_ID = re.compile(r"(?=[a-zA-Z]*\d)[a-zA-Z\d]{9}")  # ids such as call_0 come round again


@dataclass
class Call:
    step_id: str
    trace_id: str
    task_id: str
    request: ChatRequest
    reply: Message | None
    complete: bool  # the prompt is logged, and nothing says that a part is missing
    cost_usd: float | None

    @cached_property
    def parts(self) -> Parts:
        return parts_of(self.reply or Message("assistant"))

    @cached_property
    def prompt(self) -> str:
        return prompt_text(self.request)


def before_decision(request: ChatRequest, reply: Message | None) -> ChatRequest:
    """Apps often log their message list after adding to it. The reply, and all that follows it, is cut off."""
    if reply is None:
        return request
    messages = request.messages
    text = reply.content.strip()
    # A label or a bit of JSON can match an earlier turn by chance. A sentence or a random call id hardly can.
    unique = any(_RANDOM_ID.search(call.id or "") for call in reply.tool_calls)
    unique |= text.count(" ") >= _SENTENCE_WORDS and not text.startswith(("{", "`"))
    for index in range(1 if unique else max(1, len(messages) - 1), len(messages)):
        message = messages[index]
        if message.role == "assistant" and message.content.strip() == text and message.tool_calls == reply.tool_calls:
            return replace(request, messages=messages[:index])
    return request
