"""The one way to ask any model."""

import asyncio
import atexit
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.digest import digest
from jc_pipeline.core.questions import Request, Response
from jc_pipeline.models.batching import only
from jc_pipeline.models.blocking import LoopThread, Shared, without_waiting
from jc_pipeline.models.caching import Answering, key_of
from jc_pipeline.models.cost.estimate import MENU_REPLY, WRITTEN_REPLY, Estimate, estimate_of
from jc_pipeline.models.cost.meter import Meter
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.models.failures import ModelStopped
from jc_pipeline.models.http.endpoint import Endpoint
from jc_pipeline.models.http.hosted import completed
from jc_pipeline.models.in_process import InProcessModel
from jc_pipeline.models.remote import RemoteModel
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.models.wire import chat
from jc_pipeline.models.wire.chat import ChatResult
from jc_pipeline.student.fitted import FittedModel
from jc_pipeline.study.folder import Study

Item = TypeVar("Item")
Result = TypeVar("Result", Response, ChatResult)

# The settings that can change an answer. Prices, limits and time-outs cannot, so changing them keeps the cache.
_SHAPING = {
    *("api", "url", "model", "path", "headers", "extra_body", "logprobs", "temperature", "temperatures", "abstain"),
    *("prompt", "system_prompt", "max_tokens", "max_options", "max_state_chars", "too_long"),
}


