"""TypeSafe's System One, which OpenRouter, local servers and /v1/evaluate gateways also speak."""

from typing import Any

from jc_pipeline.core.questions import NOUL_OPTIONS, Answer, Question, Request, Response, Usage
from jc_pipeline.models.wire import validation
from jc_pipeline.models.wire.validation import WireError, as_text, member

MAX_LEVELS = 10


def encode_request(request: Request, model: str | None) -> dict[str, Any]:
    state = request.state if isinstance(request.state, str | dict | list) else as_text(request.state)
    questions = {name: encode_question(question) for name, question in request.questions.items()}
    body = {"model": model, "state": state, "questions": questions}
    if request.images:
        assets = {f"<image:{number}>": _asset(image) for number, image in enumerate(request.images, 1)}
        body |= {"state": [*assets, state] if state else list(assets), "assets": assets}
    return body


def _asset(image: str) -> dict[str, str]:
    head, _, data = image.partition(",")
    return {"type": "image", "format": "png" if "image/png" in head else "jpeg", "data_base64": data}


def encode_question(question: Question) -> dict[str, Any]:
    described = question.descriptions
    wire: dict[str, Any] = {"type": _wire_type(question)}
    if question.instructions is not None:
        wire["instructions"] = question.instructions
    if wire["type"] == "choice":
        wire["criteria"] = {option: described.get(option) for option in question.options}
    elif wire["type"] == "score":
        wire["criteria"] = [_level(question, position) for position in range(len(question.options))]
    elif described:
        wire["criteria"] = {side: described[side] for side in NOUL_OPTIONS if side in described}
    return wire


def _wire_type(question: Question) -> str:
    return "choice" if question.type == "score" and len(question.options) > MAX_LEVELS else question.type


def _level(question: Question, position: int) -> Any:
    option = question.options[position]
    description = question.descriptions.get(option)
    if description is None:
        return option
    return description if option == str(position) else f"{option}: {as_text(description)}"


def decode_request(body: Any) -> Request:
    """A score's options are "0", "1" and so on, described by its criteria."""
    questions = member(body, "questions")
    if not isinstance(questions, dict) or not questions:
        raise WireError("`questions` is not a map of questions")
    state, images = body.get("state"), []
    assets = body.get("assets")
    for name, asset in assets.items() if isinstance(assets, dict) else ():
        if not isinstance(member(asset, "data_base64"), str):
            raise WireError("an image is not in the body")
        images.append(f"data:image/{'png' if asset.get('format') == 'png' else 'jpeg'};base64,{asset['data_base64']}")
        state = [part for part in state if part != name] if isinstance(state, list) else state
    return Request(state, {name: decode_question(wire) for name, wire in questions.items()}, tuple(images))


def decode_question(wire: Any) -> Question:
    kind, criteria = member(wire, "type"), member(wire, "criteria")
    if kind == "noul" and isinstance(criteria, dict | None):
        options, described = NOUL_OPTIONS, criteria or {}
    elif kind == "choice" and isinstance(criteria, dict) and criteria:
        options, described = tuple(criteria), criteria
    elif kind == "score" and isinstance(criteria, list) and criteria:
        described = {str(position): level for position, level in enumerate(criteria)}
        options = tuple(described)
    else:
        raise WireError("a question is not a choice, score or noul with its criteria")
    descriptions = {option: described[option] for option in options if described.get(option) is not None}
    return Question(kind, wire.get("instructions"), options, descriptions)


def decode_reply(body: Any, request: Request, usage: Usage | None = None) -> Response:
    return validation.typed_response(body, request, usage, member(body, "answers"), _decode_answer)


def _decode_answer(wire: dict[str, Any], question: Question) -> Answer:
    asked = _wire_type(question)
    kind = wire.get("type", asked)
    if question.type == "noul" and kind in ("noul", "boolean"):
        return validation.yes_no_answer(wire.get("noul"))
    if question.type == "score" and kind == "score":
        return validation.level_answer(question.options, wire.get("score"), wire.get("probabilities"))
    if kind == "choice" == asked:
        return validation.option_answer(question.options, wire.get("choice"), wire.get("probabilities"))
    return validation.invalid("the answer is of another type than the question")


def encode_reply(response: Response, request: Request) -> dict[str, Any]:
    """The format has no unknown: a count that is None is 0, and an answer with no probabilities is certain."""
    answers = {name: encode_answer(response.answers[name], question) for name, question in request.questions.items()}
    usage = {"input_tokens": response.usage.input_tokens or 0, "output_tokens": response.usage.output_tokens or 0}
    return {"model": response.version or "unknown", "answers": answers, "usage": usage}


def encode_answer(answer: Answer, question: Question) -> dict[str, Any]:
    if answer.answer is None:
        return {"type": "refusal"}
    given = answer.probabilities or {answer.answer: 1.0}
    shares = {option: given.get(option, 0.0) for option in question.options}
    if question.type == "noul":
        return {"type": "noul", "noul": shares["true"]}
    if question.type == "choice":
        chance = 1 / len(shares)
        confidence = max(0.0, (max(shares.values()) - chance) / (1 - chance)) if chance < 1 else 1.0
        return {"type": "choice", "choice": answer.answer, "probabilities": shares, "confidence": confidence}
    levels = list(enumerate(shares.values()))
    top = question.options.index(answer.answer)
    widest = sum(abs(position - (len(levels) - 1) / 2) for position, _ in levels) / len(levels)
    spread = sum(share * abs(position - top) for position, share in levels)
    return {
        "type": "score",
        "score": sum(position * share for position, share in levels),
        "legend": {str(position): _level(question, position) for position, _ in levels},
        "probabilities": {str(position): share for position, share in levels},
        "confidence": max(0.0, 1 - spread / widest) if widest else 1.0,
    }
