"""One HTTP exchange, over a pool of connections that belongs to one event loop."""

import asyncio
import time
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from jc_pipeline.models.failures import CallFailed
from jc_pipeline.models.http.hosted import on_this_machine

if TYPE_CHECKING:
    from aiohttp import ClientResponse

MAX_REPLY_BYTES = 64 << 20
PROXY_REFUSED = "a refusal from the proxy (HTTP {}): check the address and login in HTTPS_PROXY or HTTP_PROXY"

_CONNECT_S = (10.0,)
# A small server's full queue drops a connection, and the system would wait 1, 3 and then 7 s before it tried again.
_LOOPBACK_CONNECT_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 10.0)


class Lost(CallFailed):
    """No whole reply came. The library's own message is dropped, because it can quote what the server sent."""

    def __init__(self, cause: str, sent: bool = True, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.sent = sent
        self.timed_out = timed_out


class Transport:
    def __init__(self, url: str, headers: dict[str, str], crowded: Callable[[float], None]) -> None:
        """`crowded` is told when a call began that found the server's queue of connections full."""
        import aiohttp

        self._aiohttp = aiohttp
        self._crowded = crowded
        waits = _LOOPBACK_CONNECT_S if on_this_machine(url) else _CONNECT_S
        self._connect_waits = [aiohttp.ClientTimeout(total=None, sock_connect=wait) for wait in waits]
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=_proxy_for(url),
        )

    async def send(
        self, url: str, data: bytes | None, timeout_s: float, headers: dict[str, str] | None = None
    ) -> tuple[int, Mapping[str, str], bytes]:
        """POST `data`, or GET without it. A redirect is never followed: it could take key and trace anywhere."""
        errors, method, began = self._aiohttp, "POST" if data else "GET", time.perf_counter()
        try:
            timing: Any = asyncio if hasattr(asyncio, "timeout") else import_module("async_timeout")  # Python 3.10
            async with timing.timeout(timeout_s):
                for wait in self._connect_waits:
                    try:
                        async with self._session.request(
                            method, url, data=data, headers=headers, allow_redirects=False, timeout=wait
                        ) as reply:
                            return reply.status, reply.headers, await _content_of(reply)
                    except errors.ConnectionTimeoutError:
                        self._crowded(began)
            raise Lost("no connection", sent=False)
        except errors.ClientHttpProxyError as error:
            raise Lost(PROXY_REFUSED.format(error.status), sent=False) from None
        except errors.ClientProxyConnectionError:
            raise Lost("no connection to the proxy in HTTPS_PROXY or HTTP_PROXY", sent=False) from None
        except errors.ClientSSLError:
            raise Lost("no secure connection: check the scheme and the certificate", sent=False) from None
        except (errors.ClientConnectorError, errors.InvalidURL):
            raise Lost("no connection", sent=False) from None
        except asyncio.TimeoutError:
            raise Lost(f"no reply within {timeout_s:g} s", timed_out=True) from None
        except (errors.ClientError, errors.http.HttpProcessingError, OSError):
            raise Lost("the connection was dropped") from None

    async def close(self) -> None:
        await self._session.close()


async def _content_of(reply: "ClientResponse") -> bytes:
    content = bytearray()
    while chunk := await reply.content.readany():
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            raise Lost(f"the reply is longer than {MAX_REPLY_BYTES >> 20} MiB")
    return bytes(content)


def _proxy_for(url: str) -> str | None:
    """Looked up once: aiohttp's own look-up costs a thread hop on every call."""
    if on_this_machine(url):
        return None
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    proxy = None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
