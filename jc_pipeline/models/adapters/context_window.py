"""Catching a server that cuts a long prompt and answers as if nothing had happened, as Ollama does."""

from collections.abc import Awaitable, Callable
from typing import Any

from jc_pipeline.models.failures import TooLarge
from jc_pipeline.models.wire.validation import as_text

Messages = list[dict[str, Any]]

_SMALLEST_WINDOW = 128
_PADDING = " one two three four five six seven eight nine ten" * 4
_SLACK = 4
_SHORT_CONVERSATION = 5000  # characters, which fit Ollama's smallest default window of 2,048 tokens


class Window:
    """A suspect token count is tested by adding words to the prompt: only a full window's count stays the same."""

    def __init__(self, count_tokens: Callable[[Messages, Any], Awaitable[int | None]], own_server: bool) -> None:
        self._count_tokens = count_tokens
        self._own_server = own_server
        self._cut_count: int | None = None
        self._counts_tell = True
        self._usual_density = 6.0  # characters a token, which ordinary text stays below
        self._fitted: dict[int, int] = {}  # the characters of prompts that proved whole, by their nearest round count

    async def check(self, body: dict[str, Any], counted: int | None, is_ollama: bool) -> None:
        """Raise TooLarge if the server counted fewer tokens than it was sent."""
        if counted is None or counted < _SMALLEST_WINDOW - _SLACK or not self._counts_tell:
            return
        messages, tools = body["messages"], body.get("tools")
        characters = sum(len(turn["content"]) for turn in messages if isinstance(turn["content"], str))
        density, nearest = characters / counted, round(counted / _SMALLEST_WINDOW) * _SMALLEST_WINDOW
        if len(messages) > 2 or tools:
            characters = len(as_text([messages, tools]))
        # Ollama cuts a prompt to its window, or to half of it and two tokens more.
        is_round = abs(counted - nearest) <= _SLACK
        seems_cut = counted == self._cut_count or (is_round and characters > 1.25 * self._fitted.get(nearest, 0))
        if not (seems_cut or density >= self._usual_density or self._may_lack_turns(messages, characters, is_ollama)):
            return
        if counted == self._cut_count and density >= self._usual_density:
            raise TooLarge
        again = await self._count_tokens(_padded(messages), tools)
        if again is None or abs(again - counted) > _SLACK:
            self._usual_density = max(self._usual_density, density * 1.2)
            self._fitted[nearest] = max(self._fitted.get(nearest, 0), characters)
        elif await self._count_tokens([{"role": "user", "content": "Hello."}], None) == counted:
            self._counts_tell = False  # it reports one count for everything
        else:
            self._cut_count = counted
            raise TooLarge

    def _may_lack_turns(self, messages: Messages, characters: int, is_ollama: bool) -> bool:
        """Dropping the oldest turns leaves no sign in the count, so the longest conversations are all tested."""
        if not (self._own_server or is_ollama) or sum(turn["role"] != "system" for turn in messages) < 2:
            return False
        longest_whole = max(self._fitted.values(), default=0) * (0.6 if is_ollama else 1)  # texts differ in density
        return characters > max(_SHORT_CONVERSATION, longest_whole)


def _padded(messages: Messages) -> Messages:
    """The first turn is padded, because that is the one which a server drops first."""
    first = next((position for position, message in enumerate(messages) if message["role"] != "system"), 0)
    content = messages[first]["content"]
    longer = (
        [*content, {"type": "text", "text": _PADDING}] if isinstance(content, list) else as_text(content) + _PADDING
    )
    return [*messages[:first], messages[first] | {"content": longer}, *messages[first + 1 :]]
