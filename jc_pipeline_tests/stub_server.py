"""A scriptable stand-in for model servers, on loopback: chat completions, System One and Decisions.

    with Stub(lambda state, question: "billing") as stub:   # in a thread
        ...stub.url, stub.calls, stub.bodies
    with stub_process("--latency", "0.02") as url:          # on its own, for benchmarks; GET /stats counts calls

Every attribute of a Stub can be changed while it runs.
"""

import argparse
import asyncio
import json
import math
import re
import socket
import subprocess
import sys
import threading
import time
import zlib
from contextlib import contextmanager
from string import ascii_uppercase

import msgspec
from aiohttp import web

from jc_pipeline.core.calls import Message
from jc_pipeline.core.questions import Answer, Question, Response, Usage
from jc_pipeline.models.wire import decisions, systemone
from jc_pipeline.models.wire.validation import as_text

SECRET = "body-that-must-not-leak"
ROUTES = {"chat": "/v1/chat/completions", "systemone": "/v1/systemone", "decisions": "/v1/decisions"}


def by_hash(state, question):
    return question.options[zlib.crc32(as_text(state).encode()) % len(question.options)]


class Stub:
    """
    answer(state, question)  an option, (option, probability) or {option: probability}. From a chat menu the state is
                             text. Anything that is not an option, or an exception, leaves the pick to `by_hash`.
    reply(body)              for a chat request with no menu: text, a Message, or either paired with a confidence
    fault(number, body)      None, "hang", "drop", "nonsense", "throttle", a status, or (status, JSON[, headers])
    """

    def __init__(
        self, answer=by_hash, *, reply=None, fault=None, latency=0.0, version="stub-1", key=None, apis=tuple(ROUTES)
    ):
        self.answer = answer
        self.reply = reply or (lambda _body: "OK")
        self.fault = fault or (lambda _number, _body: None)
        self.latency = latency
        self.version = version
        self.key = key
        self.apis = apis
        self.routes = {route: api for api, route in ROUTES.items()}
        self.logprobs = True
        self.listing = None  # what GET /v1/models gives; by default, the version
        self.keeps_bodies = True
        self.bodies, self.headers, self.times = [], [], []
        self.calls = self.in_flight = self.most_in_flight = 0
        self.first_call = self.last_answer = None
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.root = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.url = f"{self.root}/v1"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self.start(), self._loop).result()
        return self

    def __exit__(self, *_error):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def start(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=1024).start()

    async def _handle(self, request):
        if request.path == "/stats":
            return _json({name: getattr(self, name) for name in ("calls", "in_flight", "first_call", "last_answer")})
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return _json({"error": SECRET}, 401)
        if request.path == "/v1/models":
            return _json(self.listing or {"object": "list", "data": [{"id": self.version, "object": "model"}]})
        api = self.routes.get(request.path)
        if api not in self.apis:
            return _json({"error": SECRET}, 404)
        body = msgspec.json.decode(await request.content.read())
        self.calls += 1
        self.first_call = self.first_call or time.time()
        if self.keeps_bodies:
            self.bodies.append(body)
            self.headers.append(request.headers)
            self.times.append(time.monotonic())
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if fault := self.fault(self.calls, body):
                return await _misbehave(fault, request)
            if self.latency:
                await asyncio.sleep(self.latency)
            self.last_answer = time.time()
            return _json(self._chat(body) if api == "chat" else self._typed(api, body))
        finally:
            self.in_flight -= 1

    def _probabilities(self, state, question):
        try:
            said = self.answer(state, question)
        except Exception:
            said = None
        if isinstance(said, dict) and said.keys() <= set(question.options):
            return {option: said.get(option, 0.0) for option in question.options}
        picked, share = said if isinstance(said, tuple) else (said, 0.9)
        if picked not in question.options:
            picked, share = by_hash(state, question), 0.6
        others = len(question.options) - 1
        return {
            option: (share if others else 1.0) if option == picked else (1 - share) / others
            for option in question.options
        }

    def _typed(self, api, body):
        codec = systemone if api == "systemone" else decisions
        request = codec.decode_request(body)
        answers = {
            name: Answer.most_probable(self._probabilities(request.state, question))
            for name, question in request.questions.items()
        }
        response = Response(answers, self.version, Usage(len(as_text(body)) // 4, len(answers)))
        return (
            codec.encode_reply(response, request) if codec is systemone else codec.encode_reply(response, request, body)
        )

    def _chat(self, body):
        prompt = "\n".join(as_text(message["content"]) for message in body["messages"])
        if menu := menu_in(prompt):
            shares = self._probabilities(*menu).values()
            labels = ascii_uppercase if "\nI. " in prompt else ascii_uppercase.replace("I", "")
            top = sorted(zip(labels, shares, strict=False), key=lambda pair: -pair[1])
            message = {"role": "assistant", "content": top[0][0]}
            tokens = [token_entry(top[: body.get("top_logprobs") or 1])]
        else:
            said = self.reply(body)
            said, confidence = said if isinstance(said, tuple) else (said, 0.9)
            message = _wire_message(said if isinstance(said, Message) else Message("assistant", said))
            text = message["content"] or as_text([call["function"] for call in message.get("tool_calls", ())])
            words = re.findall(r"\s*\w+|\s*\W", text)
            tokens = [token_entry([(word, confidence ** (1 / len(words)))]) for word in words]
        reply = completion(message, tokens if self.logprobs and body.get("logprobs") else None, self.version)
        given = len(prompt) // 4
        return reply | {
            "usage": {"prompt_tokens": given, "completion_tokens": len(tokens), "total_tokens": given + len(tokens)}
        }


def menu_in(prompt):
    """The state and question in a lettered menu, or None."""
    state = re.search(r"<state>\n(.*)\n</state>", prompt, re.DOTALL)
    fixed = prompt[: state.start()] if state else prompt
    menus = re.findall(r"^A\. .*(?:\n[B-Z]\. .*)*", fixed, re.MULTILINE)
    if not menus:
        return None
    options = tuple(line[3:].partition(": ")[0] for line in menus[-1].split("\n"))
    return state[1] if state else prompt, Question(
        "choice", re.sub(r"\AYou answer a .*\n", "", fixed.partition(menus[-1])[0]).strip(), options
    )


def token_entry(alternatives):
    """One generated token: the first of these (token, probability) pairs."""
    top = [{"token": token, "logprob": math.log(share) if share else -9999.0} for token, share in alternatives]
    return top[0] | {"top_logprobs": top}


def completion(message, tokens=None, version="stub-1", finish_reason="stop"):
    message = {"role": "assistant", "content": message} if isinstance(message, str) else message
    reason = "tool_calls" if message.get("tool_calls") else finish_reason
    choice = {"index": 0, "message": message, "finish_reason": reason, "logprobs": tokens and {"content": tokens}}
    return {"id": "stub", "object": "chat.completion", "created": 0, "model": version, "choices": [choice]}


def _wire_message(message):
    calls = [
        {
            "id": call.id or f"call_{n}",
            "type": "function",
            "function": {"name": call.name, "arguments": as_text(call.arguments) or "{}"},
        }
        for n, call in enumerate(message.tool_calls)
    ]
    return {"role": "assistant", "content": message.content or None} | ({"tool_calls": calls} if calls else {})


def _json(value, status=200, headers=None):
    return web.Response(
        body=msgspec.json.encode(value), status=status, headers=headers, content_type="application/json"
    )


async def _misbehave(fault, request):
    if fault == "hang":
        await asyncio.sleep(3600)
    if fault == "drop":
        request.transport.abort()
        return web.Response()
    if fault == "nonsense":
        return web.Response(text=f"<html>{SECRET}</html>")
    if fault == "throttle":
        return _json({"error": SECRET}, 429, {"retry-after-ms": "20"})
    if isinstance(fault, int):
        return _json({"error": SECRET}, fault)
    status, body, *headers = fault
    return web.Response(text=json.dumps(body), status=status, headers=dict(*headers), content_type="application/json")


@contextmanager
def stub_process(*arguments):
    """Yield the base URL of a stub that has a process of its own."""
    with subprocess.Popen(
        [sys.executable, "-m", __spec__.name, *map(str, arguments)], stdout=subprocess.PIPE
    ) as server:
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.terminate()


async def _serve(options):
    stub = Stub(latency=options.latency, version=options.version, apis=options.api or tuple(ROUTES))
    stub.keeps_bodies = False
    stub.fault = lambda _number, _body: int(options.fault) if options.fault.isdigit() else options.fault
    await stub.start()
    print(stub.url, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    import uvloop

    parser = argparse.ArgumentParser(description="Serve a stand-in model on a free port, and print its base URL.")
    parser.add_argument("--latency", type=float, default=0.0, help="seconds")
    parser.add_argument("--version", default="stub-1")
    parser.add_argument("--api", action="append", choices=ROUTES)
    parser.add_argument("--fault", default="", help="for every call: hang, drop, nonsense, throttle or a status")
    uvloop.run(_serve(parser.parse_args()))
