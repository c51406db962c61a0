"""`Router.wrap`: a copy of an OpenAI or Anthropic client whose HTTP calls pass through the router."""

import asyncio
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from jc_pipeline.core.dialects.sse import reply_body
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.journal import Journal
from jc_pipeline.router.apis import chat_api_of, may_name_replies
from jc_pipeline.router.audits import HELD_OUT_FOLDER
from jc_pipeline.router.live.calls import SITE_HEADER, TASK_HEADER, Call, LiveCalls, LocalReply
from jc_pipeline.router.live.records import log_line, with_usage
from jc_pipeline.router.live.trial import TRIAL_FOLDER, Entry

if TYPE_CHECKING:
    from jc_pipeline.router.router import Router

_NEW_FILE_S = 600  # an import rereads a file that has grown, and `jcp forget` replaces it
_OF_THE_ENCODED_BODY = ("content-encoding", "content-length", "transfer-encoding")


class InProcess:
    """What all the clients that one router wraps share. It writes what the proxy's recorder would."""

    def __init__(self, router: "Router", audit_folder: Path, holdout: float, keep_log: bool) -> None:
        self.router, self._keep_log = router, keep_log
        self.calls = LiveCalls(router, audit_folder / TRIAL_FOLDER, holdout, keep_log)
        self._ledger, self._log = Journal(self.calls.folder.ledger), Journal(audit_folder / HELD_OUT_FOLDER)
        self._lock = threading.Lock()
        self._opened = time.monotonic()

    def enter(self, entry: Entry | None) -> None:
        if entry:
            self._write(self._ledger, entry)

    def log(self, line: dict[str, Any]) -> None:
        if self._keep_log:
            self._write(self._log, line)

    def close(self) -> None:
        for journal in (self._ledger, self._log):
            with self._lock, suppress(OSError):
                journal.close()

    def _write(self, journal: Journal, line: object) -> None:
        if time.monotonic() - self._opened > _NEW_FILE_S:
            self._opened = time.monotonic()
            self.close()
        with self._lock, self.calls.guarded():
            journal.append(msgspec.json.encode(line))


class _Passage:
    """One request of a wrapped client."""

    def __init__(self, shared: InProcess, http: Any, request: Any) -> None:
        self._shared, self._http, self._calls, self.request = shared, http, shared.calls, request
        self.call: Call | None = None
        self._chunks: list[bytes] = []
        task, self._site = (request.headers.pop(name, None) for name in (TASK_HEADER, SITE_HEADER))
        if request.method == "POST" and (api := chat_api_of(request.url.path)):
            with self._calls.guarded():
                self._caller = self._calls.keys.caller(
                    str(request.url.netloc), str(request.url.query), request.headers.items()
                )
                asked = msgspec.json.decode(request.content, type=dict)
                self.call = self._calls.begin(api, asked, len(request.content), self._caller, task, self._site)
                if self.call.rewritten:
                    self._rewrite(msgspec.json.encode(self.call.sent))
        elif may_name_replies(request.url.path) and (content := self._calls.for_provider(request.content)):
            self._rewrite(content)

    def _rewrite(self, content: bytes) -> None:
        old = self.request
        headers = [pair for pair in old.headers.multi_items() if pair[0] != "content-length"]
        self.request = self._http.Request("POST", old.url, headers=headers, content=content, extensions=old.extensions)

    @property
    def may_be_routed(self) -> bool:
        return self.call is not None and self.call.reason == "routed"

    def answer(self) -> Any:
        assert self.call
        local: LocalReply | None = self._calls.answer(self.call)
        if local is None:
            return None
        with self._calls.guarded():
            self._shared.enter(self._calls.end(self.call, local))
        return self._http.Response(200, headers=local.headers, content=local.content)

    def relayed(self, response: Any, stream: Any) -> Any:
        """The inner client has undone any compression."""
        self._response = response
        if self.call:
            self._calls.keys.note(self._caller, response.status_code)
        headers = [pair for pair in response.headers.multi_items() if pair[0] not in _OF_THE_ENCODED_BODY]
        return self._http.Response(response.status_code, headers=headers, stream=stream, extensions=response.extensions)

    def keep(self, chunk: bytes) -> bytes:
        if self.call:
            self._chunks.append(chunk)
        return chunk

    def finish(self) -> None:
        call, self.call = self.call, None
        if call is None:
            return
        with self._calls.guarded():
            try:
                reply = reply_body(b"".join(self._chunks), self._response.headers.get("content-type", ""))
            except ValueError:  # an error, or a stream that the agent left
                self._calls.end(call, failed=True)
                return
            entry = self._calls.end(call)
            if call.is_stored:
                self._calls.follow(call, reply)
            if call.audited:
                self._calls.audit(call, reply)
            if call.task.kept:
                ms = (time.time() - call.at) * 1000
                self._shared.log(log_line(call.whole, reply, call.at, ms, call.task.id, self._site, drawn=True))
            self._shared.enter(entry and with_usage(entry, reply))


