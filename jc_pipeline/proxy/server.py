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

import msgspec
import xxhash
from aiohttp import hdrs, web

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note
from jc_pipeline.proxy.bodies import MAX_BODY_BYTES
from jc_pipeline.proxy.chats import Chats
from jc_pipeline.proxy.messages import Api, Body, Exchange, Plan
from jc_pipeline.proxy.otlp_receiver import Receiver, read_up_to
from jc_pipeline.proxy.recorder_link import RecorderLink
from jc_pipeline.proxy.routed import LocalAnswers
from jc_pipeline.proxy.status import Status
from jc_pipeline.proxy.upstream import MAX_HEADER_BYTES, Outcome, Upstream, drop_added_headers
from jc_pipeline.proxy.workers import Workers
from jc_pipeline.router.apis import ChatApi, chat_api_of, may_name_replies
from jc_pipeline.router.live.calls import SITE_HEADER, TASK_HEADER, LiveCalls
from jc_pipeline.router.live.trial import TRIAL_FOLDER, USUAL_HOLDOUT, outcome_entry
from jc_pipeline.study.folder import Study

if TYPE_CHECKING:
    from jc_pipeline.router.router import Router

# By how a path ends. OpenRouter's "decisions" route takes System One's shape.
_APIS: dict[str, Api] = {
    "/systemone": "systemone",
    "/alpha/decisions": "systemone",
    "/decisions": "decisions",
}
_RETRY_HEADERS = ("X-TypeSafe-Retry-Count", "X-Stainless-Retry-Count")
_NO_UPSTREAM = "This port takes OTLP at /v1/traces and /v1/logs. To relay calls, give `jcp shadow` an --upstream."
_OUTCOME_BYTES = 1 << 12
_TURN_S = 0.0005  # the longest that a thread may keep the relay waiting for the interpreter
_DRAIN_S = 8.5
_LAST_MOMENT_S = 9.9  # Docker kills at 10


@dataclass
class ProxyOptions:
    upstreams: dict[str, str]  # by the first part of the path. The one named "" takes all other paths
    host: str
    port: int
    sample: float
    plan: Plan
    upstream_headers: dict[str, str] = field(default_factory=dict, repr=False)
    router: "Router | None" = None
    holdout: float = USUAL_HOLDOUT
    route_timeout_s: float = 2.0


