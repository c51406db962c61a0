"""What the student learns from."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

import msgspec
from msgspec.structs import replace

from jc_pipeline.core.agreement import calls_in
from jc_pipeline.core.calls import ChatRequest, Message, ToolCall

MOST_AHEAD = 64


class Example(msgspec.Struct, gc=False):
    task_id: str
    request: ChatRequest
    reply: Message
    also: list[ToolCall] = []  # the look-ups that the main model went on to make, before a write or a reply to the user
    customer: str | None = None  # where the log says whose task this is

    def replies(self) -> list[Message]:
        """As `agrees` takes them."""
        return [self.reply, Message("assistant", tool_calls=self.also)] if self.also else [self.reply]


def look_ups_ahead(replies: Iterable[Message], look_ups: Collection[str]) -> list[ToolCall]:
    """The look-ups that these replies open with. Given a call's reply and those after it, this is `Example.also`."""
    ahead: list[ToolCall] = []
    for call in islice((call for reply in replies for call in calls_in(reply)), MOST_AHEAD):
        if call.name not in look_ups:
            break
        ahead.append(call)
    return ahead


def examples_in(task_id: str, whole: ChatRequest, look_ups: Collection[str]) -> Iterator[Example]:
    """One for each assistant turn of a finished conversation."""
    messages: Sequence[Message] = whole.messages
    places = [at for at, message in enumerate(messages) if at and message.role == "assistant"]
    for rank, at in enumerate(places):
        ahead = look_ups_ahead((messages[later] for later in places[rank : rank + MOST_AHEAD]), look_ups)
        yield Example(task_id, replace(whole, messages=whole.messages[:at]), messages[at], ahead)
