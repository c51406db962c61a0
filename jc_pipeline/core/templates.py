"""Whether a request is like those that were judged and, if so, its state. Cases and live routing both ask `split`."""

import re
from collections.abc import Iterator
from functools import lru_cache

import msgspec

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.digest import digest
from jc_pipeline.core.questions import State
from jc_pipeline.core.replies.declared import offer_of
from jc_pipeline.core.secrets import REMOVED, json_without_secrets, without_secrets
from jc_pipeline.core.variables import MARK, masked

ANY, ABSENT = "*", ""
SENTENCE = re.compile(r"\S.*?(?:[.!?:](?=\s)|[\u3002\uff1a]|$)", re.MULTILINE)
_SNAPSHOT = re.compile(r"[-@](?:\d{4}-?\d\d-?\d\d|\d{3,4})$")
_STATE_WITH_DATES = ("dates_and_ids", "input")
_OPENING_TURNS, _LATEST_TURNS = 2, 150

Turns = list[tuple[str, str]]


class Wording(msgspec.Struct, frozen=True, omit_defaults=True):
    """The text that one message has in every call: at its start, in order within it, and at its end."""

    start: str = ""
    inner: tuple[str, ...] = ()
    end: str = ""

    @property
    def pieces(self) -> list[str]:
        return [piece for piece in (self.start, *self.inner, self.end) if piece]

    def remainder(self, text: str, dated: list[str] | None = None) -> str | None:
        """What is left of the text without the wording, or None if it does not have it.

        Sentences of the wording that hold a date or an id are added to `dated`, as the text has them.
        """
        if not (self.start or self.inner or self.end):
            return text.strip()
        values: list[str] = []
        with_marks = [piece for piece in self.pieces if MARK in piece]
        text = masked(text.strip(), values, with_marks) if with_marks else text.strip()
        if not (text.startswith(self.start) and text.endswith(self.end, len(self.start))):
            return None
        text, parts = text[len(self.start) : len(text) - len(self.end)], [self.start]
        for piece in self.inner:
            before, found, text = text.partition(piece)
            if not found:
                return None
            parts += (before, piece)
        parts += (text, self.end)
        left, unused = [], iter(values)
        for place, part in enumerate(parts):
            if place % 2:
                left.append((_filled(part, unused) if values else part).strip())
            elif values:
                lines = [_filled(line, unused) for line in _lines_with_marks(part)]
                if dated is not None:
                    dated += lines
        return "\n\n".join(filter(None, left))


def _filled(text: str, values: Iterator[str]) -> str:
    return re.sub(MARK, lambda _mark: next(values), text)


@lru_cache(maxsize=256)
def _lines_with_marks(wording: str) -> list[str]:
    return [line for line in re.split(r"\n|(?<=[.!?]) ", wording) if MARK in line]


