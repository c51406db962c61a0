"""A model behind a URL: its version, and telling a bad case from a dead endpoint."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.paths import located
from jc_pipeline.core.questions import Question, Request, Response
from jc_pipeline.models.adapters.chat import ChatAdapter
from jc_pipeline.models.adapters.typed import TypedAdapter
from jc_pipeline.models.batching import Asker
from jc_pipeline.models.blocking import Shared
from jc_pipeline.models.checkpoints import content_version
from jc_pipeline.models.failures import CallFailed, ModelStopped, Rejected, TooLarge, TooManyOptions
from jc_pipeline.models.http.endpoint import Endpoint
from jc_pipeline.models.http.hosted import beside, on_this_machine
from jc_pipeline.models.http.transport import Lost
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.models.versions import Versions
from jc_pipeline.models.wire.chat import ChatResult

Result = TypeVar("Result")

# The question that any working model can be asked. It holds nothing of the user's.
CANARY = Request("The sky is blue.", {"colour": Question("choice", "Which colour is named?", ("red", "blue", "green"))})

_FAILURES_BEFORE_DOUBT = 8
_ALIAS_TRUSTED_S = 3600
_LOOK_AGAIN_S = 60


class RemoteModel:
    def __init__(self, endpoint: Endpoint, settings: ModelSettings, root: Path, cache: Path | None) -> None:
        self.endpoint = endpoint
        self.adapter = ChatAdapter(endpoint, settings) if settings.api == "chat" else TypedAdapter(endpoint, settings)
        self.max_questions, self.max_options = self.adapter.max_questions, self.adapter.max_options
        self.asker = Asker(self, settings, at_once=True)
        self._watched_path = located(root, settings.watch) if settings.watch else None
        self._versions = Versions(settings.model or endpoint.name, cache and cache / "version.json")
        self._looked_at: float | None = None
        self._shared = Shared()
        self._failures = 0

    @property
    def version(self) -> str | None:
        """The version whose cached answers hold."""
        return self._versions.known

    @property
    def settled(self) -> bool:
        """Whether `version` can be used without asking the server."""
        if self._looked_at is None:
            return self._versions.pinned and self._watched_path is None
        seen = self._versions.seen  # a server that gave no list may have been starting, and may yet name its weights
        replies_tell = self._watched_path is None and seen.listing is not None and seen.weights is None
        return replies_tell or time.monotonic() - self._looked_at < _LOOK_AGAIN_S

    def replied(self, reported: str | None) -> str:
        return self._versions.replied(reported)

    def wire(self, request: Request) -> dict[str, Any]:
        return self.adapter.wire(request)

    async def answer(self, request: Request) -> Response:
        """A whole request, in as many calls to `ask` as it takes."""
        return await self.asker.ask(request)

    async def ask(self, request: Request) -> Response:
        return await self._judged(lambda: self.adapter.ask(request))

    async def chat(self, request: ChatRequest, logprobs: bool) -> ChatResult:
        adapter = self.adapter
        if not isinstance(adapter, ChatAdapter):
            raise InputError(f"{self.endpoint.name} only answers typed questions. This needs a model with api: chat.")
        return await self._judged(lambda: adapter.chat(request, logprobs))

    async def settle(self, afresh: bool = False) -> None:
        await self._shared.once("version", lambda: self._look(may_ask=afresh or self._looked_at is None))

    async def current_version(self) -> str:
        await self.settle(afresh=True)
        if self.version is None:
            await self._ask_version()
        return self.version or self._versions.named(self._versions.asked_for)

    async def _look(self, may_ask: bool) -> None:
        self._looked_at = self._looked_at and time.monotonic()  # after the first look, other calls need not wait
        if self._watched_path:
            self._versions.watched = await asyncio.to_thread(content_version, self._watched_path)
        if not self._versions.pinned:
            await self._look_up_version(may_ask)
        self._looked_at = time.monotonic()

    async def _look_up_version(self, may_ask: bool) -> None:
        """Read the server's list of models. An alias that the list does not explain takes one tiny call.

        If the server cannot be reached, what it said last time stands, and cached answers can still be used.
        """
        versions = self._versions
        was_known = versions.seen.reported is not None
        with suppress(CallFailed, JcpError):
            explained = versions.listed(await self.endpoint.get(beside(self.endpoint.url, "models")))
            recent = versions.seen.reported and time.time() - versions.seen.confirmed_at < _ALIAS_TRUSTED_S
            if may_ask and was_known and not explained and (on_this_machine(self.endpoint.url) or not recent):
                await self._ask_version()

    async def _ask_version(self) -> None:
        try:
            response = await self.ask_first(CANARY)
        except Lost as failure:
            raise self.dead(failure) from None
        except CallFailed:
            return
        if response.version or not response.answers["colour"].error:
            self._versions.replied(response.version)

    async def ask_first(self, request: Request) -> Response:
        """A call that goes ahead of the queue, and whose failure is the caller's to judge."""
        return await self._inside_gate(lambda: self.adapter.ask(request), first=True)

    async def _inside_gate(self, call: Callable[[], Awaitable[Result]], first: bool = False) -> Result:
        """The request is built only on entry, so it has the benefit of what earlier calls learnt."""
        gate = self.endpoint.gate
        await gate.enter(first)
        try:
            return await call()
        finally:
            gate.leave()

    async def _judged(self, call: Callable[[], Awaitable[Result]]) -> Result:
        """After a run of failures the canary decides, for the cases may be at fault, as on a re-run of failed ones."""
        try:
            result = await self._inside_gate(call)
        except (TooLarge, TooManyOptions):
            raise
        except CallFailed as failure:
            if isinstance(failure, Lost) and not failure.sent:
                raise self.dead(failure) from None
            self._failures += 1
            if not self.endpoint.has_answered or self._failures >= _FAILURES_BEFORE_DOUBT:
                await self._shared.once("alive", self._check_alive)
            raise
        self._failures = 0
        return result

    async def _check_alive(self) -> None:
        try:
            await self.ask_first(CANARY)
        except CallFailed as failure:
            raise self.dead(failure) from None
        self._failures = 0

    def dead(self, failure: CallFailed) -> ModelStopped:
        if isinstance(failure, Rejected):
            advice = "Check its url, model and api with `jcp probe`."
        elif isinstance(failure, Lost) and failure.timed_out:
            advice = "Check the server, or raise timeout_s."
        else:
            advice = "Check that the server is up, and run again to resume."
        return self.endpoint.stop(ModelStopped(f"{self.endpoint.name}: {self.endpoint.url} gave {failure}. {advice}"))
