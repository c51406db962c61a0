"""The few calls of a site that detection reads in full."""

from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from jc_pipeline.calls import ChatRequest, Message
from jc_pipeline.choices.menus import prompt_text
from jc_pipeline.choices.replies import Parts, parts_of

_RANDOM_ID = 16  # characters; ids such as call_0 come round again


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
    for index in range(len(messages) - 1, 0, -1):
        message = messages[index]
        if message.role != "assistant" or message.content.strip() != text or message.tool_calls != reply.tool_calls:
            continue
        # An agent can repeat itself, but not with the same random call id, and a prompt does not end on its answer.
        if index == len(messages) - 1 or any(len(call.id or "") >= _RANDOM_ID for call in reply.tool_calls):
            return replace(request, messages=messages[:index])
    return request