class Rest(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a message holds besides its wording: fixed words beside its variables, and how much stands among them."""

    words: Wording = Wording()
    most_words: int | None = None
    most_sentences: int | None = None
    most_lines: int | None = None

    def admits(self, rest: str) -> bool:
        variables = self.words.remainder(rest)
        return (
            variables is not None
            and (self.most_words is None or len(variables.split()) <= self.most_words)
            and (self.most_sentences is None or len(SENTENCE.findall(rest)) <= self.most_sentences)
            and (self.most_lines is None or lines_in(rest) <= self.most_lines)
        )


def lines_in(text: str) -> int:
    return sum(1 for line in text.splitlines() if line.strip())


class Template(msgspec.Struct, frozen=True, omit_defaults=True):
    """One version of a site. The empty template admits any request and takes nothing out."""

    system: Wording = Wording()
    closed_system: bool = False  # the system prompt is its wording and nothing more
    examples: tuple[tuple[str, str], ...] = ()  # the role and text of turns that open every conversation
    first: Wording = Wording()  # of the first turn after those
    last: Wording = Wording()  # of the last turn, where there are several
    conversation: bool = False  # states are lists of turns, even of one
    logged_late: bool = False  # the logged prompts go on past the decision
    system_rest: Rest = Rest()
    first_rest: Rest = Rest()
    last_rest: Rest = Rest()
    fewest_turns: int = 1
    most_turns: int | None = None
    later_system: tuple[Wording, ...] = (Wording(),)  # a system turn after the opening must have one of these
    closed_later_system: bool = False
    models: tuple[str, ...] = ()  # the main model, as it answered and as it was asked for
    settings: dict[str, tuple[str, ...]] | None = None  # for each key of `settings_of`, what it may be
    offer: tuple[str, ...] = ()  # all that a policy of format 1 knows of the tools and schema
    most_chars: int | None = None  # of a conversation's state, which then keeps its opening and its latest turns

    @property
    def wording(self) -> str:
        examples = [f"{role}: {text}" for role, text in self.examples]
        return "\n\n".join([*self.system.pieces, *examples, *self.first.pieces, *self.last.pieces])

    @property
    def has_marks(self) -> bool:
        """Without any, it takes every request for its own."""
        return bool(self.wording or self.settings)

    @property
    def strictness(self) -> int:
        """Where two templates admit a request, it is of the one that says more."""
        return len(self.wording) + len(self.later_system)


def system_and_turns(request: ChatRequest) -> tuple[str, Turns]:
    """The opening system text, then the role and text of every other message."""
    messages = request.messages
    start = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    if start == len(messages):
        start = max(start - 1, 0)  # a prompt that is all system text holds its input there
    system = "\n\n".join(message.content.strip() for message in messages[:start])
    return system, [(message.role, turn_text(message)) for message in messages[start:]]


def turn_text(message: Message) -> str:
    """Call ids are left out: they are random, and would make equal states look different."""
    text = message.content.strip()
    if message.name and message.role in ("user", "assistant") and text:
        text = f"{message.name}: {text}"
    if not message.tool_calls:
        return text
    calls = (
        f"{call.name}({msgspec.json.encode(call.arguments or {}, order='sorted').decode()})"
        for call in message.tool_calls
    )
    return "\n".join(filter(None, (text, *calls)))


def later_system_turns(turns: Turns) -> list[str]:
    return [text for role, text in turns[1:] if role == "system"]


def settings_of(request: ChatRequest) -> dict[str, str]:
    """All that shapes a reply besides the messages and the model, under names that a person can read."""
    settings = {}
    for tool in request.tools:
        settings[f"the tool {tool.name}"] = _fingerprint(tool.description)
        settings[f"the arguments of {tool.name}"] = _fingerprint(tool.parameters)
    if request.tools and request.tool_choice not in (None, "auto"):
        settings["tool_choice"] = str(request.tool_choice)
    if request.response_schema is not None:
        settings["the schema"] = _fingerprint(request.response_schema)
    return settings


def _fingerprint(value: object) -> str:
    return _masked_digest(msgspec.json.encode(value, order="sorted"))


@lru_cache(maxsize=4096)
def _masked_digest(encoded: bytes) -> str:
    return digest(masked(json_without_secrets(encoded).decode()))[:12]


def is_same_model(asked: str | None, known: tuple[str, ...]) -> bool:
    """A name with no date stands for any of its snapshots. Nothing can be said where either side names no model."""
    if not (asked and known):
        return True
    name, names = _bare(asked), [_bare(model) for model in known]
    return name in names or name.removesuffix("-latest") in (_SNAPSHOT.sub("", model) for model in names)


def _bare(model: str) -> str:
    return model.rpartition("/")[2].casefold()


class Unlike(msgspec.Struct, frozen=True):
    """Stands in place of a state. `part` says what is new, and holds nothing that a user wrote."""

    part: str


def split(template: Template, request: ChatRequest) -> State | None:
    """The state of a request, or None if it is not of this version."""
    state = state_or_difference(template, request)
    return None if isinstance(state, Unlike) else state


def state_or_difference(template: Template, request: ChatRequest) -> State | Unlike:
    state = _state_or_difference(template, request)
    # Searching every request for secrets would slow those that are only relayed.
    if isinstance(state, Unlike) and REMOVED.encode() in msgspec.json.encode(template):
        return _state_or_difference(template, without_secrets(request))
    return state


def _state_or_difference(template: Template, request: ChatRequest) -> State | Unlike:
    if part := _difference_around_text(template, request):
        return Unlike(part)
    system_text, turns = system_and_turns(_without_middle(template, request))
    if part := _difference_in_turns(template, turns):
        return Unlike(part)
    dated: list[str] = []
    system = template.system.remainder(system_text, dated)
    if system is None or (system and template.closed_system) or not template.system_rest.admits(system):
        return Unlike("the system prompt")
    turns = turns[len(template.examples) :]
    ends = ((0, template.first, template.first_rest), (-1, template.last, template.last_rest))
    for index, wording, rest in ends[: len(turns)]:
        text = wording.remainder(turns[index][1], dated)
        if text is None or not rest.admits(text):
            return Unlike(f"the wording of the {'last' if index else 'first'} turn")
        turns[index] = (turns[index][0], text)

    kept = [(role, text) for role, text in (("system", system), *turns) if text]
    if not kept:
        return Unlike("an empty prompt")
    state: State = "\n\n".join(text for _role, text in kept)
    if template.conversation or sum(role != "system" for role, _text in kept) > 1:
        state = [{"role": role, "content": text} for role, text in _within(kept, template.most_chars)]
    return dict(zip(_STATE_WITH_DATES, ("\n".join(dated), state), strict=True)) if dated else state


def _without_middle(template: Template, request: ChatRequest) -> ChatRequest:
    """Less the turns that neither the state nor any check would have."""
    messages, opening = request.messages, _LATEST_TURNS + len(template.examples) + template.fewest_turns
    if template.most_chars is None or template.most_turns or len(messages) <= opening + 2 * _LATEST_TURNS:
        return request
    latest = len(messages) - 2 * _LATEST_TURNS
    later_system = [message for message in messages[opening:latest] if message.role == "system"]
    return msgspec.structs.replace(request, messages=[*messages[:opening], *later_system, *messages[latest:]])


def _within(turns: Turns, most_chars: int | None) -> Turns:
    """Were each case to hold the whole conversation so far, their size would grow with the square of its length."""
    if most_chars is None:
        return turns
    for start in range(len(turns) - 1, _OPENING_TURNS, -1):
        if (most_chars := most_chars - len(turns[start][1])) < 0 or len(turns) - start >= _LATEST_TURNS:
            return [*turns[:_OPENING_TURNS], ("system", "(Some turns are left out.)"), *turns[start:]]
    return turns


def without_dates(state: State) -> State:
    """Tomorrow's date is in no example, so a model that learns from examples is better off without it."""
    return state["input"] if isinstance(state, dict) and tuple(state) == _STATE_WITH_DATES else state


def _difference_around_text(template: Template, request: ChatRequest) -> str | None:
    if request.lost:
        return f"content that cannot be read ({request.lost.replace('_', ' ')})"
    if not is_same_model(request.model, template.models):
        return "the model"
    if template.offer and (offer := offer_of(request)) and offer != template.offer:
        return "the tools or the schema"
    return next(iter(changed_settings(template, request)), None)


def _difference_in_turns(template: Template, turns: Turns) -> str | None:
    opening = len(template.examples)
    if len(turns) <= opening or tuple(turns[:opening]) != template.examples:
        return "the opening examples"
    for text in later_system_turns(turns):
        rests = (wording.remainder(text) for wording in template.later_system)
        if not any(rest == "" or (rest and not template.closed_later_system) for rest in rests):
            return "a later system turn"
    count = len(turns) - opening
    return None if template.fewest_turns <= count <= (template.most_turns or count) else "the number of turns"


def changed_settings(template: Template, request: ChatRequest) -> list[str]:
    if template.settings is None:
        return []
    known, given = template.settings, settings_of(request)
    changed = []
    for key in dict.fromkeys((*given, *known)):
        allowed, value = known.get(key) or known.get(ANY, ()), given.get(key, ABSENT)
        if value not in allowed and (value == ABSENT or ANY not in allowed):
            changed.append(key)
    return changed
