"""One HTTP exchange, over a pool of connections that belongs to one event loop."""

import asyncio
from collections.abc import Mapping
from urllib.parse import urlsplit

from jc_pipeline.models.failures import CallFailed
from jc_pipeline.models.hosted import on_this_machine

MAX_REPLY_BYTES = 64 << 20


class Lost(CallFailed):
    """No whole reply came. The library's own message is dropped, because it can quote what the server sent."""

    def __init__(self, cause: str, sent: bool = True, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.sent = sent
        self.timed_out = timed_out


class Transport:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        import aiohttp

        self._aiohttp = aiohttp
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            proxy=_proxy_for(url),
        )

    async def send(
        self, url: str, data: bytes | None, timeout_s: float, headers: dict[str, str] | None = None
    ) -> tuple[int, Mapping[str, str], bytes]:
        """POST `data`, or GET without it. A redirect is never followed: it could take key and trace anywhere."""
        errors = self._aiohttp
        try:
            async with (
                asyncio.timeout(timeout_s),
                self._session.request(
                    "POST" if data else "GET", url, data=data, headers=headers, allow_redirects=False
                ) as reply,
            ):
                content = bytearray()
                while chunk := await reply.content.readany():
                    content += chunk
                    if len(content) > MAX_REPLY_BYTES:
                        raise Lost(f"the reply is longer than {MAX_REPLY_BYTES >> 20} MiB")
                return reply.status, reply.headers, bytes(content)
        except errors.ClientSSLError:
            raise Lost("no secure connection: check the scheme and the certificate", sent=False) from None
        except (errors.ClientConnectorError, errors.ConnectionTimeoutError, errors.InvalidURL):
            raise Lost("no connection", sent=False) from None
        except TimeoutError:
            raise Lost(f"no reply within {timeout_s:g} s", timed_out=True) from None
        except (errors.ClientError, errors.http.HttpProcessingError, OSError):
            raise Lost("the connection was dropped") from None

    async def close(self) -> None:
        await self._session.close()


def _proxy_for(url: str) -> str | None:
    """Looked up once: aiohttp's own look-up costs a thread hop on every call."""
    if on_this_machine(url):
        return None
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    return None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
