"""An OpenAI-compatible chat model. What its server does not accept is learnt from the refusals."""

import re
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.questions import Answer, Request, Response, Usage
from jc_pipeline.models.adapters import chat_answers as readout
from jc_pipeline.models.adapters.context_window import Window
from jc_pipeline.models.adapters.lettered_menu import Menu
from jc_pipeline.models.failures import Rejected
from jc_pipeline.models.model import Setup
from jc_pipeline.models.remote import RemoteModel
from jc_pipeline.models.wire import chat
from jc_pipeline.models.wire.validation import as_text, member

LABEL_TOKENS = 4  # enough to tell the label "I" from "I think"
_TEXT_TOKENS = 1024
_CAPPED_REPLY_TOKENS = 4096
_THINKING_OFF = {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}}
_OPTIONAL = (*_THINKING_OFF, "temperature", "logprobs")


class Habits(msgspec.Struct, frozen=True):
    """What this server has shown about itself."""

    top_logprobs: int = 20
    length_field: str = "max_tokens"
    refused: frozenset[str] = frozenset()
    wordy: bool = False  # it thinks or talks before it answers


class ChatModel(RemoteModel):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        settings = self.settings
        self.habits = Habits(wordy=not settings.logprobs)
        self.label_mass: float | None = None  # of the latest menu
        self._gives_logprobs = False
        self._accepted: set[str] = set()
        self._menu = Menu(self.name, settings)
        self.max_options = len(self._menu.labels)
        lengths = (settings.extra_body.get(field) for field in ("max_tokens", "max_completion_tokens"))
        self._stated_length = max((length for length in lengths if isinstance(length, int)), default=0)
        self._window = Window(self._count_tokens)

    def wire(self, request: Request) -> dict[str, Any]:
        return self.endpoint.with_extras(_shaped(self._menu_body(request, self.habits.wordy), self.habits))

    async def _exchange(self, request: Request) -> Response:
        ((name, question),) = request.questions.items()
        wordy = self.habits.wordy
        body = self._menu_body(request, wordy)
        reply, usage = await self._post(body)
        await self._window.check(body["messages"], usage.input_tokens)
        result = chat.decode_reply(reply, usage, logprobs=False)
        if result.message is None:
            return Response({name: Answer(error=result.error)}, result.version, usage)
        text, choice = result.message.content, member(reply, "choices", 0)
        entries = member(choice, "logprobs", "content")
        cut = result.finish_reason == "length"
        thought = as_text(choice["message"].get("reasoning") or choice["message"].get("reasoning_content")).strip()
        menu = dict(zip(self._menu.labels, question.options, strict=False))
        answer, self.label_mass = readout.read(menu, text, None if thought else entries, cut)
        self._gives_logprobs |= bool(entries)
        if answer.error and cut and not wordy and (thought or readout.is_thinking(text) or not self._gives_logprobs):
            self.habits = replace(self.habits, wordy=True)
            return await self._exchange(request)
        return Response({name: answer}, result.version, usage)

    async def write(self, request: ChatRequest) -> Response:
        return await self._judged(partial(self._write, request))

    async def _write(self, request: ChatRequest) -> Response:
        body = chat.encode_request(request, self.settings.model)
        if self.settings.whole_call:
            body.pop("logit_bias", None)  # its numbers are the main model's tokens
        # Under max_cost a reply needs a longest length, or its cost would have none.
        cap = self.settings.max_tokens or (_CAPPED_REPLY_TOKENS if self.meter.limited else None)
        if cap and request.max_tokens is None:
            body["max_tokens"] = cap
        if self.wants_logprobs:
            body |= {"logprobs": True, "top_logprobs": 1}  # some servers send none without it
        reply, usage = await self._post(body)
        await self._window.check(body["messages"], usage.input_tokens, body.get("tools"))
        result = chat.decode_reply(reply, usage)
        if result.finish_reason == "length" and cap and request.max_tokens is None:
            return replace(result, message=None, error=f"the reply was cut at {cap} tokens: raise max_tokens")
        return result

    def _menu_body(self, request: Request, wordy: bool) -> dict[str, Any]:
        length = (self.settings.max_tokens or _TEXT_TOKENS) if wordy else LABEL_TOKENS
        body: dict[str, Any] = {"model": self.settings.model, "messages": self._menu.messages(request)}
        body |= {"max_tokens": length, "temperature": 0, **_THINKING_OFF}
        return body | {"logprobs": True, "top_logprobs": 20} if self.settings.logprobs else body

    async def _count_tokens(self, messages: list[dict[str, Any]], tools: Any) -> int | None:
        body = {"model": self.settings.model, "messages": messages, "tools": tools, "max_tokens": 1}
        return (await self._post(body))[1].input_tokens

    async def _post(self, body: dict[str, Any]) -> tuple[Any, Usage]:
        """A change of habit is kept only once it has worked, so one bad case cannot spoil the rest."""
        habits = first = self.habits
        length = max(body.get("max_tokens", 0), self._stated_length)
        while True:
            sent = _shaped(body, habits)
            try:
                reply = await self.endpoint.post(sent, length)
            except Rejected as refusal:
                if refusal.status not in (400, 403, 422) or not (
                    learnt := _learnt(refusal.hint, sent.keys() - self._accepted, sent, habits)
                ):
                    raise
                habits = learnt
            else:
                if habits is not first:
                    self.habits = replace(habits, wordy=self.habits.wordy)
                self._accepted.update(sent)
                return reply


def _shaped(body: dict[str, Any], habits: Habits) -> dict[str, Any]:
    shaped = body.copy()
    for name in habits.refused:
        shaped.pop(name, None)
        shaped.pop(f"top_{name}", None)
    if "top_logprobs" in shaped:
        shaped["top_logprobs"] = min(shaped["top_logprobs"], habits.top_logprobs)
    if "max_tokens" in shaped:
        shaped[habits.length_field] = shaped.pop("max_tokens")
    return shaped


def _learnt(hint: str, untried: set[str], sent: dict[str, Any], habits: Habits) -> Habits | None:
    """The next thing to try: leave out what the refusal names, or else the least needed untried field."""
    if "max_tokens" in untried and "max_completion_tokens" in hint:
        return replace(habits, length_field="max_completion_tokens")
    optional = [name for name in _OPTIONAL if name in untried]
    named = [name for name in (*optional, *chat.EXTRAS) if name in untried and name in hint]
    if "logprobs" in hint and (asked := sent.get("top_logprobs", 0)) > 2:
        caps = [int(number) for number in re.findall(r"(?<![\w.])\d{1,2}(?!\w)", hint) if 1 < int(number) < asked]
        if caps or not re.search("support|unknown|unrecogni|not allowed|not permitted|not enabled", hint):
            return replace(habits, top_logprobs=max(caps, default=asked // 2))
    if named or optional:
        unneeded = [name for name in optional if name in _THINKING_OFF]
        return replace(habits, refused=habits.refused | set(named[:1] or unneeded or optional[:1]))
    return None
