"""The few calls of a site that detection reads in full."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.menus.finding import prompt_text
from jc_pipeline.core.replies.fields import Parts, parts_of
from jc_pipeline.core.templates import system_and_turns, turn_text

_SENTENCE_WORDS = 8
_BY_CHANCE = 0.01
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
    asked_for: str | None = None  # the request's own name for the model. `request.model` is the one that answered
    opens_task: bool = True  # no earlier call of its task could have written a turn of its prompt

    @property
    def said(self) -> str | None:
        return turn_text(self.reply) if self.reply else None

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
    """Whether the prompts that hold one of the site's replies as a turn always hold their own.

    Earlier turns of a conversation would sometimes hold another, and worked examples would hold others too.
    """
    calls = [call for call in sample if call.reply and call.complete]
    replies = Counter(call.said for call in calls)
    held = [
        (call.said, [text for role, text in system_and_turns(call.request)[1] if role == "assistant"])
        for call in calls
        if not call.cut and call.opens_task
    ]
    suspects = [(own, turns) for own, turns in held if any(turn in replies for turn in turns)]
    by_chance = math.prod(replies[own] / len(calls) for own, _turns in suspects)
    alone = sum(sum(turn in replies for turn in turns) == 1 for _own, turns in suspects)
    return all(own in turns for own, turns in suspects) and alone > len(suspects) / 2 and by_chance < _BY_CHANCE
