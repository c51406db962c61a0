"""The checks that every reply passes before it counts as an answer."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from jc_pipeline.core.dialects.usage import usage_of
from jc_pipeline.core.dialects.values import as_text as as_text
from jc_pipeline.core.options import matcher
from jc_pipeline.core.questions import Answer, Question, Request, Response, Usage

SUM_TOLERANCE = 0.05
# Hosted models round to two decimals, so the pick can trail the top by a step.
ROUNDING = 0.005

NO_REPLY = "invalid reply: it is not of this API"
NO_ANSWER = "no answer to this question"
REFUSED = "the model refused"
_NOT_ANSWERED = Answer(error=NO_ANSWER)


class WireError(ValueError):
    """A request that is not in the shape of its API."""


def parsed(body: bytes) -> Any:
    """The JSON value, or None."""
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        try:
            value = json.loads(body)  # servers written in Python send NaN and -Infinity
            msgspec.json.encode(value)  # refuses half a surrogate pair, which nothing could store
        except (ValueError, RecursionError):
            return None
        return value


def is_number(value: Any) -> bool:
    return type(value) in (float, int) and -1e300 < value < 1e300


def member(value: Any, *path: str | int) -> Any:
    """A value deep in a reply, or None where the reply has another shape."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def invalid(cause: str) -> Answer:
    return Answer(error=f"invalid reply: {cause}")


def yes_no_answer(yes: Any) -> Answer:
    if not is_number(yes) or not 0 <= yes <= 1:
        return invalid("the probability is not between 0 and 1")
    return Answer("true" if yes >= 0.5 else "false", {"true": float(yes), "false": round(1.0 - yes, 15)})


def option_answer(options: Sequence[str], picked: Any, probabilities: Any) -> Answer:
    """An answer from a pick, probabilities or both. Probabilities are kept as given, never repaired."""
    if _is_plainly_sound(options, picked, probabilities):
        return Answer(picked, probabilities)
    option = None if picked is None else matcher(tuple(options)).whole(picked)
    if picked is not None and option is None:
        return invalid("the answer is not one of the options")
    if probabilities is None or probabilities == {}:
        return Answer(option) if option is not None else invalid("it holds no answer")
    shares = _distribution(options, probabilities)
    if isinstance(shares, str):
        return invalid(shares)
    top = max(shares, key=shares.__getitem__)
    if option is not None and shares[option] < shares[top] - 2.2 * ROUNDING:
        return invalid("the answer is not the most probable option")
    return Answer(top if option is None else option, shares)


def _is_plainly_sound(options: Sequence[str], picked: Any, probabilities: Any) -> bool:
    """Nearly every reply passes this, in a third of the time that the forgiving checks take."""
    if type(probabilities) is not dict or tuple(probabilities) != options or picked not in options:
        return False
    shares = probabilities.values()
    if set(map(type, shares)) != {float}:
        return False
    return bool(
        abs(sum(shares) - 1) <= SUM_TOLERANCE and min(shares) >= 0 and probabilities[picked] == max(shares) <= 1
    )


def level_answer(levels: Sequence[str], mean: Any, by_position: Any) -> Answer:
    """The most probable level, or with no probabilities the level nearest to the mean."""
    if not by_position:
        if not is_number(mean) or not 0 <= mean <= len(levels) - 1:
            return invalid("the score is not on the scale")
        return Answer(levels[math.floor(mean + 0.5)])
    found = option_answer([str(position) for position in range(len(levels))], None, by_position)
    if found.probabilities is None:
        return found
    return Answer.most_probable(dict(zip(levels, found.probabilities.values(), strict=True)))


def _distribution(options: Sequence[str], given: Any) -> dict[str, float] | str:
    """Each option's probability in the options' order, or what is wrong with them."""
    if not isinstance(given, dict):
        return "the probabilities are not a map"
    shares = dict.fromkeys(options, 0.0)
    for name, share in given.items():
        option = name if name in shares else matcher(tuple(options)).whole(name)
        if option is None:
            return "a probability is for something that is not an option"
        if not is_number(share) or not 0 <= share <= 1:
            return "a probability is not between 0 and 1"
        shares[option] += share
    total = sum(shares.values())
    if abs(total - 1) > SUM_TOLERANCE and not _lost_in_rounding(list(shares.values())):
        return "the probabilities do not add up to 1"
    return shares if max(shares.values()) <= 1 else "an option has two probabilities"


def _lost_in_rounding(shares: list[float]) -> bool:
    total, above_zero = sum(shares), sum(share > 0 for share in shares)
    rounded = all(abs(share - round(share, 2)) < 1e-9 for share in shares)
    return rounded and above_zero > 0 and 1 - ROUNDING * len(shares) <= total <= 1 + ROUNDING * above_zero


def typed_response(
    body: Any, request: Request, usage: Usage | None, given: Any, read: Callable[[dict[str, Any], Question], Answer]
) -> Response:
    """`given` maps the questions' names to answers for `read`. What cannot be trusted becomes that question's error."""
    answers = dict.fromkeys(request.questions, _NOT_ANSWERED if isinstance(given, dict) else Answer(error=NO_REPLY))
    for name, question in request.questions.items():
        if isinstance(wire := member(given, name), dict):
            answers[name] = Answer(error=REFUSED) if wire.get("type") == "refusal" else read(wire, question)
    return response_of(body, usage, answers=answers)


def response_of(body: Any, usage: Usage | None, **content: Any) -> Response:
    return Response(version=version_of(body), usage=usage or usage_of(body), **content)


def version_of(reply: Any) -> str | None:
    model = member(reply, "model")
    return model if isinstance(model, str) and 0 < len(model) <= 300 and model.isprintable() else None
