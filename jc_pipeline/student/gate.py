"""A gate: which of a chain's models answers a case, and how likely that answer is to agree with the main model.

A study and a router both call `Gate.decide`, one on stored answers and the other on fresh ones.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.digest import digest
from jc_pipeline.core.questions import Answer

STUDENT = "student"  # its name in a chain
_SUREST = 14.0  # log odds


class Said(NamedTuple):
    answer: Answer
    found: float | None = None  # for a whole reply, its `arguments_found`


class Step(msgspec.Struct, frozen=True):
    """A model, and a logistic regression on all that is known once it has answered."""

    model: str
    version: str
    weights: tuple[float, ...]  # of the `clues`
    leanings: dict[str, float]  # added for each answer

    def chance(self, view: Answer, heard: Sequence[Said]) -> float:
        score = sum(weight * clue for weight, clue in zip(self.weights, clues(view, heard), strict=True))
        return 0.5 + math.tanh((score + self.leanings.get(heard[0].answer.answer or "", 0)) / 2) / 2


class Gate(msgspec.Struct, frozen=True):
    student: str  # the version whose view it reads
    steps: tuple[Step, ...]  # the candidate, then any model that must agree with it
    student_answers: bool = False
    bar: float = 1.0  # an answer that is this sure is not passed on to the next step

    @property
    def version(self) -> str:
        return f"gate-{digest(self)[:16]}"

    @property
    def chain(self) -> list[str]:
        """The models whose answers may be used, in the order that they are asked."""
        return [STUDENT] * self.student_answers + [step.model for step in self.steps]

    def decide(self, view: Answer, heard: Sequence[Said]) -> Answer | None:
        """From the student's answer and those of the first so many steps. None asks for the next step's."""
        latest = heard[-1].answer if heard else view
        if latest.answer is None or latest.error or latest.held_back:
            return Answer(latest.answer, error=latest.error, held_back=latest.held_back)
        if not heard:
            return view if self.student_answers and (view.confidence or 0) >= self.bar else None
        first = heard[0].answer
        if latest.answer != first.answer:
            return Answer(first.answer, held_back="the models of its chain disagree")
        chance = self.steps[len(heard) - 1].chance(view, heard)
        if chance < self.bar and len(heard) < len(self.steps):
            return None
        return Answer(first.answer, first.probabilities, confidence=chance)


def clues(view: Answer, heard: Sequence[Said]) -> list[float]:
    """To whether the main model would give the answer that all of `heard` gave."""
    option, found = heard[0].answer.answer or "", heard[0].found
    odds, is_shared = _log_odds((view.probabilities or {}).get(option, 0)), option == view.answer
    known = [1, odds, is_shared, odds * is_shared, found or 0, found == 1]
    for answer, _ in heard:
        known += [0, 0] if answer.confidence is None else [1, _log_odds(answer.confidence)]
    return [float(clue) for clue in known]


def _log_odds(chance: float) -> float:
    least = math.exp(-_SUREST)
    return math.log(max(chance, least) / max(1 - chance, least))


def arguments_found(request: ChatRequest, reply: Message | None) -> float | None:
    """The share of a reply's argument values that stand somewhere in the conversation. It is 1 if there are none."""
    if reply is None:
        return None
    values = set(_values([call.arguments for call in reply.tool_calls]))
    if not values:
        return 1.0
    earlier = _values([call.arguments for message in request.messages for call in message.tool_calls])
    text = "\n".join([*(message.content.casefold() for message in request.messages), *earlier])
    return sum(value in text for value in values) / len(values)


def _values(arguments: Any) -> Iterator[str]:
    pending = [arguments]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif value is not None and not isinstance(value, bool):
            yield str(value).casefold()
