"""What every model does: it answers questions, and may write whole replies."""

import atexit
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import MAX_OPTIONS, Request, Response
from jc_pipeline.models.blocking import LoopThread, Shared, without_waiting
from jc_pipeline.models.cost.meter import Meter
from jc_pipeline.models.settings import ModelSettings

Keyed = tuple[Request | ChatRequest, str | None]  # a request, and its key in the cache
Work = Callable[[Keyed], Coroutine[Any, Any, Response]]
Known = Callable[[Keyed], Response | None]


class Setup(NamedTuple):
    """What a model is made from. `Evaluator` describes the parts."""

    name: str
    settings: ModelSettings
    meter: Meter
    root: Path = Path()
    folder: Path | None = None  # the model's own part of the cache
    shared: Path | None = None  # where processes take turns under a rate limit
    key: str | None = None
    client: Any = None


class Model(ABC):
    """Unless a subclass says otherwise, its coroutines never suspend, and run in the caller's thread with no loop."""

    max_questions = 1
    max_options = MAX_OPTIONS
    overlaps = False  # the calls of one request can be in flight together
    instant = False  # it takes any request as it is, and answers faster than a cache could

    def __init__(self, setup: Setup) -> None:
        self.name, self.settings, self.meter, self.root, self.folder = setup[:5]
        self.wants_logprobs = self.settings.whole_call and self.settings.logprobs  # with a whole reply
        self._loop = LoopThread()
        self._shared = Shared()

    @abstractmethod
    async def answer(self, request: Request) -> Response:
        """One call, validated. It raises CallFailed if the call failed as a whole."""

    async def write(self, request: ChatRequest) -> Response:
        """A whole reply, in one call that fails in the same way."""
        raise InputError(
            f"{self.name} only answers typed questions. This needs a model with api: chat, responses or messages."
        )

    def wire(self, request: Request) -> dict[str, Any]:
        """What `answer` would send."""
        return {}

    @abstractmethod
    def current_version(self) -> str:
        """The checkpoint that would answer now. It changes with a folder, a file, a revision or an endpoint's word."""

    def version(self, look: bool = False) -> str | None:
        """The version whose cached answers hold. With `look` it may block, to find out."""
        return self._loaded_version

    def replied(self, reported: str | None) -> str:
        """The version that gave a good reply, in which it called itself `reported`."""
        return self._loaded_version

    def run(self, work: Work, item: Keyed) -> Response:
        return without_waiting(work(item))

    async def arun(self, work: Work, item: Keyed) -> Response:
        return await work(item)

    def run_all(self, work: Work, items: Iterable[Keyed], known: Known) -> Iterator[Response]:
        """In order. What is `known` need not be handed to another thread."""
        if self.overlaps or (self.settings.concurrency or 1) > 1:
            return self.loop.in_order(items, known, partial(self.arun, work))
        return (self.run(work, item) for item in items)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._loop.close(self.aclose)
        self.meter.close()

    async def aclose(self) -> None:  # noqa: B027 - most models hold nothing
        """Let go of what belongs to the running event loop."""

    @property
    def loop(self) -> LoopThread:
        if not self._loop.started:
            atexit.unregister(self.close)
            atexit.register(self.close)
        return self._loop

    @cached_property
    def _loaded_version(self) -> str:
        return self.current_version()

    async def _once(self, key: str | None, work: Callable[[], Awaitable[Response]]) -> Response:
        """With a cache, identical requests in flight are sent once. All but the first count as cache hits."""
        if self.folder is None or key is None:
            return await work()
        response, borrowed = await self._shared.once(key, work)
        return replace(response, cached=True) if borrowed else response
