"""A chat model, on chat completions, Responses or Messages. Requests are built in the first one's form."""

from functools import partial
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.questions import Answer, Request, Response, Usage
from jc_pipeline.models.adapters import chat_answers
from jc_pipeline.models.adapters.context_window import Window
from jc_pipeline.models.adapters.lettered_menu import Menu
from jc_pipeline.models.adapters.quirks import THINKING_OFF, Quirks
from jc_pipeline.models.failures import OutOfTokens, Rejected
from jc_pipeline.models.http.hosted import api_spoken, beside, is_self_hosted
from jc_pipeline.models.model import Setup
from jc_pipeline.models.remote import RemoteModel
from jc_pipeline.models.wire import chat, messages, responses
from jc_pipeline.models.wire.validation import member

LABEL_TOKENS = 4  # enough to tell the label "I" from "I think"
_TEXT_TOKENS = 1024
_CAPPED_REPLY_TOKENS = 4096
_LENGTH_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_WIRES: dict[str, Any] = {"chat": chat, "responses": responses, "messages": messages}


class ChatModel(RemoteModel):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        settings, url = self.settings, self.endpoint.url
        self.quirks = Quirks(api_spoken(settings))
        self.wordy = not settings.logprobs  # it thinks or talks before it answers
        self.label_mass: float | None = None  # of the latest menu
        self._gives_logprobs = False
        self._accepted: set[str] = set()
        self._menu = Menu(self.name, settings)
        self.max_options = len(self._menu.labels)
        lengths = map(settings.extra_body.get, _LENGTH_FIELDS)
        self._stated_length = max((length for length in lengths if isinstance(length, int)), default=0)
        self._window = Window(self._count_tokens, own_server=is_self_hosted(url))
        self._usual: dict[str, Any] = {"model": settings.model}
        if urlsplit(url).hostname == "openrouter.ai":  # or it may pick a provider that ignores logprobs or a schema
            self._usual["provider"] = {"require_parameters": True}

    def wire(self, request: Request) -> dict[str, Any]:
        return self._encoded(self.quirks.applied(self._menu_body(request)), self.quirks.api)

    async def _exchange(self, request: Request) -> Response:
        ((name, question),) = request.questions.items()
        wordy = self.wordy
        try:
            result, ending = await self._completed(self._menu_body(request), logprobs=False)
        except OutOfTokens:
            if wordy:
                raise
            self.wordy = True
            return await self._exchange(request)
        if result.message is None or ending is None:
            return Response({name: Answer(error=result.error)}, result.version, result.usage)
        text, cut = result.message.content, result.finish_reason == "length"
        menu = dict(zip(self._menu.labels, question.options, strict=False))
        answer, self.label_mass = chat_answers.read(menu, text, None if ending.thought else ending.logprobs, cut)
        self._gives_logprobs |= bool(ending.logprobs)
        thinks = ending.thought or chat_answers.is_thinking(text)
        if answer.error and cut and not wordy and (thinks or not self._gives_logprobs):
            self.wordy = True
            return await self._exchange(request)
        return Response({name: answer}, result.version, result.usage)

    async def write(self, request: ChatRequest) -> Response:
        return await self._judged(partial(self._write, request))

    async def _write(self, request: ChatRequest) -> Response:
        body = chat.encode_request(request, self.settings.model) | self._usual
        if self.settings.whole_call:
            body.pop("logit_bias", None)  # its numbers are the main model's tokens
        # Under max_cost a reply needs a longest length, or its cost would have none. Messages always wants one.
        needs_cap = self.meter.limited or self.quirks.api == "messages"
        cap = self.settings.max_tokens or (_CAPPED_REPLY_TOKENS if needs_cap else None)
        if cap and request.max_tokens is None:
            body["max_tokens"] = cap
        if self.wants_logprobs:
            body |= {"logprobs": True, "top_logprobs": 1}  # some servers send none without it
        result, _ = await self._completed(body, logprobs=True)
        if result.finish_reason == "length" and cap and request.max_tokens is None:
            return replace(result, message=None, error=f"the reply was cut at {cap} tokens: raise max_tokens")
        return result

    def _menu_body(self, request: Request) -> dict[str, Any]:
        length = (self.settings.max_tokens or _TEXT_TOKENS) if self.wordy else LABEL_TOKENS
        body = {**self._usual, "messages": self._menu.messages(request)}
        body |= {"max_tokens": length, "temperature": 0, **THINKING_OFF}
        return body | {"logprobs": True, "top_logprobs": 20} if self.settings.logprobs else body

    async def _completed(self, body: dict[str, Any], logprobs: bool) -> tuple[Response, chat.Ending | None]:
        reply, usage, api = await self._post(body)
        await self._window.check(body, usage.input_tokens, member(reply, "system_fingerprint") == "fp_ollama")
        ending = _WIRES[api].ending(reply)
        return chat.response_from(reply, ending, usage, logprobs), ending

    async def _count_tokens(self, turns: list[dict[str, Any]], tools: Any) -> int | None:
        try:
            _, usage, _ = await self._post({**self._usual, "messages": turns, "tools": tools, "max_tokens": 1})
        except OutOfTokens:
            return None
        return usage.input_tokens

    def _encoded(self, body: dict[str, Any], api: str) -> dict[str, Any]:
        """`extra_body` is written for the API in the settings, even if the server then asks for another."""
        if api == "chat":
            return self.endpoint.with_extras(body)
        encode = _WIRES[api].from_chat
        own = api == self.settings.api
        return dict(self.endpoint.with_extras(encode(body)) if own else encode(self.endpoint.with_extras(body)))

    async def _post(self, body: dict[str, Any]) -> tuple[Any, Usage, str]:
        """The reply, its usage and its API. A quirk is kept only once it has worked, as one case may be bad."""
        quirks = first = self.quirks
        while True:
            sent, api = quirks.applied(body), quirks.api
            encoded = self._encoded(sent, api)
            length = max(body.get("max_tokens", 0), encoded.get("max_output_tokens", 0), self._stated_length)
            url = None if api == self.settings.api else beside(self.endpoint.url, api)
            try:
                reply, usage = await self.endpoint.post(encoded, length, url=url)
            except Rejected as refusal:
                if api != first.api and refusal.status in (404, 405):  # a gateway may lack the route that was advised
                    quirks = replace(quirks, api=first.api, tools_need_no_reasoning=True)
                elif learnt := quirks.after(refusal, sent, sent.keys() - self._accepted - _WIRES[api].LACKS):
                    quirks = learnt
                else:
                    raise
            else:
                if quirks is not first:
                    self.quirks = quirks
                self._accepted.update(sent)
                return reply, usage, api
