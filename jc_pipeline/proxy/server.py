"""The relaying process: what the app talks to."""

import asyncio
import gc
import logging
import os
import random
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash
from aiohttp import hdrs, web

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note
from jc_pipeline.proxy.bodies import MAX_BODY_BYTES
from jc_pipeline.proxy.messages import Api, Body, Exchange, Plan
from jc_pipeline.proxy.otlp_receiver import Receiver, read_up_to
from jc_pipeline.proxy.recorder_link import RecorderLink
from jc_pipeline.proxy.status import Status
from jc_pipeline.proxy.upstream import MAX_HEADER_BYTES, Outcome, Upstream, drop_added_headers
from jc_pipeline.study.folder import Study

if TYPE_CHECKING:
    from jc_pipeline.proxy.routed import LocalAnswers

# By how a path ends. OpenRouter's "decisions" route takes System One's shape.
_APIS: dict[str, Api] = {
    "/systemone": "systemone",
    "/alpha/decisions": "systemone",
    "/decisions": "decisions",
    "/chat/completions": "chat",
}
_RETRY_HEADERS = ("X-TypeSafe-Retry-Count", "X-Stainless-Retry-Count")
_NO_UPSTREAM = "This port takes OTLP at /v1/traces and /v1/logs. To relay calls, give `jcp shadow` an --upstream."
_DRAIN_S = 8.5
_LAST_MOMENT_S = 9.9  # Docker kills at 10


@dataclass
class ProxyOptions:
    upstream: str | None
    host: str
    port: int
    sample: float
    plan: Plan
    upstream_headers: dict[str, str] = field(default_factory=dict, repr=False)
    local: "LocalAnswers | None" = None


class Proxy:
    def __init__(self, options: ProxyOptions) -> None:
        self._options = options
        self.upstream = Upstream(options.upstream, options.upstream_headers) if options.upstream else None
        self.link = RecorderLink(options.plan)
        self.status = Status(self.link, options.local.switched_off if options.local else list)

    def application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/health", self.status.health)
        app.router.add_get("/metrics", self.status.metrics)
        plan = self._options.plan
        Receiver(Study(Path(plan.study)), plan.redact, self.status.requests).add_routes(app.router)
        app.router.add_route("*", r"/{path:[\s\S]*}", self._handle)
        app.on_response_prepare.append(drop_added_headers)
        return app

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if self.upstream is None:
            return web.json_response({"error": {"message": _NO_UPSTREAM}}, status=404)
        path = request.path.rstrip("/")
        api = next((api for end, api in _APIS.items() if path.endswith(end)), None)
        if request.method != hdrs.METH_POST:
            api = None
        self.status.requests[api or "other"] += 1
        if api is None:
            if request.headers.get(hdrs.UPGRADE, "").lower() == "websocket":
                return await self.upstream.relay_websocket(request)
            return await self.upstream.relay(request, request.content.iter_any() if request.body_exists else None)

        at, content = time.time(), await read_up_to(request, MAX_BODY_BYTES)
        if len(content) > MAX_BODY_BYTES:
            self.status.too_large += 1
            return await self.upstream.relay(request, _followed_by_rest(content, request))
        return await self._decide(self.upstream, request, _exchange(api, at, request, content))

    async def _decide(self, upstream: Upstream, request: web.Request, exchange: Exchange) -> web.StreamResponse:
        local = self._options.local
        attempt = await local.attempt(exchange) if local else None
        if attempt and attempt.local:
            self.status.routed += 1
            return attempt.reply(exchange.api)
        outcome = Outcome()
        try:
            return await upstream.relay(request, exchange.request.content, outcome)
        finally:
            exchange.reply, exchange.error, exchange.latency_ms = outcome.body(), outcome.error, outcome.latency_ms
            if outcome.latency_ms is not None:
                self.status.upstream_seconds.observe(outcome.latency_ms / 1000)
            if local and attempt:
                local.audit(attempt, exchange)
            if attempt and not attempt.fair_to_record:
                self.status.escalated += 1
            elif self._sampled(exchange):
                self.link.send(exchange)
            else:
                self.status.not_sampled += 1

    def _sampled(self, exchange: Exchange) -> bool:
        """A named task is kept or left whole. A chat call cannot be kept without its text."""
        if exchange.api == "chat" and self._options.plan.redact:
            return False
        draw = xxhash.xxh3_64_intdigest(exchange.task.encode()) / 2**64 if exchange.task else random.random()
        return draw < self._options.sample


def _exchange(api: Api, at: float, request: web.Request, content: bytes) -> Exchange:
    def header(name: str) -> str:
        return request.headers.get(name, "").encode(errors="backslashreplace").decode()

    return Exchange(
        api,
        at,
        Body(content, header(hdrs.CONTENT_ENCODING), header(hdrs.CONTENT_TYPE)),
        retry=any(request.headers.get(name, "0") != "0" for name in _RETRY_HEADERS),
        task=header("X-Jcp-Task") or None,
        site=header("X-Jcp-Site") or None,
        labels=header("X-Jcp-Label") or header("X-Stuntdouble-Label") or None,
    )


async def _followed_by_rest(start: bytes, request: web.Request) -> AsyncIterator[bytes]:
    yield start
    async for chunk in request.content.iter_any():
        yield chunk


async def _serve(options: ProxyOptions) -> Status:
    proxy = Proxy(options)
    # aiohttp's complaints about a malformed request quote it, key and all.
    silent = logging.Logger("jcp shadow", level=logging.CRITICAL + 1)
    runner = web.AppRunner(
        proxy.application(),
        access_log=None,
        logger=silent,
        auto_decompress=False,
        handler_cancellation=True,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
    signals: asyncio.Queue[None] = asyncio.Queue()
    _on_stop_signal(lambda: signals.put_nowait(None))
    await runner.setup()
    await proxy.link.start()
    try:
        await _listen(runner, options)
        gc.freeze()
        await signals.get()
        _exit_after(_LAST_MOMENT_S)
        with suppress(OSError):
            note("Stopping. What is under way gets up to 10 s to finish.")
        waits = [asyncio.create_task(_drain(runner, proxy)), asyncio.create_task(signals.get())]
        await asyncio.wait(waits, timeout=_DRAIN_S, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await proxy.link.close()
        if proxy.upstream:
            await proxy.upstream.close()
        if options.local:
            await options.local.close()
    return proxy.status


async def _listen(runner: web.AppRunner, options: ProxyOptions) -> None:
    try:
        await web.TCPSite(runner, options.host, options.port, backlog=1024).start()
    except OSError as error:
        cause = "the port is in use" if "in use" in str(error) else error.strerror
        raise InputError(f"Cannot listen on {options.host}:{options.port}: {cause}. Give another --port.") from None
    url = f"http://{options.host}:{runner.addresses[0][1]}"
    if options.upstream:
        note(f"Listening on {url} and relaying to {options.upstream}")
    else:
        note(f"Listening on {url} for OTLP. Set OTEL_EXPORTER_OTLP_ENDPOINT to that. No call is relayed.")


async def _drain(runner: web.AppRunner, proxy: Proxy) -> None:
    await runner.cleanup()
    await proxy.link.drain()


def _exit_after(seconds: float) -> None:
    """A routed model's hung thread would otherwise keep the process alive."""
    timer = threading.Timer(seconds, os._exit, [1])
    timer.daemon = True
    timer.start()


def _on_stop_signal(stop: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))


def serve(options: ProxyOptions) -> Status:
    """Run until SIGINT or SIGTERM."""
    if sys.platform == "win32":
        return asyncio.run(_serve(options))
    import uvloop

    return uvloop.run(_serve(options))
