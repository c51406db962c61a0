"""What every source asks of every model, and what comes back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec

from jc_pipeline.core.calls import Message

QuestionType = Literal["choice", "score", "noul"]

# Text, or any JSON value. A conversation is a list of {"role", "content"} objects.
State = Any

NOUL_OPTIONS = ("true", "false")
MAX_OPTIONS = 255


class Question(msgspec.Struct, frozen=True, omit_defaults=True):
    """A closed-set question. A score's options run from lowest to highest; a noul's are `NOUL_OPTIONS`."""

    type: QuestionType
    instructions: Any
    options: tuple[str, ...]
    descriptions: dict[str, Any] = {}

    def offering(self, options: Sequence[str] | None) -> "Question":
        """The question with one case's own options, where it has any."""
        if options is None:
            return self
        descriptions = {option: text for option, text in self.descriptions.items() if option in options}
        return msgspec.structs.replace(self, options=tuple(options), descriptions=descriptions)


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    """Everything that a model is shown. It has no place for a reference or a truth."""

    state: State
    questions: dict[str, Question]
    images: tuple[str, ...] = ()  # data: URLs


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    """One of the question's options, or else an `error`.

    `held_back` is the reason why a readable answer must not be routed, such as an unfamiliar input.
    `confidence` is what a threshold is set on. Unless it is given, it is the chosen option's probability. It is never
    read from a server, because servers mean different things by the word.
    """

    answer: str | None = None
    probabilities: dict[str, float] | None = None
    error: str | None = None
    held_back: str | None = None
    confidence: float | None = None

    def __post_init__(self) -> None:
        if self.confidence is None and self.probabilities and self.answer is not None:
            msgspec.structs.force_setattr(self, "confidence", self.probabilities.get(self.answer))

    @classmethod
    def most_probable(cls, probabilities: Mapping[str, float], held_back: str | None = None) -> "Answer":
        return cls(max(probabilities, key=probabilities.__getitem__), dict(probabilities), held_back=held_back)

    @property
    def failed(self) -> bool:
        """A model that abstains has not failed."""
        return self.answer is None and not self.held_back


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one call took. Input includes cached tokens and output includes reasoning. Unknown is None."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None
    cache_write_tokens: int | None = None


def total(amounts: Iterable[Any]) -> Any:
    """One unknown makes the sum unknown."""
    known = list(amounts)
    return None if None in known else sum(known)


class TokenLogprob(msgspec.Struct, frozen=True, array_like=True, gc=False):
    token: str
    logprob: float


class Response(msgspec.Struct, frozen=True, omit_defaults=True):
    """To a Request, an answer for each question. To a ChatRequest, a whole `message`, or else an `error`.

    When `cached`, `usage` is that of the original call.
    """

    answers: dict[str, Answer] = {}
    version: str | None = None
    usage: Usage = Usage()
    cached: bool = False
    shortened: bool = False
    answered_at: float | None = None  # seconds since 1970
    message: Message | None = None
    confidence: float | None = None  # that the whole message agrees, from a model that can say
    logprobs: list[TokenLogprob] | None = None  # None unless there is a sound one for every token
    held_back: str | None = None  # why a model that has not failed offers no message
    finish_reason: str | None = None
    error: str | None = None

    @property
    def failed(self) -> bool:
        return self.error is not None or any(answer.failed for answer in self.answers.values())


def state_to_columns(state: State) -> tuple[str | None, bool]:
    """The `state` and `structured` columns of a case."""
    if state is None or isinstance(state, str):
        return state, False
    return msgspec.json.encode(state).decode(), True


def state_from_columns(state: str | None, structured: bool | None) -> State:
    return msgspec.json.decode(state) if structured and state is not None else state
