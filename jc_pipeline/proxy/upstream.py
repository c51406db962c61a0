"""Relaying one request and its reply unchanged."""

import asyncio
import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from jc_pipeline.models.http.hosted import on_this_machine
from jc_pipeline.proxy.bodies import MAX_BODY_BYTES
from jc_pipeline.proxy.messages import Body

# These describe one connection, not the message (RFC 9110, section 7.6.1).
_HOP_BY_HOP = ("Connection", "Keep-Alive", "Proxy-Connection", "Transfer-Encoding", "TE", "Trailer", "Upgrade")
_NOT_FORWARDED = (
    *("Host", "Expect", "Proxy-Authorization"),
    *("X-Jcp-Task", "X-Jcp-Site", "X-Jcp-Label", "X-Stuntdouble-Label"),
)
_CLIENT_DEFAULTS = frozenset((hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.USER_AGENT, hdrs.CONTENT_TYPE))
_SERVER_DEFAULTS = (hdrs.SERVER, hdrs.DATE, hdrs.CONTENT_TYPE)
_ABSENT = web.RequestKey("absent_headers", list)
_SEND_WHOLE_BYTES = 1 << 16
# Under the 5 s after which common servers close an idle connection: a POST sent into that close cannot be repeated.
_IDLE_S = 4
_CONNECT_S = 30
MAX_HEADER_BYTES = 1 << 16


@dataclass(slots=True)
class Outcome:
    """What came back, filled in as it arrives, so that it is there even if the app hangs up."""

    error: str | None = "no reply"
    status: int | None = None
    latency_ms: float | None = None
    encoding: str = ""
    media_type: str = ""
    chunks: list[bytes] = field(default_factory=list)
    size: int = 0

    def keep(self, chunk: bytes) -> None:
        if self.error is None and self.size <= MAX_BODY_BYTES:
            self.chunks.append(chunk)
            self.size += len(chunk)

    def body(self) -> Body | None:
        return None if self.error else Body(b"".join(self.chunks), self.encoding, self.media_type)


class Upstream:
    def __init__(self, url: str, headers: Mapping[str, str], prefix: str = "") -> None:
        """`prefix` opens the paths that are meant for it, and is not passed on."""
        self.prefix = prefix
        self._base = str(URL(url)).rstrip("/")
        self._headers = headers
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_S),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=_CLIENT_DEFAULTS,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            proxy=_outbound_proxy(URL(url)),
        )

    async def close(self) -> None:
        await self._session.close()

    def _url(self, request: web.Request) -> URL:
        target = request.rel_url.raw_path_qs if not request.raw_path.startswith("/") else request.raw_path
        target = target.removeprefix(self.prefix)
        if self._base.endswith("/v1") and target.startswith("/v1/"):
            target = target.removeprefix("/v1")
        return URL(self._base + target, encoded=True)

    def _request_headers(self, request: web.Request) -> CIMultiDict[str]:
        headers = _end_to_end(request.headers, *_NOT_FORWARDED)
        headers.update(self._headers)
        return headers

    async def relay(
        self,
        request: web.Request,
        body: bytes | AsyncIterator[bytes] | None,
        outcome: Outcome | None = None,
        rewritten: bool = False,
    ) -> web.StreamResponse:
        started, headers = perf_counter(), self._request_headers(request)
        for name in (hdrs.CONTENT_LENGTH, hdrs.CONTENT_ENCODING) if rewritten else ():
            headers.popall(name, None)
        try:
            reply = await self._session.request(
                request.method,
                self._url(request),
                headers=headers,
                data=body,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError) as error:
            if outcome:
                outcome.error = "unreachable"
            return _bad_gateway(error)
        async with reply:
            if outcome:
                outcome.status = reply.status
                outcome.error = None if reply.status == 200 else f"http {reply.status}"
                outcome.encoding = reply.headers.get(hdrs.CONTENT_ENCODING, "")
                outcome.media_type = reply.headers.get(hdrs.CONTENT_TYPE, "")
            try:
                return await _pass_on(request, reply, outcome, started)
            except (aiohttp.ClientError, OSError):
                # A reply that was cut short must not reach the app looking whole.
                if request.transport is not None:
                    request.transport.close()
                return web.Response()

    async def relay_websocket(self, request: web.Request) -> web.StreamResponse:
        headers = self._request_headers(request)
        offered = [name.strip() for name in headers.pop(hdrs.SEC_WEBSOCKET_PROTOCOL, "").split(",") if name]
        for name in (hdrs.SEC_WEBSOCKET_KEY, hdrs.SEC_WEBSOCKET_VERSION, hdrs.SEC_WEBSOCKET_EXTENSIONS):
            headers.popall(name, None)
        try:
            theirs = await self._session.ws_connect(
                self._url(request), headers=headers, protocols=offered, max_msg_size=0
            )
        except aiohttp.WSServerHandshakeError as refusal:
            return web.Response(status=refusal.status if refusal.status >= 400 else 502)
        except (aiohttp.ClientError, OSError) as error:
            return _bad_gateway(error)
        async with theirs:
            ours = web.WebSocketResponse(protocols=[theirs.protocol] if theirs.protocol else (), max_msg_size=0)
            await ours.prepare(request)
            await asyncio.gather(_pump(ours, theirs), _pump(theirs, ours))
            return ours