class Evaluator:
    """Use it in `with` or `async with`. One failed case is an Answer with an error; ModelStopped ends a run.

    `root` is where the settings' paths start. With no `cache` folder every request is a real call, and with `refresh`
    the cache is written but not read. `key` is kept in memory only. `client` is an object that stands in for the file
    of `api: python`, known to the cache by its class and its `version`, if it has one. The blocking methods can be
    called from several threads.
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
    ) -> None:
        self.name = name
        self.settings = settings = (
            completed(settings) if client is None else settings.model_copy(update={"api": "python"})
        )
        shaping = settings.model_dump(include=_SHAPING, exclude_defaults=True)
        identity = digest(shaping, client is not None and (type(client).__qualname__, getattr(client, "version", None)))
        self._identity = identity.encode()
        self._shares = cache is not None
        self._meter = Meter(name, settings, wallet)
        self._student = FittedModel(name, settings, root) if settings.api == "student" else None
        folder = cache and cache / identity
        self._model: RemoteModel | InProcessModel
        if settings.api in ("chat", "systemone", "decisions"):
            turns = cache or (wallet.ledger.parent / "cache" if wallet else None)
            self._model = RemoteModel(Endpoint(name, settings, self._meter, key, turns), settings, root, folder)
        else:
            self._model = InProcessModel(name, settings, self._meter, root, folder, client)
        self._inline = isinstance(self._model, InProcessModel)
        self._answering = Answering(self._model, self._meter, folder, refresh)
        self._in_flight = Shared()
        self._loop = LoopThread()

    @classmethod
    def of(cls, study: Study, name: str, settings: ModelSettings, refresh: bool = False) -> Self:
        """With the study's cache, and within its max_cost."""
        return cls(name, settings, root=study.root, cache=study.cache, wallet=Wallet.of(study), refresh=refresh)

    def key(self, request: Request | ChatRequest) -> str:
        """Changes with the request and with any setting that can change its answer, but not with the version."""
        return key_of(self._identity, request) or ""

    def current_version(self) -> str:
        """The checkpoint that would answer now. It changes with a folder, a file, a revision or an endpoint's word."""
        if self._student:
            return self._student.adapter.version
        if isinstance(self._model, InProcessModel):
            return self._model.current_version()
        return self._started().run(self._model.current_version())

    async def evaluate(self, request: Request) -> Response:
        if self._student:
            return self._student.answer([request])[0]
        key = key_of(self._identity, request)
        return await self._once(key, partial(self._answering.evaluate, request, key))

    def evaluate_one(self, request: Request) -> Response:
        if self._student:
            return self._student.answer([request])[0]
        if self._inline:
            return without_waiting(self._answering.evaluate(request, key_of(self._identity, request)))
        return self._started().run(self.evaluate(request))

    def evaluate_all(self, requests: Iterable[Request]) -> Iterator[Response]:
        """In order, reading at most about a thousand requests ahead."""
        if self._student:
            return self._student.answer_all(requests)

        return self._all(requests, self.recall, self.evaluate, self.evaluate_one)

    def recall(self, request: Request) -> Response | None:
        """The cached response, if it is whole. It blocks for a look at the version when one is due."""
        if self._student or not self._shares:
            return None
        self._settle()
        return self._answering.known(request, key_of(self._identity, request))

    def remember(self, request: Request, response: Response) -> None:
        """Cache answers that were given to this request as part of a larger one."""
        self._answering.keep(request, key_of(self._identity, request), response)

    async def chat(self, request: ChatRequest, logprobs: bool = False) -> ChatResult:
        key = key_of(self._identity, (request, logprobs))
        return await self._once(key, partial(self._answering.chat, request, logprobs, key))

    def chat_one(self, request: ChatRequest, logprobs: bool = False) -> ChatResult:
        if self._inline:
            return without_waiting(self._answering.chat(request, logprobs, key_of(self._identity, (request, logprobs))))
        return self._started().run(self.chat(request, logprobs))

    def chat_all(self, requests: Iterable[ChatRequest], logprobs: bool = False) -> Iterator[ChatResult]:
        def known(request: ChatRequest) -> ChatResult | None:
            self._settle()
            return self._answering.known_reply(key_of(self._identity, (request, logprobs)))

        later, now = partial(self.chat, logprobs=logprobs), partial(self.chat_one, logprobs=logprobs)
        return self._all(requests, known, later, now)

    def wire_requests(self, request: Request) -> list[dict[str, Any]]:
        """The bodies that would be sent. It takes no key and makes no call."""
        return [] if self._student else [self._model.wire(call) for call in self._model.asker.calls(request)]

    def estimate(self, requests: Iterable[Request]) -> Estimate:
        """For what is not cached under the version last seen. It takes no key and makes no call."""

        def plan(request: Request) -> list[dict[str, Any]]:
            key = key_of(self._identity, request)
            kept = self._answering.kept(request, key)
            missing = [name for name in request.questions if not kept or name not in kept.answers]
            return self.wire_requests(only(request, missing)) if missing and key else []

        if self._student:
            return Estimate(0, 0, 0, 0, 0.0)
        return estimate_of(map(plan, requests), MENU_REPLY, self._meter.price)

    def estimate_chat(self, requests: Iterable[ChatRequest], logprobs: bool = False) -> Estimate:
        def plan(request: ChatRequest) -> list[dict[str, Any]]:
            key = key_of(self._identity, (request, logprobs))
            return [chat.encode_request(request, None)] if key and not self._answering.known_reply(key) else []

        return estimate_of(map(plan, requests), WRITTEN_REPLY, self._meter.price)

    def close(self) -> None:
        """It can be used again afterwards."""
        atexit.unregister(self.close)
        if isinstance(self._model, InProcessModel):
            self._model.close()
        self._loop.close(self._model.endpoint.close if isinstance(self._model, RemoteModel) else None)
        self._answering.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        if isinstance(self._model, RemoteModel):
            await self._model.endpoint.close()
        self.close()

    def _started(self) -> LoopThread:
        if not self._loop.started:
            atexit.unregister(self.close)
            atexit.register(self.close)
        return self._loop

    def _settle(self) -> None:
        if isinstance(self._model, RemoteModel) and not self._model.settled:
            self._started().run(self._model.settle())

    async def _once(self, key: str | None, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        """Identical requests in flight are sent once. All but the first count as cache hits."""
        run: Callable[[], Awaitable[Result]] = work
        if isinstance(self._model, InProcessModel):
            run = partial(
                asyncio.get_running_loop().run_in_executor, self._model.threads, lambda: without_waiting(work())
            )
        elif not self._model.settled:
            await self._model.settle()
        try:
            if not self._shares or key is None:
                return await run()
            result, borrowed = await self._in_flight.once(key, run)
        except OSError as error:
            if isinstance(self._model, InProcessModel):
                raise
            cause = f"answers cannot be saved ({error.strerror}), so no more are paid for. Make room and run again."
            raise self._model.endpoint.stop(ModelStopped(f"{self.name}: {cause}")) from None
        return replace(result, cached=True) if borrowed else result

    def _all(
        self,
        items: Iterable[Item],
        known: Callable[[Item], Result | None],
        later: Callable[[Item], Awaitable[Result]],
        now: Callable[[Item], Result],
    ) -> Iterator[Result]:
        if self._inline and (self.settings.concurrency or 1) == 1:
            return map(now, items)
        return self._started().in_order(items, known, later)
