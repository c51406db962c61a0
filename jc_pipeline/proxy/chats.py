"""Calls to the chat APIs: followed, answered here where the policy allows, and otherwise relayed."""

import asyncio
from dataclasses import replace
from functools import partial

import msgspec
from aiohttp import web

from jc_pipeline.proxy.bodies import Unreadable, document_of, reply_in
from jc_pipeline.proxy.messages import Body, Exchange
from jc_pipeline.proxy.workers import Workers
from jc_pipeline.router.apis import ChatApi
from jc_pipeline.router.live.calls import Call, LiveCalls, LocalReply

_PARSED_INLINE_BYTES = 1 << 19
_AUDIT_PATIENCE_S = 0.25


class Chats:
    def __init__(self, calls: LiveCalls, workers: Workers) -> None:
        self._calls, self._workers = calls, workers
        self._auditing: dict[str, asyncio.Future[None]] = {}  # by task

    async def begin(self, api: ChatApi, exchange: Exchange, caller: bytes) -> Call | None:
        """None for a request that cannot be followed, which is just relayed."""

        def begun() -> Call | None:
            with self._calls.guarded():
                try:
                    asked = document_of(exchange.request)
                except Unreadable:
                    return None
                return self._calls.begin(
                    api, asked, len(exchange.request.content), caller, exchange.task, exchange.site
                )
            return None

        is_small = len(exchange.request.content) < _PARSED_INLINE_BYTES and not exchange.request.encoding
        return begun() if is_small else await self._workers.start(begun)

    async def answer(self, call: Call, exchange: Exchange) -> web.Response | None:
        if call.reason != "routed":
            return None
        if auditing := self._auditing.get(call.task.id):  # the task's last reply may bear on this call
            await asyncio.wait([auditing], timeout=_AUDIT_PATIENCE_S)

        def attempt() -> tuple[Call, LocalReply | None]:
            own = replace(call)  # which goes on changing if it is given up on
            return own, self._calls.answer(own)

        tried, local = await self._workers.in_time(attempt) or (call, None)
        call.reason, call.proposals, call.candidate_usd = tried.reason, tried.proposals, tried.candidate_usd
        if local is None:
            return None
        with self._calls.guarded():
            exchange.entry = self._calls.end(call, local)
        return web.Response(body=local.content, headers=local.headers)

    def relayed(self, call: Call, exchange: Exchange) -> None:
        """After the reply. It fills in what the recorder needs to know."""
        exchange.found_task, exchange.drawn, exchange.keep = call.task.id, call.decider is not None, call.task.kept
        with self._calls.guarded():
            entry = self._calls.end(call, failed=exchange.reply is None)
            if exchange.reply is None:
                return
            exchange.entry = entry
            if call.whole is not call.asked and exchange.keep:
                exchange.whole = msgspec.json.encode(call.whole)
            if call.audited:
                auditing = self._auditing[call.task.id] = self._workers.start(
                    partial(self._audit, call, exchange.reply)
                )
                auditing.add_done_callback(lambda _done: self._auditing.pop(call.task.id, None))
            if call.is_stored and (reply := reply_in(exchange.reply)):
                self._calls.follow(call, reply)

    def _audit(self, call: Call, body: Body) -> None:
        with self._calls.guarded():
            if reply := reply_in(body):
                self._calls.audit(call, reply)
