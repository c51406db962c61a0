"""Finds the task of a call that names none, from the conversation that it carries."""

import re
import threading
import time
import uuid
from dataclasses import dataclass

from xxhash import xxh3_64, xxh3_64_intdigest

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.router.recent import MIB, Recent

_TURNS_BYTES, _OPENINGS_BYTES = 7 * MIB, 3 * MIB  # some 20,000 of each
_ALIKE = 16  # conversations under way that have said just the same
_SAME_TASK_S = 300  # within which another site may look at the same words
_OPENING_CHARS = 200
_DIGITS = re.compile(r"\d+")  # a clock or an id in the instructions makes no other site
_NOTHING_SAID = xxh3_64().intdigest()


@dataclass(slots=True)
class Turn:
    """One call of a task."""

    task_id: str
    site: int  # a digest of its instructions
    at: float
    answered_here: int | None = None  # a digest of our own reply
    continued: bool = False

    def answer(self, reply: Message) -> None:
        self.answered_here = _signature(reply)


class Conversations:
    """A call belongs to the task that it continues, or to one in which another site has just seen the same words.

    The first task to open with some words is named after them, so that workers agree without talking.
    """

    def __init__(self) -> None:
        self._turns: Recent[int, tuple[Turn, ...]] = Recent(_TURNS_BYTES, lambda _, turns: 200 * len(turns))
        self._openings: Recent[int, bool] = Recent(_OPENINGS_BYTES)
        self._lock = threading.Lock()

    def turn_of(self, request: ChatRequest) -> Turn:
        said, instructions, earlier = xxh3_64(), "", []
        for message in request.messages:
            if message.role == "assistant":
                earlier.append((said.intdigest(), message))
            elif message.role == "system":
                instructions = instructions or message.content
            else:
                said.update(message.content.encode(errors="replace") + b"\0")
        if said.intdigest() == _NOTHING_SAID:  # a prompt that is all system text holds its input there
            said.update(instructions.encode(errors="replace"))
        key, now = said.intdigest(), time.monotonic()
        marks = instructions[:_OPENING_CHARS], [tool.name for tool in request.tools], request.response_schema is None
        site = xxh3_64_intdigest(_DIGITS.sub("", ascii(marks)).encode())
        with self._lock:
            alike = self._turns.get(key) or ()
            task_id = _seen_elsewhere(alike, site, now) or self._continued(earlier)
            turn = Turn(task_id or self._new(earlier[0][0] if earlier else key), site, now)
            self._turns.put(key, (*alike[1 - _ALIKE :], turn))
        return turn

    def _continued(self, earlier: list[tuple[int, Message]]) -> str | None:
        for key, reply in reversed(earlier):
            if turns := self._turns.get(key):
                ours = _signature(reply)
                turn = max(turns, key=lambda t: (t.answered_here == ours, not t.answered_here, not t.continued, t.at))
                turn.continued = True
                return turn.task_id
        return None

    def _new(self, opening: int) -> str:
        is_repeat = self._openings.get(opening)
        self._openings.put(opening, True)
        return uuid.uuid4().hex[:16] if is_repeat else f"{opening:016x}"


def _seen_elsewhere(turns: tuple[Turn, ...], site: int, now: float) -> str | None:
    been_here = {turn.task_id for turn in turns if turn.site == site}
    others = (turn for turn in reversed(turns) if turn.task_id not in been_here and now - turn.at < _SAME_TASK_S)
    return next((turn.task_id for turn in others), None)


def _signature(reply: Message) -> int:
    return xxh3_64_intdigest(ascii((reply.content.strip(), [call.name for call in reply.tool_calls])).encode())
