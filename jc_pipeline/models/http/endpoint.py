"""HTTP to one model: the key, pacing, bounded retries and paying. aiohttp loads with the first call."""

import asyncio
import os
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from email.utils import parsedate_to_datetime
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import msgspec

from jc_pipeline.core.dialects.usage import usage_of
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Usage
from jc_pipeline.models.cost.meter import WAIT_S, Meter
from jc_pipeline.models.cost.prices import estimated_tokens
from jc_pipeline.models.failures import (
    NO_SYSTEM_ROLE,
    CallFailed,
    CostLimitReached,
    KeyRefused,
    ModelStopped,
    OutOfTokens,
    Rejected,
    TooLarge,
)
from jc_pipeline.models.http.hosted import api_spoken, call_url
from jc_pipeline.models.http.pacing import Gate, RateLimit
from jc_pipeline.models.http.transport import PROXY_REFUSED, Lost, Transport
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.models.wire.validation import member, parsed

TOO_LARGE = re.compile(
    r"max_tokens_exceeded|context_length_exceeded|exceed_context_size|maximum context length|"
    r"(prompt|input|state) (is )?too (long|large)|exceeds the (context|maximum number of tokens)|"
    r"longer than the context length"
)
_OUT_OF_TOKENS = b"max_tokens or model output limit was reached"  # a 400 from OpenAI's reasoning models
_THROTTLED = (429, 503, 529)
_LONGEST_WAIT_S = 120
_STOP_LASTS_S = 5


