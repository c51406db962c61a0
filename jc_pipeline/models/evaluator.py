"""The one way to ask any model: from the cache if the answer is there, else from the model, and then into the cache."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import xxhash
from msgspec.structs import replace
from typing_extensions import Self

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Request, Response
from jc_pipeline.models.adapters import ADAPTERS
from jc_pipeline.models.batching import Batcher, Interrupted, failed, merged, only
from jc_pipeline.models.cache import ANSWERS, REPLIES, Cache, packed, unpacked, unpacked_reply
from jc_pipeline.models.cost.estimate import MENU_REPLY, WRITTEN_REPLY, Estimate, estimate_of
from jc_pipeline.models.cost.meter import Meter
from jc_pipeline.models.cost.wallet import Payer, Wallet
from jc_pipeline.models.failures import CallFailed
from jc_pipeline.models.http.hosted import completed
from jc_pipeline.models.model import Keyed, Model, Setup
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.models.wire import chat

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_UNSENDABLE = "the request is not valid Unicode, or is nested too deeply"


class Evaluator:
    """Use it in `with` or `async with`. One failed case is a Response with an error; ModelStopped ends a run.

    `root` is where the settings' paths start. With no `cache` folder every request is a real call, and with `refresh`
    the cache is written but not read. `key` is kept in memory only. `client` is an object that stands in for the file
    of `api: python`, known to the cache by its class and its `version`, if it has one. `fitted` is the class of a
    student, from a caller that has one. The blocking methods can be called from several threads.
    """

    def __init__(
        self,
        name: str,
        settings: ModelSettings,
        *,
        root: Path,
        cache: Path | None = None,
        wallet: Wallet | None = None,
        key: str | None = None,
        client: Any = None,
        refresh: bool = False,
        fitted: type[Model] | None = None,
    ) -> None:
        settings = completed(settings) if client is None else settings.model_copy(update={"api": "python"})
        if (adapter := ADAPTERS.get(settings.api, fitted)) is None:
            raise InputError(
                f"{name} is a student, which answers only the choices that it was fitted on. Name another."
            )
        identity = settings.answer_key(
            client is not None and (type(client).__qualname__, getattr(client, "version", None))
        )
        folder = cache / identity if cache and not adapter.instant else None
        shared = cache or (wallet.ledger.parent / "cache" if wallet else None)
        self.name, self.settings = name, settings
        self.model = adapter(Setup(name, settings, Meter(name, settings, wallet), root, folder, shared, key, client))
        self._batcher = Batcher(self.model)
        self._identity = identity.encode()
        self._answers, self._replies = (Cache(folder / part) if folder else None for part in (ANSWERS, REPLIES))
        self._refresh = refresh

    @classmethod
    def of(cls, study: Payer, name: str, settings: ModelSettings, **options: Any) -> Self:
        """With the study's cache, and within its max_cost."""
        return cls(name, settings, root=study.root, cache=study.cache, wallet=Wallet.of(study), **options)

    def current_version(self) -> str:
        return self.model.current_version()

    async def evaluate(self, request: Request | ChatRequest) -> Response:
        return await self.model.arun(self._respond, self._keyed(request))

    def evaluate_one(self, request: Request | ChatRequest) -> Response:
        return self.model.run(self._respond, self._keyed(request))

    def evaluate_all(self, requests: Iterable[Request | ChatRequest]) -> Iterator[Response]:
        """In order, reading at most about a thousand requests ahead."""
        return self.model.run_all(self._respond, (self._keyed(request) for request in requests), self._known)

    def key(self, request: Request | ChatRequest) -> str | None:
        """Changes with the request, order included, and with `answer_key`. None if the request cannot be sent."""
        sent = request if isinstance(request, Request) else (request.as_sent(), self.model.wants_logprobs)
        try:
            return xxhash.xxh3_128_hexdigest(self._identity + _ENCODER.encode(sent))
        except (UnicodeEncodeError, RecursionError):
            return None

    def recall(self, request: Request) -> Response | None:
        """The cached response, if it is whole. It blocks for a look at the version when one is due."""
        return self._known(self._keyed(request))

    def remember(self, request: Request, response: Response) -> None:
        """Cache answers that were given to this request as part of a larger one."""
        self._keep(request, self.key(request), response)

    def copy_reply(self, request: ChatRequest, other: ChatRequest) -> None:
        """Let the cached reply to one request, if there is one, serve the other too."""
        reply, key, version = self._kept_reply(request, self.key(request)), self.key(other), self.model.version()
        if self._replies and reply and key and version:
            self._replies.put(version, key, _ENCODER.encode(reply))

    def wire_requests(self, request: Request) -> list[dict[str, Any]]:
        """The bodies that would be sent. It takes no key and makes no call."""
        return [self.model.wire(call) for call in self._batcher.calls(request)]

    def estimate(self, requests: Iterable[Request | ChatRequest]) -> Estimate:
        """For what is not cached under the version last seen. It takes no key and makes no call."""

        def plan(request: Request | ChatRequest) -> tuple[list[dict[str, Any]], int]:
            key = self.key(request)
            if isinstance(request, ChatRequest):
                due = key and not self._kept_reply(request, key)
                return [chat.encode_request(request, None)] if due else [], WRITTEN_REPLY
            rest = _unanswered(request, self._kept(request, key))
            return self.wire_requests(rest) if rest.questions and key else [], MENU_REPLY

        return estimate_of(map(plan, requests), self.model.meter.price)

    def close(self) -> None:
        """It can be used again afterwards."""
        self.model.close()
        for cache in filter(None, (self._answers, self._replies)):
            cache.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.model.aclose()
        self.close()

    def _keyed(self, request: Request | ChatRequest) -> Keyed:
        return request, "" if self.model.instant else self.key(request)

    async def _respond(self, item: Keyed) -> Response:
        request, key = item
        if isinstance(request, ChatRequest):
            return self._priced(self._kept_reply(request, key) or await self._written(request, key))
        if self.model.instant:
            return self._priced(await self.model.answer(request))
        if key is None or not request.questions:
            return failed(request, _UNSENDABLE)
        response = self._kept(request, key)
        if response is None or len(response.answers) < len(request.questions):
            response = await self._asked(request, key, response)
        if len(response.answers) < len(request.questions):  # the version has changed, so what was kept is void
            response = await self._asked(request, key, None)
        return self._priced(response)

    async def _asked(self, request: Request, key: str, kept: Response | None) -> Response:
        try:
            return self._stored(request, key, kept, await self._batcher.ask(_unanswered(request, kept)))
        except Interrupted as interruption:
            self._stored(request, key, kept, interruption.answered)
            raise interruption.cause from None

    def _stored(self, request: Request, key: str, kept: Response | None, fresh: Response) -> Response:
        readable = not all(answer.failed for answer in fresh.answers.values())
        version = self.model.replied(fresh.version) if readable else kept.version if kept else self.model.version()
        if kept and kept.version == version:
            fresh = merged([kept, replace(fresh, version=version)])
        answers = {name: fresh.answers[name] for name in request.questions if name in fresh.answers}
        response = replace(fresh, answers=answers, version=version, answered_at=round(time.time(), 3))
        if readable:
            self._keep(request, key, response)
        return response

    async def _written(self, request: ChatRequest, key: str | None) -> Response:
        try:
            response = await self.model.write(request) if key is not None else Response(error=_UNSENDABLE)
        except CallFailed as failure:
            response = Response(error=str(failure))
        if response.message is None:
            return replace(response, version=self.model.version())
        version, message = self.model.replied(response.version), response.message
        response = replace(response, version=version, answered_at=round(time.time(), 3))
        if self._replies and key and (message.content or message.tool_calls):
            self._replies.put(version, key, _ENCODER.encode(response))
        return response

    def _known(self, item: Keyed) -> Response | None:
        request, key = item
        if self._answers is None or self.model.version(look=True) is None:
            return None
        if isinstance(request, ChatRequest):
            return (reply := self._kept_reply(request, key)) and self._priced(reply)
        kept = self._kept(request, key)
        return self._priced(kept) if kept and len(kept.answers) == len(request.questions) else None

    def _kept(self, request: Request, key: str | None) -> Response | None:
        """The cached answers, which may be fewer than the questions."""
        found = self._read(self._answers, key)
        return found and unpacked(request, *found)

    def _kept_reply(self, request: ChatRequest, key: str | None) -> Response | None:
        if found := self._read(self._replies, key):
            return unpacked_reply(found[1])
        # Release 0.1.0 neither sent extras nor dated its replies. What it paid for still serves.
        earlier = self._kept_reply(plain := replace(request, extras={}), self.key(plain)) if request.extras else None
        return earlier if earlier and earlier.answered_at is None else None

    def _read(self, cache: Cache | None, key: str | None) -> tuple[str, bytes] | None:
        if cache and key and not self._refresh and (version := self.model.version()):
            return (version, value) if (value := cache.get(version, key)) else None
        return None

    def _keep(self, request: Request, key: str | None, response: Response) -> None:
        if self._answers and key and response.version and (value := packed(request, response)):
            self._answers.put(response.version, key, value)

    def _priced(self, response: Response) -> Response:
        usage = response.usage if response.usage.latency_ms is None else self.model.meter.reported(response.usage)
        return response if usage is response.usage else replace(response, usage=usage)


def _unanswered(request: Request, kept: Response | None) -> Request:
    return only(request, (name for name in request.questions if name not in kept.answers)) if kept else request
