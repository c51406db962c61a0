"""A model that runs in this process: the user's Python, or ONNX."""

import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import located
from jc_pipeline.core.questions import Request, Response
from jc_pipeline.models.adapters.python import PythonAdapter
from jc_pipeline.models.batching import Adapter, Asker
from jc_pipeline.models.blocking import without_waiting
from jc_pipeline.models.checkpoints import code_version, content_version
from jc_pipeline.models.cost.meter import Meter
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.models.versions import Versions
from jc_pipeline.models.wire.chat import ChatResult

if TYPE_CHECKING:
    from jc_pipeline.models.adapters.local import LocalAdapter

Result = TypeVar("Result")


class InProcessModel:
    """Its coroutines never suspend, so they can be run with no event loop."""

    def __init__(
        self, name: str, settings: ModelSettings, meter: Meter, root: Path, cache: Path | None, client: Any
    ) -> None:
        self._name = name
        self._settings = settings
        self._meter = meter
        self._root = root
        self._client = client
        # An object in memory has no files, so its replies name its version, as a server's do.
        self._versions = None if client is None else Versions(name, cache and cache / "version.json")
        self._places = threading.Semaphore(settings.concurrency or 1)
        self.threads = ThreadPoolExecutor(settings.concurrency or 1, "jcp-model")
        self._loading = threading.Lock()
        self._adapter: Adapter | None = None

    @property
    def version(self) -> str | None:
        return self._versions.known if self._versions else self._loaded_version

    def replied(self, reported: str | None) -> str:
        return self._versions.replied(reported) if self._versions else self._loaded_version

    def current_version(self) -> str:
        if self._versions:
            return self._versions.known or self._name
        settings = self._settings
        if settings.api == "local":
            return self._local().version
        watched = [content_version(located(self._root, settings.watch))] if settings.watch else []
        return "@".join([self._script.name, code_version(self._script), *watched])

    @cached_property
    def asker(self) -> Asker:
        return Asker(self.adapter, self._settings, at_once=False)

    @property
    def adapter(self) -> Adapter:
        with self._loading:
            if self._adapter is None and self._settings.api == "local":
                self._adapter = self._local()
            elif self._adapter is None:
                source = self._script if self._client is None else self._client
                self._adapter = PythonAdapter(self._name, self._settings, self._meter, source)
            return self._adapter

    def wire(self, request: Request) -> dict[str, Any]:
        return self.adapter.wire(request)

    async def answer(self, request: Request) -> Response:
        return self._run(lambda: self.asker.ask(request))

    async def chat(self, request: ChatRequest, logprobs: bool) -> ChatResult:
        adapter = self.adapter
        if not isinstance(adapter, PythonAdapter):
            raise InputError(f"{self._name} only answers typed questions. This needs a model with api: chat.")
        return self._run(lambda: adapter.chat(request, logprobs))

    def close(self) -> None:
        if isinstance(self._adapter, PythonAdapter):
            self._adapter.close()

    def _run(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        with self._places:
            return without_waiting(work())

    @cached_property
    def _loaded_version(self) -> str:
        return getattr(self.adapter, "version", None) or self.current_version()

    def _local(self) -> "LocalAdapter":
        from jc_pipeline.models.adapters.local import LocalAdapter

        return LocalAdapter(self._settings, self._root)

    @property
    def _script(self) -> Path:
        if not self._settings.path:
            raise InputError(f"{self._name}: api: python needs a path to a file that defines evaluate(request).")
        return located(self._root, self._settings.path)
