"""A model behind a URL: its version, and telling a bad case from a dead endpoint."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.paths import located
from jc_pipeline.core.questions import Question, Request, Response
from jc_pipeline.models.checkpoints import content_version
from jc_pipeline.models.failures import CallFailed, ModelStopped, Rejected, TooLarge, TooManyOptions
from jc_pipeline.models.http.endpoint import Endpoint
from jc_pipeline.models.http.hosted import beside, on_this_machine
from jc_pipeline.models.http.transport import Lost
from jc_pipeline.models.model import Keyed, Model, Setup, Work
from jc_pipeline.models.versions import Versions

# The question that any working model can be asked. It holds nothing of the user's.
CANARY = Request("The sky is blue.", {"colour": Question("choice", "Which colour is named?", ("red", "blue", "green"))})

_FAILURES_BEFORE_DOUBT = 8
_ALIAS_TRUSTED_S = 3600
_LOOK_AGAIN_S = 60


class RemoteModel(Model):
    overlaps = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.endpoint = Endpoint(self.name, self.settings, self.meter, setup.key, setup.shared)
        self._watched_path = located(self.root, self.settings.watch) if self.settings.watch else None
        self._versions = Versions(self.settings.model or self.name, self.folder)
        self._looked_at: float | None = None
        self._failures = 0

    @abstractmethod
    async def _exchange(self, request: Request) -> Response:
        """The request, put in the API's form, posted and read."""

    async def answer(self, request: Request) -> Response:
        return await self._judged(partial(self._exchange, request))

    def current_version(self) -> str:
        return self.loop.run(self._current_version())

    def version(self, look: bool = False) -> str | None:
        if look and not self._settled:
            self.loop.run(self._settle())
        return self._versions.known

    def replied(self, reported: str | None) -> str:
        return self._versions.replied(reported)

    def run(self, work: Work, item: Keyed) -> Response:
        return self.loop.run(self.arun(work, item))

    async def arun(self, work: Work, item: Keyed) -> Response:
        if not self._settled:
            await self._settle()
        try:
            return await self._once(item[1], partial(work, item))
        except OSError as error:
            cause = f"answers cannot be saved ({error.strerror}), so no more are paid for. Make room and run again."
            raise self.endpoint.stop(ModelStopped(f"{self.name}: {cause}")) from None

    async def aclose(self) -> None:
        await self.endpoint.close()

    @property
    def _settled(self) -> bool:
        """Whether `version` can be used without asking the server."""
        if self._looked_at is None:
            return self._versions.pinned and self._watched_path is None
        seen = self._versions.seen  # a server that gave no list may have been starting, and may yet name its weights
        replies_tell = self._watched_path is None and seen.listing is not None and seen.weights is None
        return replies_tell or time.monotonic() - self._looked_at < _LOOK_AGAIN_S

    async def _settle(self, afresh: bool = False) -> None:
        await self._shared.once("version", lambda: self._look(may_ask=afresh or self._looked_at is None))

    async def _current_version(self) -> str:
        await self._settle(afresh=True)
        if self._versions.known is None:
            await self._ask_version()
        return self._versions.known or self._versions.named(self._versions.asked_for)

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
        return await self._inside_gate(partial(self._exchange, request), first=True)

    async def _inside_gate(self, call: Callable[[], Awaitable[Response]], first: bool = False) -> Response:
        """The request is built only on entry, so it has the benefit of what earlier calls learnt."""
        gate = self.endpoint.gate
        await gate.enter(first)
        try:
            return await call()
        finally:
            gate.leave()

    async def _judged(self, call: Callable[[], Awaitable[Response]]) -> Response:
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
        return self.endpoint.stop(ModelStopped(f"{self.name}: {self.endpoint.url} gave {failure}. {advice}"))
