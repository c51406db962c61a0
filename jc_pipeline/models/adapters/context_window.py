"""Catching a server that cuts a long prompt and answers as if nothing had happened, as Ollama does."""

from collections.abc import Awaitable, Callable
from typing import Any

from jc_pipeline.models.failures import TooLarge
from jc_pipeline.models.wire.validation import as_text

Messages = list[dict[str, Any]]

_SMALLEST_WINDOW = 128
_PADDING = " one two three four five six seven eight nine ten" * 4
_SLACK = 4


class Window:
    """A suspect token count is tested by adding words to the prompt: only a full window's count stays the same."""

    def __init__(self, count_tokens: Callable[[Messages, Any], Awaitable[int | None]]) -> None:
        self._count_tokens = count_tokens
        self._size: int | None = None
        self._usual_density = 6.0  # characters a token, which ordinary text stays below
        self._fits = float(_SMALLEST_WINDOW - _SLACK - 1)

    async def check(self, messages: Messages, counted: int | None, tools: Any = None) -> None:
        """Raise TooLarge if the server counted fewer tokens than it was sent."""
        if counted is None or counted <= self._fits:
            return
        if self._size is not None and abs(counted - self._size) <= _SLACK:
            raise TooLarge
        density = sum(len(turn["content"]) for turn in messages if isinstance(turn["content"], str)) / counted
        round_number = -counted % _SMALLEST_WINDOW <= _SLACK
        if not round_number and density < self._usual_density:
            return
        again = await self._count_tokens(_padded(messages), tools)
        if again is None or abs(again - counted) > _SLACK:
            self._usual_density = max(self._usual_density, density * 1.2)
            if round_number:
                self._fits = max(self._fits, counted)
            return
        if await self._count_tokens([{"role": "user", "content": "Hello."}], None) == counted:
            self._fits = float("inf")  # it reports one count for everything, which says nothing
            return
        if round_number or len(messages) <= 2:
            self._size = counted
        raise TooLarge


def _padded(messages: Messages) -> Messages:
    """The first turn is padded, because that is the one which a server drops first."""
    first = next((position for position, message in enumerate(messages) if message["role"] != "system"), 0)
    content = messages[first]["content"]
    longer = (
        [*content, {"type": "text", "text": _PADDING}] if isinstance(content, list) else as_text(content) + _PADDING
    )
    return [*messages[:first], messages[first] | {"content": longer}, *messages[first + 1 :]]
