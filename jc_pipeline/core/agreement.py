"""Whether a whole reply agrees with what the main model did."""

import re
from collections.abc import Collection, Hashable, Iterable
from typing import Any

from jc_pipeline.core.calls import Message, ToolCall
from jc_pipeline.core.dialects.values import unpacked

# Replies that call no tool are compared as calls of these names, which no tool can have.
TEXT, JSON = "(text)", "(json)"
_ACTION = re.compile(
    r"^Action(?: \d+)?: *(?P<name>[\w.-]+)(?:\[(?P<inline>.*)\]\s*\Z| *\n+Action Input: *(?P<below>(?s:.*)))", re.M
)


def agrees(proposed: Message, replies: Iterable[Message], look_ups: Collection[str]) -> bool | None:
    """`replies` are the main model's, from this call on, as far as they are known.

    Look-ups agree if the main model makes each of them before its next write or its next reply to the user. Anything
    else must be the very next reply. None means that the replies end while the main model is still looking things up:
    an audit may wait for more, and at the end of a task it is a disagreement.
    """
    mine = [call_key(call) for call in calls_in(proposed)]
    writes = [key for key in mine if key[0] not in look_ups]
    missing = set(mine)
    for place, reply in enumerate(replies):
        theirs = [call_key(call) for call in calls_in(reply)]
        if place == 0:
            same = len(mine) == len(theirs) and missing == set(theirs)
            if same or writes:
                return same and writes == [key for key in theirs if key[0] not in look_ups]
        for key in theirs:
            if key[0] not in look_ups:
                return False
            missing.discard(key)
            if not missing:
                return True
    return None


def calls_in(reply: Message) -> list[ToolCall]:
    """What a reply does. Words beside a tool call, and the thought before a ReAct action, do nothing."""
    if reply.tool_calls:
        return reply.tool_calls
    text = reply.content.strip()
    if action := _ACTION.search(text):
        inline = action["inline"]
        return [ToolCall(action["name"], unpacked(action["below"]) if inline is None else inline.strip())]
    body = unpacked(text)
    return [ToolCall(JSON, body) if type(body) is dict else ToolCall(TEXT, text)]


def is_react_action(reply: Message) -> bool:
    return not reply.tool_calls and _ACTION.search(reply.content.strip()) is not None


def call_key(call: ToolCall) -> tuple[str, Hashable]:
    return call.name, value_key({} if call.arguments in (None, "") else call.arguments)


def value_key(value: Any) -> Hashable:
    """Equal for equal JSON: the order of keys does not count, 2 is 2.0, and true is not 1."""
    if type(value) is dict:
        return frozenset((key, value_key(item)) for key, item in value.items())
    if type(value) is list:
        return tuple(map(value_key, value))
    return (bool, value) if type(value) is bool else value
