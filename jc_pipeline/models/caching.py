"""The path of one request: from the cache if it is there, else from the model, and then into the cache."""

import time
from pathlib import Path

import msgspec
import xxhash
from msgspec.structs import replace

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.questions import Request, Response
from jc_pipeline.models import cache as stored
from jc_pipeline.models.batching import Interrupted, failed, merged, only
from jc_pipeline.models.cache import Cache
from jc_pipeline.models.cost.meter import Meter
from jc_pipeline.models.failures import CallFailed
from jc_pipeline.models.in_process import InProcessModel
from jc_pipeline.models.remote import RemoteModel
from jc_pipeline.models.wire.chat import ChatResult

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_UNSENDABLE = "the request is not valid Unicode, or is nested too deeply"


def key_of(identity: bytes, request: object) -> str | None:
    """The order of options and keys counts, as it does for a model. None if the request cannot be sent."""
    try:
        return xxhash.xxh3_128_hexdigest(identity + _ENCODER.encode(request))
    except (UnicodeEncodeError, RecursionError):
        return None


class Answering:
    def __init__(self, model: RemoteModel | InProcessModel, meter: Meter, folder: Path | None, refresh: bool) -> None:
        self._model = model
        self._meter = meter
        self._answers = Cache(folder / stored.ANSWERS) if folder else None
        self._replies = Cache(folder / stored.REPLIES) if folder else None
        self._refresh = refresh

    def kept(self, request: Request, key: str | None) -> Response | None:
        """The cached answers, which may be fewer than the questions."""
        version = self._model.version
        value = self._read(self._answers, version, key)
        return stored.unpacked(request, version, value) if value and version else None

    def known(self, request: Request, key: str | None) -> Response | None:
        kept = self.kept(request, key)
        return self._priced(kept) if kept and len(kept.answers) == len(request.questions) else None

    async def evaluate(self, request: Request, key: str | None) -> Response:
        if key is None or not request.questions:
            return failed(request, _UNSENDABLE)
        kept = self.kept(request, key)
        missing = [name for name in request.questions if not kept or name not in kept.answers]
        if kept and not missing:
            return self._priced(kept)
        response = await self._asked(request, key, kept, only(request, missing) if kept else request)
        if len(response.answers) < len(request.questions):  # the version has changed, so what was kept is void
            response = await self._asked(request, key, None, request)
        return self._priced(response)

    def keep(self, request: Request, key: str | None, response: Response) -> None:
        if self._answers and key and response.version and (value := stored.packed(request, response)):
            self._answers.put(response.version, key, value)

    def known_reply(self, key: str | None) -> ChatResult | None:
        value = self._read(self._replies, self._model.version, key)
        try:
            result = value and msgspec.json.decode(value, type=ChatResult)
        except ValueError:
            return None
        return replace(result, cached=True, usage=self._meter.reported(result.usage)) if result else None

    async def chat(self, request: ChatRequest, logprobs: bool, key: str | None) -> ChatResult:
        if key is None:
            return ChatResult(error=_UNSENDABLE)
        if known := self.known_reply(key):
            return known
        try:
            result = await self._model.chat(request, logprobs)
        except CallFailed as failure:
            return ChatResult(version=self._model.version, error=str(failure))
        if result.message is None:
            return replace(result, version=self._model.version)
        version = self._model.replied(result.version)
        result = replace(result, version=version)
        if self._replies and result.message and (result.message.content or result.message.tool_calls):
            self._replies.put(version, key, _ENCODER.encode(result))
        return replace(result, usage=self._meter.reported(result.usage))

    def close(self) -> None:
        for cache in (self._answers, self._replies):
            if cache:
                cache.close()
        self._meter.close()

    def _read(self, cache: Cache | None, version: str | None, key: str | None) -> bytes | None:
        return cache.get(version, key) if cache and version and key and not self._refresh else None

    async def _asked(self, request: Request, key: str, kept: Response | None, rest: Request) -> Response:
        try:
            return self._store(request, key, kept, await self._model.answer(rest))
        except Interrupted as interruption:
            self._store(request, key, kept, interruption.answered)
            raise interruption.cause from None

    def _store(self, request: Request, key: str, kept: Response | None, fresh: Response) -> Response:
        readable = any(answer.answer is not None or answer.held_back for answer in fresh.answers.values())
        version = self._model.replied(fresh.version) if readable else kept.version if kept else self._model.version
        response = replace(fresh, version=version)
        if kept and kept.version == version:
            response = merged([kept, response])
        answers = {name: response.answers[name] for name in request.questions if name in response.answers}
        response = replace(response, answers=answers, answered_at=round(time.time(), 3))
        if readable:
            self.keep(request, key, response)
        return response

    def _priced(self, response: Response) -> Response:
        usage = self._meter.reported(response.usage) if response.usage.latency_ms is not None else response.usage
        return response if usage is response.usage else replace(response, usage=usage)
