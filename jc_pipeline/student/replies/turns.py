"""A request as the student reads it: its opening and its latest turns, each parsed when first needed."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from datetime import date
from functools import cached_property, lru_cache
from typing import Any

from xxhash import xxh3_64_intdigest

from jc_pipeline.core.agreement import JSON, TEXT, call_key, calls_in, value_key
from jc_pipeline.core.calls import ChatRequest, Message, ToolCall
from jc_pipeline.core.dialects.values import as_text, unpacked
from jc_pipeline.student.replies import values
from jc_pipeline.student.replies.values import Finds

OPENING, LATEST, MOST_CHARS = 4, 96, 3000
Path = tuple[str, ...]


def in_view(messages: list[Message]) -> list[Message]:
    return messages[:OPENING] + messages[max(OPENING, len(messages) - LATEST) :]


def arguments_of(call: ToolCall) -> dict[Path, Any]:
    """By path. Arguments that are not an object have the empty path."""

    def within(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
        if type(value) is dict and (value or not path) and len(path) < 3:
            for key, item in value.items():
                yield from within((*path, key), item)
        else:
            yield path, value

    return {} if call.arguments in (None, "") else dict(within((), call.arguments))


def line_hash(line: str) -> int:
    return xxh3_64_intdigest(line.encode(errors="replace"))


@lru_cache(maxsize=8)
def _instructions(text: str, fixed: frozenset[int]) -> tuple[str, str, date | None]:
    """The lines that many tasks share, the others, and today's date."""
    varying: list[str] = []
    shared: list[str] = []
    for line in text.splitlines():
        (shared if line_hash(line) in fixed else varying).append(line)
    return "\n".join(shared), "\n".join(varying), values.first_date(text)


@lru_cache(maxsize=256)
def quotations(text: str, wanted: tuple[tuple[int, int], ...]) -> list[str]:
    """The pieces of a text that start a word and have these lengths and hashes."""
    starts = [match.start() for match in re.finditer(r"(?<!\w)\S", text)] if wanted else []
    pieces = (text[start : start + size] for size in {size for size, _ in wanted} for start in starts)
    hashes = {hashed for _, hashed in wanted}
    return sorted({piece for piece in pieces if line_hash(piece) in hashes})


class Turn:
    """`origin` is system, user or assistant, or else `call` or `result` and a tool's name."""

    def __init__(self, origin: str, content: Any, today: date | None, call: ToolCall | None = None) -> None:
        self.origin, self.call, self._content, self._today = origin, call, content, today
        self._finds: dict[str, Finds] = {}
        self.features: dict[str, Any] = {}  # what `context` has worked out

    @cached_property
    def body(self) -> Any:
        """None unless the turn is a JSON object or list."""
        body = unpacked(self._content)
        return body if type(body) in (dict, list) else None

    @cached_property
    def text(self) -> str:
        text = as_text(self._content)
        return text if len(text) <= MOST_CHARS else f"{text[: MOST_CHARS // 2]}\n{text[-MOST_CHARS // 2 :]}"

    @cached_property
    def tokens(self) -> list[str]:
        return values.TOKEN.findall(self.text.lower())

    @cached_property
    def stems(self) -> frozenset[str]:
        days = self.finds("date").get("%Y-%m-%d", []) if self.origin == "user" else []
        return frozenset([*map(stem, self.tokens), *(day.value for day in days)])

    @cached_property
    def marks(self) -> set[int]:
        """Hashes of what may tell one customer from another."""
        found = [token for token in set(self.tokens) if not token.isalpha() and values.identifies(token)]
        if self.origin in ("user", "system"):
            found += [name.value for name in self.finds("span")["name"]]
        return set(map(line_hash, found))

    @cached_property
    def key(self) -> Hashable:
        return self.call and call_key(self.call)

    @cached_property
    def given(self) -> list[tuple[Path, Hashable]]:
        arguments = arguments_of(self.call).items() if self.call else ()
        return [
            (path, value_key(one)) for path, value in arguments for one in (value if type(value) is list else [value])
        ]

    def finds(self, family: str) -> Finds:
        if family not in self._finds:
            if family == "leaf":
                self._finds[family] = {} if self.body is None else values.leaves_in(self.body)
            elif family == "date":
                self._finds[family] = values.dates_in(self.text, self._today)
            else:
                find = {"word": values.words_in, "phrase": values.phrases_in, "span": values.spans_in}[family]
                self._finds[family] = find(self.text)
        return self._finds[family]


