"""HTTP to one model: the key, pacing, bounded retries and paying. aiohttp loads with the first call."""

import asyncio
import os
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from jc_pipeline.errors import InputError
from jc_pipeline.models.failures import CallFailed, CostLimitReached, KeyRefused, ModelStopped, Rejected, TooLarge
from jc_pipeline.models.hosted import call_url
from jc_pipeline.models.meter import WAIT_S, Meter
from jc_pipeline.models.pacing import Gate, RateLimit
from jc_pipeline.models.prices import estimated_tokens
from jc_pipeline.models.transport import Lost, Transport
from jc_pipeline.models.wire.validation import parsed, usage_of
from jc_pipeline.questions import Usage
from jc_pipeline.study.digest import digest
from jc_pipeline.study.settings.models import ModelSettings

TOO_LARGE = re.compile(
    r"max_tokens_exceeded|context_length_exceeded|exceed_context_size|maximum context length|"
    r"(prompt|input|state) (is )?too (long|large)|exceeds the (context|maximum number of tokens)"
)
_THROTTLED = (429, 503, 529)
_LONGEST_WAIT_S = 120
_STOP_LASTS_S = 5


class Reply(NamedTuple):
    body: Any
    usage: Usage


def key_variable(name: str) -> str:
    return "JCP_KEY_" + re.sub(r"[^A-Za-z0-9]", "_", name).upper()