class Proxy:
    def __init__(self, options: ProxyOptions) -> None:
        self._options = options
        self._upstreams = {
            name: Upstream(url, {} if name else options.upstream_headers, name and f"/{name}")
            for name, url in options.upstreams.items()
        }
        plan, router = options.plan, options.router
        self._workers = Workers(options.route_timeout_s)
        self._calls = LiveCalls(router, Path(plan.study, TRIAL_FOLDER), options.holdout, may_store=not plan.redact)
        self._chats = Chats(self._calls, self._workers)
        self._local = LocalAnswers(router, self._workers) if router else None
        self.link = RecorderLink(plan)
        self.status = Status(self.link, router, self._calls)

    def application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/health", self.status.health)
        app.router.add_get("/metrics", self.status.metrics)
        app.router.add_post("/jcp/outcomes", self._take_outcome)
        plan = self._options.plan
        Receiver(Study(Path(plan.study)), plan.redact, self.status.requests).add_routes(app.router)
        app.router.add_route("*", r"/{path:[\s\S]*}", self._handle)
        app.on_response_prepare.append(drop_added_headers)
        return app

    async def keep_fresh(self) -> None:
        """No request waits for a new policy to load. One thread loads all, since each has a heap of its own."""
        while router := self._options.router:
            await asyncio.sleep(0.25)
            with self._calls.guarded():
                await asyncio.to_thread(router.refresh)

    async def close(self) -> None:
        for upstream in self._upstreams.values():
            await upstream.close()
        self._workers.close()
        if self._options.router:
            self._options.router.close()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        path = request.path.rstrip("/")
        upstream = self._upstreams.get(f"{path}/".split("/")[1]) or self._upstreams.get("")
        if upstream is None:
            names = ", ".join(f"/{name}" for name in self._upstreams)
            return _error(404, f"No upstream takes this path. Start it with {names}." if names else _NO_UPSTREAM)
        chat_api = chat_api_of(path)
        api: Api | None = chat_api or _decision_api_of(path)
        if request.method != hdrs.METH_POST:
            api = None
        self.status.requests[api or "other"] += 1
        if api is None and not (request.method == hdrs.METH_POST and may_name_replies(path)):
            if request.headers.get(hdrs.UPGRADE, "").lower() == "websocket":
                return await upstream.relay_websocket(request)
            return await upstream.relay(request, request.content.iter_any() if request.body_exists else None)

        at, content = time.time(), await read_up_to(request, MAX_BODY_BYTES)
        if len(content) > MAX_BODY_BYTES:
            self.status.too_large += 1
            return await upstream.relay(request, _followed_by_rest(content, request))
        if api is None:
            rewritten = self._calls.for_provider(content)
            return await upstream.relay(request, rewritten or content, rewritten=bool(rewritten))
        exchange = _exchange(api, at, request, content)
        caller = self._calls.keys.caller(upstream.prefix, request.query_string, request.headers.items())
        if chat_api:
            return await self._chat(upstream, request, exchange, caller, chat_api)
        return await self._decide(upstream, request, exchange, caller)

    async def _chat(
        self, upstream: Upstream, request: web.Request, exchange: Exchange, caller: bytes, api: ChatApi
    ) -> web.StreamResponse:
        call = await self._chats.begin(api, exchange, caller)
        if call and (local := await self._chats.answer(call, exchange)) is not None:
            self.status.routed += 1
            self._send_entry(exchange)
            return local
        try:
            rewritten = msgspec.json.encode(call.sent) if call and call.rewritten else None
            return await self._relay(upstream, request, exchange, caller, rewritten)
        finally:
            exchange.keep = self._local is None
            if call:
                self._chats.relayed(call, exchange)
            self._record(exchange, exchange.keep, wanted=not self._options.plan.redact)

    async def _decide(
        self, upstream: Upstream, request: web.Request, exchange: Exchange, caller: bytes
    ) -> web.StreamResponse:
        local, attempt = self._local, None
        with self._calls.guarded():
            exchange.entry = self._calls.decision_entry(exchange.task, exchange.at) if exchange.task else None
            attempt = await local.attempt(exchange, self._calls.keys.accepted(caller)) if local else None
        if attempt and attempt.reason == "routed":
            self.status.routed += 1
            _time_entry(exchange)
            self._send_entry(exchange)
            return attempt.reply(exchange.api)
        try:
            return await self._relay(upstream, request, exchange, caller)
        finally:
            if local and attempt:
                local.audit(attempt, exchange)
            exchange.entry = exchange.entry if exchange.reply else None
            _time_entry(exchange)
            self._record(exchange, attempt is None or attempt.fair_to_record)

    async def _relay(
        self, upstream: Upstream, request: web.Request, exchange: Exchange, caller: bytes, body: bytes | None = None
    ) -> web.StreamResponse:
        outcome = Outcome()
        try:
            return await upstream.relay(request, body or exchange.request.content, outcome, rewritten=bool(body))
        finally:
            exchange.reply, exchange.error, exchange.latency_ms = outcome.body(), outcome.error, outcome.latency_ms
            self._calls.keys.note(caller, outcome.status)
            if outcome.latency_ms is not None:
                self.status.upstream_seconds.observe(outcome.latency_ms / 1000)

    def _record(self, exchange: Exchange, fair: bool, wanted: bool = True) -> None:
        """A task is kept or left whole."""
        task = exchange.task or exchange.found_task
        draw = xxhash.xxh3_64_intdigest(task.encode()) / 2**64 if task else random.random()
        if fair and wanted and draw < self._options.sample:
            self.link.send(exchange)
            return
        if fair:
            self.status.not_sampled += 1
        else:
            self.status.escalated += 1
        self._send_entry(exchange)

    def _send_entry(self, exchange: Exchange) -> None:
        if exchange.entry:
            self.link.send(msgspec.structs.replace(exchange, request=Body(), whole=None, keep=False))

    async def _take_outcome(self, request: web.Request) -> web.Response:
        try:
            # A web page can post other types here without asking.
            content = await read_up_to(request, _OUTCOME_BYTES) if request.content_type == "application/json" else b""
            given = msgspec.json.decode(content, type=dict)
            entry = outcome_entry(given.get("task_id"), given.get("score"))
        except (ValueError, RecursionError):
            return _error(400, 'Send application/json such as {"task_id": "t-1", "score": 1}. A score is from 0 to 1.')
        self._send_entry(Exchange("chat", entry.at, Body(), entry=entry))
        return web.Response(status=202)


def _decision_api_of(path: str) -> Api | None:
    return next((api for end, api in _APIS.items() if path.endswith(end)), None)


def _time_entry(exchange: Exchange) -> None:
    if exchange.entry:
        exchange.entry.ms = round((time.time() - exchange.at) * 1000, 2)


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)


def _exchange(api: Api, at: float, request: web.Request, content: bytes) -> Exchange:
    def header(name: str) -> str:
        return request.headers.get(name, "").encode(errors="backslashreplace").decode()

    return Exchange(
        api,
        at,
        Body(content, header(hdrs.CONTENT_ENCODING), header(hdrs.CONTENT_TYPE)),
        retry=any(request.headers.get(name, "0") != "0" for name in _RETRY_HEADERS),
        task=header(TASK_HEADER) or None,
        site=header(SITE_HEADER) or None,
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
    refreshing = asyncio.create_task(proxy.keep_fresh())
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
        refreshing.cancel()
        await proxy.close()
    return proxy.status


async def _listen(runner: web.AppRunner, options: ProxyOptions) -> None:
    try:
        await web.TCPSite(runner, options.host, options.port, backlog=1024).start()
    except OSError as error:
        cause = "the port is in use" if "in use" in str(error) else error.strerror
        raise InputError(f"Cannot listen on {options.host}:{options.port}: {cause}. Give another --port.") from None
    url = f"http://{options.host}:{runner.addresses[0][1]}"
    for name, upstream in options.upstreams.items():
        note(f"Listening on {url}{name and '/'}{name} and relaying to {upstream}")
    if not options.upstreams:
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
    sys.setswitchinterval(_TURN_S)
    if sys.platform == "win32":
        return asyncio.run(_serve(options))
    import uvloop

    return uvloop.run(_serve(options))
