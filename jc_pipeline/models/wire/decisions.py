"""OpenAI's Decisions API."""

from collections.abc import Mapping
from typing import Any

from jc_pipeline.core.questions import NOUL_OPTIONS, Answer, Question, Request, Response, Usage
from jc_pipeline.models.wire import systemone, validation
from jc_pipeline.models.wire.validation import WireError, as_text, member

_KINDS = {"noul": "predicate", "choice": "choice", "score": "score"}
_ROLES = ("user", "assistant", "system", "developer")
_TOOL_ITEMS = ("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output")


def encode_request(request: Request, model: str | None) -> dict[str, Any]:
    given = request.state if _is_input_list(request.state) else as_text(request.state)
    if request.images:
        turns = given if isinstance(given, list) else [{"role": "user", "content": given}] if given else []
        images = [{"type": "input_image", "image_url": image} for image in request.images]
        given = [*turns, {"role": "user", "content": images}]
    return {"model": model, "input": given, "questions": [_encode_question(*q) for q in request.questions.items()]}


def _is_input_list(state: Any) -> bool:
    def is_item(item: Any) -> bool:
        is_message = member(item, "role") in _ROLES and isinstance(member(item, "content"), str | list)
        return member(item, "type") in _TOOL_ITEMS or (is_message and item.keys() <= {"role", "content", "type"})

    return isinstance(state, list) and bool(state) and all(map(is_item, state))


def _encode_question(name: str, question: Question) -> dict[str, Any]:
    described = {option: as_text(text) for option, text in question.descriptions.items() if text is not None}
    lines = [as_text(question.instructions) or "Judge the input."]
    wire: dict[str, Any] = {"type": _KINDS[question.type], "name": name}
    if question.type == "noul":
        lines += [f"{side.capitalize()} means: {described[side]}" for side in NOUL_OPTIONS if side in described]
    else:
        entries, key = ("choices", "value") if question.type == "choice" else ("levels", "label")
        wire[entries] = [
            {key: option, "description": described[option]} if option in described else {key: option}
            for option in question.options
        ]
    return wire | {"instructions": "\n".join(lines)}


def decode_request(body: Any) -> Request:
    """Questions go by their names, or by position unless each has its own. The value true is the option "true"."""
    questions = member(body, "questions")
    if not isinstance(questions, list) or not questions:
        raise WireError("`questions` is not a list of questions")
    names = [member(wire, "name") for wire in questions]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        names = [str(position) for position in range(len(questions))]
    return Request(body.get("input"), dict(zip(names, map(_decode_question, questions), strict=True)))


def _decode_question(wire: Any) -> Question:
    kind = member(wire, "type")
    if kind == "predicate":
        return Question("noul", wire.get("instructions"), NOUL_OPTIONS)
    entries, key = (member(wire, "choices"), "value") if kind == "choice" else (member(wire, "levels"), "label")
    if kind not in ("choice", "score") or not isinstance(entries, list) or not entries:
        raise WireError("a question is not a predicate, or a choice or score with its options")
    values = [member(entry, key) for entry in entries]
    options = tuple(map(as_text, values))
    if not all(isinstance(value, str | bool) for value in values) or len(set(options)) < len(options):
        raise WireError("a question's options cannot be told apart as text")
    described = {option: entry.get("description") for option, entry in zip(options, entries, strict=True)}
    return Question(kind, wire.get("instructions"), options, {key: text for key, text in described.items() if text})


def decode_reply(body: Any, request: Request, usage: Usage | None = None) -> Response:
    given, asked, by_name = member(body, "answers"), request.questions, None
    if isinstance(given, list):
        by_name = {as_text(member(wire, "name")): wire for wire in given}
        if len(given) == len(asked) and (len(by_name) < len(given) or not by_name.keys() <= asked.keys()):
            by_name = dict(zip(asked, given, strict=True))
    return validation.typed_response(body, request, usage, by_name, _decode_answer)


def _decode_answer(wire: dict[str, Any], question: Question) -> Answer:
    if wire.get("type") != _KINDS[question.type]:
        return validation.invalid("the answer is of another type than the question")
    if question.type == "noul":
        return validation.yes_no_answer(wire.get("probability"))
    entries = wire.get("probabilities") or []
    if not isinstance(entries, list):
        return validation.invalid("the probabilities are not a list")
    shares = {as_text(member(entry, "value")): member(entry, "probability") for entry in entries}
    if question.type == "score":
        return validation.level_answer(question.options, wire.get("score"), shares)
    return validation.option_answer(question.options, wire.get("choice"), shares)


def encode_reply(response: Response, request: Request, asked: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`asked` is the request as it arrived, which gives back absent names and boolean values."""
    wires = (asked or encode_request(request, None))["questions"]
    answers = [
        _encode_answer(response.answers[name], question, wire) | {"name": wire.get("name")}
        for (name, question), wire in zip(request.questions.items(), wires, strict=True)
    ]
    given, written = response.usage.input_tokens or 0, response.usage.output_tokens or 0
    usage = {
        "input_tokens": given,
        "input_tokens_details": {"cached_tokens": response.usage.cached_tokens or 0, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": given + written,
    }
    return {"model": response.version or "unknown", "answers": answers, "usage": usage}


def _encode_answer(answer: Answer, question: Question, asked: Mapping[str, Any]) -> dict[str, Any]:
    wire = systemone.encode_answer(answer, question)
    if wire["type"] == "noul":
        return {"type": "predicate", "probability": wire["noul"]}
    if wire["type"] == "choice":
        values = {as_text(entry["value"]): entry["value"] for entry in asked["choices"]}
        shares = [{"value": values[option], "probability": share} for option, share in wire["probabilities"].items()]
        return wire | {"choice": values[wire["choice"]], "probabilities": shares}
    if wire["type"] == "score":
        del wire["legend"]
        wire["probabilities"] = [
            {"value": position, "label": question.options[position], "probability": share}
            for position, share in enumerate(wire["probabilities"].values())
        ]
    return wire
