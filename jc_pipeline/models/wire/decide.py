"""The /v1/decide route of open-spark-Jev gateways."""

from typing import Any

from jc_pipeline.core.questions import Answer, Question, Request, Response, Usage
from jc_pipeline.models.wire import validation
from jc_pipeline.models.wire.validation import as_text, member


def encode_request(request: Request, model: str | None) -> dict[str, Any]:
    questions = [_encode_question(name, question) for name, question in request.questions.items()]
    return {"model": model, "state": request.state, "questions": questions}


def _encode_question(name: str, question: Question) -> dict[str, Any]:
    wire: dict[str, Any] = {"id": name, "type": question.type, "instructions": as_text(question.instructions)}
    defined = {option: as_text(question.descriptions.get(option)) for option in question.options}
    if question.type == "noul":
        sides = "".join(f"\n{side.capitalize()} means: {text}" for side, text in defined.items() if text)
        return wire | {"type": "boolean", "instructions": wire["instructions"] + sides}
    entries, key = ("options", "id") if question.type == "choice" else ("levels", "value")
    return wire | {entries: [{key: option, "definition": text} for option, text in defined.items()]}


def decode_reply(body: Any, request: Request, usage: Usage | None = None) -> Response:
    return validation.typed_response(body, request, usage, member(body, "decisions") or {}, _decode_answer)


def _decode_answer(wire: dict[str, Any], question: Question) -> Answer:
    return validation.option_answer(question.options, wire.get("selected"), wire.get("probabilities"))
