"""The few calls of a site that detection reads in full."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.menus.finding import prompt_text
from jc_pipeline.core.replies.fields import Parts, parts_of

_SENTENCE_WORDS = 8
_ENOUGH_CALLS = 10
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
    cut: bool = False  # the logged prompt held the reply

    @cached_property
    def parts(self) -> Parts:
        return parts_of(self.reply or Message("assistant"))

    @cached_property
    def prompt(self) -> str:
        return prompt_text(self.request)


def before_decision(request: ChatRequest, reply: Message | None, logged_late: bool = False) -> ChatRequest:
    """Apps often log their message list after adding to it. The reply, and all that follows it, is cut off.

    At a site that is `logged_late`, nothing is left of a prompt in which several turns could be the reply.
    """
    if reply is None:
        return request
    messages = request.messages
    text = reply.content.strip()
    # A label or a bit of JSON can match an earlier turn by chance. A sentence or a random call id hardly can.
    unique = any(_RANDOM_ID.search(call.id or "") for call in reply.tool_calls)
    unique |= text.count(" ") >= _SENTENCE_WORDS and not text.startswith(("{", "`"))
    places = _places_of(reply, request)
    if not (unique or logged_late):
        places = [index for index in places if index == len(messages) - 1]
    if not places:
        return request
    return replace(request, messages=messages[: places[0]] if unique or len(places) == 1 else [])


def _places_of(reply: Message, request: ChatRequest) -> list[int]:
    text = reply.content.strip()
    return [
        index
        for index, turn in enumerate(request.messages[1:], 1)
        if turn.role == "assistant" and turn.content.strip() == text and turn.tool_calls == reply.tool_calls
    ]


def is_logged_late(sample: Sequence[Call]) -> bool:
    """Whether every prompt holds its own reply as a turn. Worked examples would hold the other replies too."""
    calls = [(call, call.reply) for call in sample if call.reply and call.complete]
    uncut = [(call.request, reply) for call, reply in calls if not call.cut]
    places = [len(_places_of(reply, request)) for request, reply in uncut]
    if len(calls) < _ENOUGH_CALLS or not all(places) or places.count(1) <= len(places) / 2:
        return False
    replies = [reply for _, reply in calls]
    others = [
        (request, next((each for each in replies if _said(each) != _said(reply)), None)) for request, reply in uncut
    ]
    return sum(other is not None and not _places_of(other, request) for request, other in others) > len(others) / 2


def _said(reply: Message) -> object:
    return reply.content.strip(), reply.tool_calls