class _Pool(NamedTuple):
    """What belongs to one event loop."""

    transport: Transport
    gate: Gate
    booking: asyncio.Lock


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
        self._pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
        self._paused_until = -float("inf")
        self._stop: tuple[ModelStopped, float] | None = None

    @property
    def gate(self) -> Gate:
        return self._pool().gate

    def with_extras(self, body: dict[str, Any]) -> dict[str, Any]:
        body = body | self._settings.extra_body
        return {name: value for name, value in body.items() if value is not None} if None in body.values() else body

    async def get(self, url: str) -> Any:
        """The JSON at a free route of the same server, or None if it gives none. It is tried once."""
        status, _, content = await self._pool().transport.send(url, None, min(5, self._settings.timeout_s))
        return parsed(content) if status == 200 else None

    async def post(
        self, body: dict[str, Any], output_tokens: int, headers: dict[str, str] | None = None, url: str | None = None
    ) -> tuple[Any, Usage]:
        """The reply and its usage, for a caller inside the gate. `output_tokens` is the most that it can write."""
        data = msgspec.json.encode(body, enc_hook=str)
        pool, began = self._pool(), time.perf_counter()
        attempts, retries_left = 0, float(self._settings.retries)
        while True:
            held = await self._turn(pool, began, len(data), output_tokens)
            sent_at = time.perf_counter()
            usage: Usage | None = Usage()  # a call that ends without a reply may still have been billed
            try:
                status, reply_headers, content = await pool.transport.send(
                    url or self.url, data, self._settings.timeout_s, headers
                )
                seconds = time.perf_counter() - sent_at
                reply = parsed(content) if status == 200 else None
                if status == 400 and _OUT_OF_TOKENS in content:
                    raise OutOfTokens
                usage = usage_of(reply, round(seconds * 1000, 3)) if status == 200 else None
                status = _error_inside(reply) or status
            except Lost as lost:
                failure: CallFailed = lost
                status, reply_headers, usage = 0, {}, usage if lost.sent else None
            finally:
                priced = self.meter.settle(held, usage)
            if status == 200:
                self.has_answered = True
                pool.gate.answered(sent_at, seconds)
                return reply, priced
            if status:
                failure = self._retryable_failure(status, content, reply_headers)
            timed_out = isinstance(failure, Lost) and failure.timed_out
            if timed_out:
                pool.gate.overloaded(sent_at)
            elif status in _THROTTLED:
                pool.gate.throttled(sent_at, again=attempts > 0)
            asked_wait = self._pause_as_asked(reply_headers)
            # Being told to slow down is no sign of a bad case, and a time-out has used much time already.
            retries_left -= 0.25 if status == 429 else 2 if timed_out else 1
            if retries_left < 0 and (attempts or not self._settings.retries):
                raise failure
            backoff = min(8, 0.25 * 2**attempts) * random.uniform(0.75, 1)
            await asyncio.sleep(backoff if asked_wait is None else asked_wait + WAIT_S)  # it keeps its place meanwhile
            attempts += 1
            await pool.gate.make_room()

    def stop(self, error: ModelStopped) -> ModelStopped:
        """Fail every call that has begun and is not in flight. A long-lived caller can try again a little later."""
        self._stop = error, time.perf_counter()
        if pool := self._pools.get(asyncio.get_running_loop()):
            pool.gate.turn_away(lambda: copy(error))
        return error

    async def close(self) -> None:
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool.transport.close()

    async def _turn(self, pool: _Pool, began: float, size: int, output_tokens: int) -> float:
        """Wait for the rate limit, the server's pause and the money. Return what is held for the call."""
        if self._rate.stated:
            async with pool.booking:  # one turn at a time, so that a stopped run leaves no queue behind
                await self._resumed(began)
                await asyncio.sleep(self._rate.wait_for(estimated_tokens(size)))
        while True:
            await self._resumed(began)
            try:
                if (held := self.meter.hold(size, output_tokens)) is not None:
                    return held
            except CostLimitReached as error:
                raise self.stop(error) from None
            await asyncio.sleep(WAIT_S)

    async def _resumed(self, began: float) -> None:
        while True:
            if self._stop and began < self._stop[1] + _STOP_LASTS_S:
                raise copy(self._stop[0])
            if (pause := self._paused_until - time.perf_counter()) <= 0:
                return
            await asyncio.sleep(pause)

    def _retryable_failure(self, status: int, content: bytes, headers: Mapping[str, str]) -> CallFailed:
        """Raise whatever trying again cannot cure."""
        hint = content[:16_000].decode(errors="replace").lower()
        if status == 401 or (not self.has_answered and (status == 403 or "api key not valid" in hint)):
            raise self.stop(KeyRefused(f"{self.name}: {self.url} refused the key (HTTP {status}). {self._key_advice}"))
        if status == 402 and retry_after(headers) is not None:  # OpenRouter, while calls in flight hold the credit
            return CallFailed("HTTP 402")
        if status == 402 or "insufficient_quota" in hint or "credit balance is too low" in hint:
            raise self.stop(ModelStopped(f"{self.name}: the account has no credit left. Add some and run again."))
        if status == 407:
            raise self.stop(ModelStopped(f"{self.name}: {self.url} gave {PROXY_REFUSED.format(status)}."))
        if 300 <= status < 400:
            cause = f"{self.url} redirects (HTTP {status}), and nothing is sent on. Give the final address as its url."
            raise self.stop(ModelStopped(f"{self.name}: {cause}"))
        if status == 413 or (status != 429 and TOO_LARGE.search(hint)):
            raise TooLarge
        # llama.cpp gives a 500 when a model's template refuses a role.
        if (status < 500 and status not in (408, 429)) or NO_SYSTEM_ROLE.search(hint):
            raise Rejected(status, hint)
        return CallFailed(f"HTTP {status}")

    def _pause_as_asked(self, headers: Mapping[str, str]) -> float | None:
        """Retry-After holds back the other calls too, for up to a tenth of the time: it may be about this one alone."""
        wait = retry_after(headers)
        if wait is not None and wait > _LONGEST_WAIT_S:
            raise self.stop(ModelStopped(f"{self.name} asks to be left alone for {wait:,.0f} s. Run again after that."))
        if wait is not None and time.perf_counter() > self._paused_until + 9 * wait:
            self._paused_until = time.perf_counter() + wait
        return wait

    def _pool(self) -> _Pool:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            _ = self.meter.price  # loading the price list later would count as the first calls' latency
            self._pools = {other: pool for other, pool in self._pools.items() if not other.is_closed()}
            gate = Gate(self._settings.concurrency)
            self._pools[loop] = _Pool(Transport(self.url, self._headers(), gate.overloaded), gate, asyncio.Lock())
        return self._pools[loop]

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
        if api_spoken(self._settings) == "messages":  # not every server of this API reads a bearer token
            headers |= {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        for name, value in self._settings.headers.items():
            if unset := set(Template(value).get_identifiers()) - set(os.environ):
                raise InputError(f"{self.name}: its header {name} needs the environment variable {min(unset)}. Set it.")
            headers[name.lower()] = Template(value).safe_substitute(os.environ)
        if not all(f"{name}{value}".isascii() and f"{name}{value}".isprintable() for name, value in headers.items()):
            raise InputError(f"{self.name}: its key or a header holds a character that HTTP cannot carry. Correct it.")
        return headers


def _error_inside(reply: Any) -> int | None:
    """The status of an error in a 200, which is how OpenRouter and Responses report one after the model has begun."""
    if type(reply) is not dict:
        return None
    choice = member(reply, "choices", 0)
    error = reply.get("error") or member(choice, "error")
    if not isinstance(error, dict) and member(choice, "finish_reason") != "error":
        return None
    code = member(error, "code")
    return code if type(code) is int and 400 <= code < 600 else 502


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks to be left alone for."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