class Endpoint:
    def __init__(self, name: str, settings: ModelSettings, meter: Meter, key: str | None, shared: Path | None) -> None:
        self.name = name
        self.url = call_url(settings.url or "", settings.api)
        self.meter = meter
        self.has_answered = False
        self._settings = settings
        self._key = key
        turns = shared and shared / f"turns-{digest(self.url, settings.model)}"
        self._rate = RateLimit(settings.requests_per_minute, settings.tokens_per_minute, turns)
        self._lines: dict[asyncio.AbstractEventLoop, tuple[Transport, Gate]] = {}
        self._paused_until = 0.0
        self._stop: tuple[ModelStopped, float] | None = None

    @property
    def gate(self) -> Gate:
        return self._line()[1]

    def with_extras(self, body: dict[str, Any]) -> dict[str, Any]:
        body = body | self._settings.extra_body
        return {name: value for name, value in body.items() if value is not None} if None in body.values() else body

    async def post(self, body: dict[str, Any], output_tokens: int) -> Reply:
        """One call, by a caller that is inside the gate. `output_tokens` is the most that it can write."""
        data = msgspec.json.encode(self.with_extras(body), enc_hook=str)
        return await self._attempts(*self._line(), data, output_tokens)

    async def get(self, url: str) -> Any:
        """The JSON at a free route of the same server, or None if it gives none. It is tried once."""
        status, _, content = await self._line()[0].send(url, None, min(5, self._settings.timeout_s))
        return parsed(content) if status == 200 else None

    def stop(self, error: ModelStopped) -> ModelStopped:
        """Fail the calls that are waiting. A long-lived caller can try again a little later."""
        self._stop = error, time.perf_counter() + _STOP_LASTS_S
        return error

    async def close(self) -> None:
        if line := self._lines.pop(asyncio.get_running_loop(), None):
            await line[0].close()

    async def _attempts(self, transport: Transport, gate: Gate, data: bytes, output_tokens: int) -> Reply:
        attempts = 0
        patience = float(self._settings.retries)
        while True:
            held = await self._turn(len(data), output_tokens)
            sent_at = time.perf_counter()
            usage: Usage | None = Usage()  # a call that ends without a reply may still have been billed
            try:
                status, headers, content = await transport.send(self.url, data, self._settings.timeout_s)
                seconds = time.perf_counter() - sent_at
                body = parsed(content) if status == 200 else None
                usage = replace(usage_of(body), latency_ms=round(seconds * 1000, 3)) if status == 200 else None
            except Lost as lost:
                failure: CallFailed = lost
                status, headers, usage = 0, {}, usage if lost.sent else None
            finally:
                priced = self.meter.settle(held, usage)
            if status == 200:
                self.has_answered = True
                gate.answered(sent_at, seconds)
                return Reply(body, priced)
            if status:
                failure = self._passing_failure(status, content)
            timed_out = isinstance(failure, Lost) and failure.timed_out
            if timed_out or status in _THROTTLED:
                gate.pushed_back(sent_at, throttled=not timed_out)
            asked_wait = self._obey(headers)
            # Being told to slow down is no sign of a bad case, and a time-out has used much patience already.
            patience -= 0.25 if status == 429 else 2 if timed_out else 1
            if patience < 0 and (attempts or not self._settings.retries):
                raise failure
            if asked_wait is None:
                await asyncio.sleep(min(8, 0.25 * 2**attempts) * random.uniform(0.75, 1))
            attempts += 1
            await gate.make_room()

    async def _turn(self, size: int, output_tokens: int) -> float:
        """Wait for the rate limit, the server's pause and the money. Return what is held for the call."""
        self._raise_if_stopped()
        if wait := self._rate.wait_for(estimated_tokens(size)):
            await asyncio.sleep(wait)
        while True:
            self._raise_if_stopped()
            pause = self._paused_until - time.perf_counter()
            try:
                if pause <= 0 and (held := self.meter.hold(size, output_tokens)) is not None:
                    return held
            except CostLimitReached as error:
                raise self.stop(error) from None
            await asyncio.sleep(max(pause, WAIT_S))

    def _raise_if_stopped(self) -> None:
        if self._stop and time.perf_counter() < self._stop[1]:
            raise type(self._stop[0])(*self._stop[0].args)

    def _passing_failure(self, status: int, content: bytes) -> CallFailed:
        """Raise whatever trying again cannot cure."""
        hint = content[:16_000].decode(errors="replace").lower()
        if status == 401 or (status == 403 and not self.has_answered):
            raise self.stop(KeyRefused(f"{self.name}: {self.url} refused the key (HTTP {status}). {self._key_advice}"))
        if status == 402 or "insufficient_quota" in hint:
            raise self.stop(ModelStopped(f"{self.name}: the account has no credit left. Add some and run again."))
        if 300 <= status < 400:
            cause = f"{self.url} redirects (HTTP {status}), and nothing is sent on. Give the final address as its url."
            raise self.stop(ModelStopped(f"{self.name}: {cause}"))
        if status == 413 or (status != 429 and TOO_LARGE.search(hint)):
            raise TooLarge
        if status < 500 and status not in (408, 429):
            raise Rejected(status, hint)
        return CallFailed(f"HTTP {status}")

    def _obey(self, headers: Mapping[str, str]) -> float | None:
        """Retry-After holds back every call, not only the one that was told."""
        wait = _retry_after(headers)
        if wait is not None and wait > _LONGEST_WAIT_S:
            raise self.stop(ModelStopped(f"{self.name} asks to be left alone for {wait:,.0f} s. Run again after that."))
        if wait is not None:
            self._paused_until = max(self._paused_until, time.perf_counter() + wait)
        return wait

    def _line(self) -> tuple[Transport, Gate]:
        loop = asyncio.get_running_loop()
        if loop not in self._lines:
            self._lines[loop] = Transport(self.url, self._headers()), Gate(self._settings.concurrency)
        return self._lines[loop]

    @property
    def _key_advice(self) -> str:
        variable = self._settings.key_env or key_variable(self.name)
        return "Check the key." if self._key else f"Put a valid one in the environment variable {variable}."

    def _headers(self) -> dict[str, str]:
        variable = self._settings.key_env
        key = (self._key or os.environ.get(variable or key_variable(self.name), "")).strip()
        if variable and not key:
            raise InputError(f"{self.name} needs a key, and the environment variable {variable} is not set. Set it.")
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        for name, value in self._settings.headers.items():
            if unset := set(Template(value).get_identifiers()) - set(os.environ):
                raise InputError(f"{self.name}: its header {name} needs the environment variable {min(unset)}. Set it.")
            headers[name.lower()] = Template(value).safe_substitute(os.environ)
        if not all(f"{name}{value}".isascii() and f"{name}{value}".isprintable() for name, value in headers.items()):
            raise InputError(f"{self.name}: its key or a header holds a character that HTTP cannot carry. Correct it.")
        return headers


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