async def drop_added_headers(request: web.Request, response: web.StreamResponse) -> None:
    """Take out what aiohttp fills in where the upstream sent nothing."""
    for name in request.get(_ABSENT, ()):
        response.headers.popall(name, None)


async def _pass_on(
    request: web.Request, reply: aiohttp.ClientResponse, outcome: Outcome | None, started: float
) -> web.StreamResponse:
    headers = _end_to_end(reply.headers)
    request[_ABSENT] = [name for name in _SERVER_DEFAULTS if name not in headers]

    def arrived(chunk: bytes) -> bytes:
        if outcome:
            outcome.keep(chunk)
            outcome.latency_ms = (perf_counter() - started) * 1000
        return chunk

    response: web.StreamResponse
    if request.method != hdrs.METH_HEAD and 0 < (reply.content_length or 0) <= _SEND_WHOLE_BYTES:
        content = arrived(await reply.read())
        response = web.Response(status=reply.status, reason=reply.reason, headers=headers, body=content)
        await response.prepare(request)
    else:
        response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            await response.write(arrived(chunk))
    await response.write_eof()
    return response


async def _pump(
    source: web.WebSocketResponse | aiohttp.ClientWebSocketResponse,
    target: web.WebSocketResponse | aiohttp.ClientWebSocketResponse,
) -> None:
    with suppress(ConnectionError):
        while (message := await source.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
            await (target.send_str if message.type is aiohttp.WSMsgType.TEXT else target.send_bytes)(message.data)
        if message.type is aiohttp.WSMsgType.CLOSE:
            await target.close(code=message.data or aiohttp.WSCloseCode.OK, message=(message.extra or "").encode())
    await target.close(code=aiohttp.WSCloseCode.GOING_AWAY)


def _end_to_end(headers: CIMultiDictProxy[str], *also_dropped: str) -> CIMultiDict[str]:
    kept = CIMultiDict(headers)
    named = (name.strip() for value in headers.getall(hdrs.CONNECTION, ()) for name in value.split(","))
    for name in (*_HOP_BY_HOP, *also_dropped, *named):
        kept.popall(name, None)
    return kept


def _bad_gateway(error: Exception) -> web.Response:
    message = f"jcp shadow got no reply from the upstream ({type(error).__name__})."
    return web.json_response({"error": {"type": "upstream_unreachable", "message": message}}, status=502)


def _outbound_proxy(url: URL) -> str | None:
    """The proxy that the app's SDK would have used. aiohttp's own look-up runs on every request."""
    if on_this_machine(str(url)) or urllib.request.proxy_bypass(url.host or ""):
        return None
    return urllib.request.getproxies().get(url.scheme)
