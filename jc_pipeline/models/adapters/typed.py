"""The APIs that take typed questions: System One, its gateways, and OpenAI Decisions."""

import re
from typing import Any

from msgspec.structs import replace

from jc_pipeline.core.questions import Question, Request, Response
from jc_pipeline.models.failures import CallFailed, Rejected, TooLarge, TooManyOptions
from jc_pipeline.models.http.hosted import named_route
from jc_pipeline.models.model import Setup
from jc_pipeline.models.remote import RemoteModel
from jc_pipeline.models.wire import decide, decisions, systemone
from jc_pipeline.models.wire.validation import as_text

# The limits of vLLM's, Ollama's and Laya's own System One routes.
_LOCAL_QUESTIONS = 64
_LOCAL_OPTIONS = 26
_PLAIN_LEVELS = 5
_IMAGES_ON = {"TypeSafe-Danger-Zone-Images": "true"}
_OUTPUT_TOKENS_PER_OPTION = 16


class TypedModel(RemoteModel):
    max_questions = 200

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._codec: Any = decisions if self.settings.api == "decisions" else systemone
        if named_route(self.endpoint.url) == "decide":
            self._codec = decide
        self._plain = False

    def wire(self, request: Request) -> dict[str, Any]:
        sent = _in_plain_form(request) if self._plain else request
        return self.endpoint.with_extras(self._codec.encode_request(sent, self.settings.model))

    async def _exchange(self, request: Request) -> Response:
        if request.images and self._codec is decide:
            raise CallFailed("this API takes no images")
        plain, has_worked = self._plain, self.endpoint.has_answered
        try:
            return await self._send(request, plain)
        except Rejected as refusal:
            if refusal.status not in (400, 422):
                raise
            if len(request.questions) > _LOCAL_QUESTIONS:
                raise TooLarge from None
            if plain or _in_plain_form(request) == request:
                raise _explained(refusal, request) from None
        try:
            response = await self._send(request, plain=True)
        except Rejected as refusal:
            raise _explained(refusal, request) from None
        self._plain |= not has_worked
        return response

    async def _send(self, request: Request, plain: bool) -> Response:
        sent = _in_plain_form(request) if plain else request
        options = sum(len(question.options) for question in sent.questions.values())
        reply, usage = await self.endpoint.post(
            self.endpoint.with_extras(self._codec.encode_request(sent, self.settings.model)),
            options * _OUTPUT_TOKENS_PER_OPTION,
            _IMAGES_ON if sent.images and self._codec is systemone else None,
        )
        response: Response = self._codec.decode_reply(reply, sent, usage)
        if not plain:
            return response
        return replace(response, answers=dict(zip(request.questions, response.answers.values(), strict=True)))


def _explained(refusal: Rejected, request: Request) -> CallFailed:
    longest = max(len(question.options) for question in request.questions.values())
    if longest > _LOCAL_OPTIONS and re.search("option|criteria|choices", refusal.hint):
        return TooManyOptions(_LOCAL_OPTIONS)
    # Halving finds the one question that the server objects to, and saves the others.
    return TooLarge() if len(request.questions) > 1 and refusal.status == 422 else refusal


def _in_plain_form(request: Request) -> Request:
    """The part of the protocol that every server takes: text only, nothing left out, and simple ids."""
    names = list(request.questions)
    if not all(re.fullmatch(r"\w+", name, re.ASCII) for name in names):
        names = [f"q{number}" for number in range(len(names))]
    questions = dict(zip(names, map(_plain_question, request.questions.values()), strict=True))
    return replace(request, state=as_text(request.state), questions=questions)


def _plain_question(question: Question) -> Question:
    kind = "choice" if question.type == "score" and len(question.options) > _PLAIN_LEVELS else question.type
    described = {option: as_text(text) for option, text in question.descriptions.items() if text is not None}
    if kind == "choice" or (kind == "noul" and described):
        described = {option: described.get(option, option) for option in question.options}
    return Question(kind, as_text(question.instructions) or "Judge the state.", question.options, described)