def stem(token: str) -> str:
    return token.lstrip("#$").removesuffix("s")


class View:
    """`fixed` has the hashes of the instructions' lines that many tasks share. `known` keeps turns between views."""

    def __init__(self, request: ChatRequest, fixed: frozenset[int], known: dict[Hashable, Turn] | None = None) -> None:
        self.request, self._known = request, {} if known is None else known
        messages = in_view(request.messages)
        instructions = "\n".join(message.content for message in messages if message.role == "system")
        self.instructions, varying, self._today = _instructions(instructions, fixed)
        self.turns = [self._turn("system", varying)]
        self.is_stranger = False  # to a student that may have learnt from a single customer
        waiting: list[ToolCall] = []
        for message in messages:
            if message.role == "assistant":
                waiting = self._add_reply(message)
            elif message.role == "tool" or (message.role == "user" and waiting and waiting[0].id == TEXT):
                at = next((at for at, call in enumerate(waiting) if call.id == message.tool_call_id), 0)
                name = waiting.pop(at).name if waiting else message.name
                self.turns.append(self._turn(f"result {name}", message.content.removeprefix("Observation:").strip()))
            elif message.role == "user":
                self.turns.append(self._turn("user", message.content))
        self.by_origin: dict[str, list[Turn]] = defaultdict(list)
        for turn in self.turns:
            self.by_origin[turn.origin].append(turn)
        self.calls = [turn for turn in self.turns if turn.call]

    def _add_reply(self, message: Message) -> list[ToolCall]:
        calls = calls_in(message)
        if calls[0].name in (TEXT, JSON):
            self.turns.append(self._turn("assistant", message.content))
            return []
        self.turns += [self._turn(f"call {call.name}", as_text(call.arguments), call) for call in calls]
        # A ReAct action is answered in the user's turn.
        return list(calls) if message.tool_calls else [ToolCall(calls[0].name, id=TEXT)]

    def _turn(self, origin: str, content: str, call: ToolCall | None = None) -> Turn:
        key = origin, content, self._today
        if key not in self._known:
            self._known[key] = Turn(origin, content, self._today, call)
        return self._known[key]

    @cached_property
    def asked(self) -> list[Turn]:
        """What the user has said, the latest last. The instructions' varying lines come first."""
        return [self.turns[0], *self.by_origin["user"]]

    @property
    def marks(self) -> set[int]:
        return set().union(*(turn.marks for turn in self.asked))

    @cached_property
    def said(self) -> frozenset[str]:
        return frozenset().union(*(turn.stems for turn in self.asked))

    @cached_property
    def used(self) -> dict[Hashable, set[tuple[str, Path]]]:
        """For each value, the arguments that it has been."""
        used = defaultdict(set)
        for turn in self.calls:
            for path, key in turn.given:
                used[key].add((turn.origin.removeprefix("call "), path))
        return dict(used)

    @cached_property
    def spent(self) -> frozenset[str]:
        return frozenset().union(*(turn.stems for turn in self.calls))

    def since_write(self, look_ups: Collection[str]) -> list[Turn]:
        """The calls since anything was changed or the user spoke, the latest first."""
        calls = []
        for turn in reversed(self.turns):
            if turn.origin == "user" or (turn.call and turn.call.name not in look_ups):
                break
            if turn.call:
                calls.append(turn)
        return calls