def wrapped(client: Any, shared: InProcess) -> Any:
    """The SDKs use httpx or httpx2, and jc-router needs neither, so the classes come from the client's own."""
    inner: Any = getattr(client, "_client", None)
    bases = (base for base in type(inner).__mro__ if base.__module__.partition(".")[0] in ("httpx", "httpx2"))
    if not hasattr(client, "with_options") or (base := next(bases, None)) is None:
        raise InputError(f"Router.wrap takes an OpenAI or Anthropic client, not a {type(client).__name__}.")
    http = sys.modules[base.__module__.partition(".")[0]]
    is_async = isinstance(inner, http.AsyncClient)
    outer = (http.AsyncClient if is_async else http.Client)(
        transport=(_async_transport if is_async else _transport)(http, inner, shared),
        headers=inner.headers,
        params=inner.params,
        timeout=inner.timeout,
        trust_env=False,
    )
    return client.with_options(http_client=outer)


def _transport(http: Any, inner: Any, shared: InProcess) -> Any:
    class Stream(http.SyncByteStream):  # type: ignore[misc]
        def __init__(self, passage: _Passage, response: Any) -> None:
            self._passage, self._response = passage, response

        def __iter__(self) -> Iterator[bytes]:
            return map(self._passage.keep, self._response.iter_bytes())

        def close(self) -> None:
            self._passage.finish()
            self._response.close()

    class Transport(http.BaseTransport):  # type: ignore[misc]
        def handle_request(self, request: Any) -> Any:
            shared.router.refresh()
            passage = _Passage(shared, http, request)
            if passage.may_be_routed and (local := passage.answer()):
                return local
            response = inner.send(passage.request, stream=True)
            return passage.relayed(response, Stream(passage, response))

        def close(self) -> None:
            inner.close()

    return Transport()


def _async_transport(http: Any, inner: Any, shared: InProcess) -> Any:
    class Stream(http.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, passage: _Passage, response: Any) -> None:
            self._passage, self._response = passage, response

        async def __aiter__(self) -> AsyncIterator[bytes]:
            async for chunk in self._response.aiter_bytes():
                yield self._passage.keep(chunk)

        async def aclose(self) -> None:
            try:
                await self._response.aclose()
            finally:
                if self._passage.call:
                    await asyncio.to_thread(self._passage.finish)

    class Transport(http.AsyncBaseTransport):  # type: ignore[misc]
        async def handle_async_request(self, request: Any) -> Any:
            await shared.router.arefresh()
            passage = _Passage(shared, http, request)
            if passage.may_be_routed and (local := await asyncio.to_thread(passage.answer)):
                return local
            response = await inner.send(passage.request, stream=True)
            return passage.relayed(response, Stream(passage, response))

        async def aclose(self) -> None:
            await inner.aclose()

    return Transport()
