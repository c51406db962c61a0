"""The user's own `evaluate(request)`, which takes and returns System One's JSON as dicts."""

import asyncio
import inspect
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.dialects.usage import usage_of
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import located
from jc_pipeline.core.questions import Request, Response, Usage
from jc_pipeline.core.user_code import line_of, load_module
from jc_pipeline.models.checkpoints import code_version, content_version
from jc_pipeline.models.cost.meter import WAIT_S
from jc_pipeline.models.failures import CallFailed, TooLarge
from jc_pipeline.models.http.endpoint import TOO_LARGE
from jc_pipeline.models.in_process import InProcessModel
from jc_pipeline.models.model import Setup
from jc_pipeline.models.versions import Versions
from jc_pipeline.models.wire import chat, systemone
from jc_pipeline.models.wire.validation import parsed

_REPLY_TOKENS = 4096


class PythonModel(InProcessModel):
    max_questions = 400

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        path = self.settings.path
        if setup.client is None and not path:
            raise InputError(f"{self.name}: api: python needs a path to a file that defines evaluate(request).")
        self._source: Any = located(self.root, path) if path and setup.client is None else setup.client
        # An object in memory has no files, so its replies name its version, as a server's do.
        self._versions = None if setup.client is None else Versions(self.name, self.folder)

    def current_version(self) -> str:
        if self._versions:
            return self._versions.known or self.name
        watched = [content_version(located(self.root, self.settings.watch))] if self.settings.watch else []
        return "@".join([self._source.name, code_version(self._source), *watched])

    def version(self, look: bool = False) -> str | None:
        return self._versions.known if self._versions else self._loaded_version

    def replied(self, reported: str | None) -> str:
        return self._versions.replied(reported) if self._versions else self._loaded_version

    def wire(self, request: Request) -> dict[str, Any]:
        return systemone.encode_request(request, self.settings.model or self.name) | self.settings.extra_body

    async def answer(self, request: Request) -> Response:
        with self._places:
            body, usage = self._call("evaluate", self.wire(request))
        return systemone.decode_reply(body, request, usage)

    async def write(self, request: ChatRequest) -> Response:
        """`chat(request)` takes a chat completions request, and returns a completion or just its text."""
        wire = chat.encode_request(request, self.settings.model or self.name)
        with self._places:
            body, usage = self._call("chat", wire | {"logprobs": True} if self.wants_logprobs else wire)
        if isinstance(body, str):
            return Response(usage=usage, message=Message("assistant", body))
        return chat.decode_reply(body, usage)

    def _call(self, function_name: str, wire: dict[str, Any]) -> tuple[Any, Usage]:
        """Both ways go through JSON, so the function sees what a server would, and cannot change the cases."""
        function = self._function(function_name)
        data = msgspec.json.encode(wire, enc_hook=str)
        while (held := self.meter.hold(len(data), wire.get("max_tokens", _REPLY_TOKENS))) is None:
            time.sleep(WAIT_S)
        usage, started = Usage(), time.perf_counter()
        try:
            reply = function(msgspec.json.decode(data))
            if inspect.iscoroutine(reply):
                reply = self.loop.run(reply)
            milliseconds = round((time.perf_counter() - started) * 1000, 3)
            body = parsed(msgspec.json.encode(reply, enc_hook=_plain_value))
            usage = usage_of(body, milliseconds)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if TOO_LARGE.search(str(error).lower()):
                raise TooLarge from None
            raise CallFailed(f"{function_name} raised {self._described(error)}") from None
        finally:
            usage = self.meter.settle(held, usage)
        return body, usage

    def _function(self, name: str) -> Callable[[Any], Any]:
        function: Callable[[Any], Any] | None = getattr(self._code, name, None)
        if not callable(function):
            place = self._source if isinstance(self._source, Path) else "the client"
            raise InputError(f"{self.name}: {place} has no function {name}(request). Define it.")
        return function

    @cached_property
    def _code(self) -> Any:
        if not isinstance(self._source, Path):
            return self._source
        if self._source.suffix != ".py" or not self._source.is_file():
            raise InputError(f"{self.name}: {self._source} is not a Python file. Correct its path.")
        try:
            with _importing_beside(self._source):
                return load_module(f"jcp_model_{digest(str(self._source))}", self._source)
        except (Exception, SystemExit) as error:
            cause = f"loading it raised {self._described(error)}. Run it with python to see why."
            raise InputError(f"{self._source}: {cause}") from None

    def _described(self, error: BaseException) -> str:
        """Its kind and place only: the message may quote a key or a service's reply."""
        line = line_of(error, self._source)
        return type(error).__name__ + (f" at line {line}" if line else "")


@contextmanager
def _importing_beside(script: Path) -> Iterator[None]:
    """Two models' folders can each have a module of one name, so what one imports is not left for the other."""
    folder, before = str(script.parent), set(sys.modules)
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        for name in sorted(set(sys.modules) - before, reverse=True):
            spec = getattr(sys.modules[name], "__spec__", None)
            file = Path((spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))) or "")
            if file.is_relative_to(script.parent / name.partition(".")[0]) or file == script.with_name(f"{name}.py"):
                del sys.modules[name]
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)  # for imports inside functions


def _plain_value(value: Any) -> Any:
    """NumPy's numbers and the SDKs' reply objects."""
    return value.tolist() if hasattr(value, "tolist") else value.model_dump(mode="json")
