"""What the app sends reaches the upstream, and what the upstream sends reaches the app, unchanged."""

import asyncio
import gzip
import http.client
import json
import queue
import random
import socket
import socketserver
import threading

import aiohttp
import brotli
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from backports import zstd

from jc_pipeline_tests.commands import Jcp, free_port
from jc_pipeline_tests.proxy.proxying import decision, everything_in, lines_in, shadowing

ANSWER = {"type": "choice", "choice": "billing", "probabilities": {"billing": 0.9, "shipping": 0.1}}
REPLY = json.dumps({"model": "jev-1.13.0", "answers": {"team": ANSWER}}, indent=3).encode()
KEY = "sk-callers-own-key"


class Wire(socketserver.StreamRequestHandler):
    """Keeps each request as it arrived, and writes whatever bytes the test has queued."""

    def handle(self):
        line = self.rfile.readline().decode().strip()
        headers = http.client.parse_headers(self.rfile)
        body = self.rfile.read(int(headers.get("Content-Length", 0)))
        while headers.get("Transfer-Encoding") and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        if headers.get("Transfer-Encoding"):
            self.rfile.readline()
        self.server.seen.append((line, headers, body))
        for piece in self.server.replies.get(timeout=60):
            piece.wait(60) if isinstance(piece, threading.Event) else self.wfile.write(piece)


def raw(body, *headers, status="200 OK", length=None):
    head = [f"HTTP/1.1 {status}", *headers, f"Content-Length: {length or len(body)}", "Connection: close", "", ""]
    return ["\r\n".join(head).encode() + body]


@pytest.fixture(scope="module")
def upstream():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Wire) as server:
        server.seen, server.replies = [], queue.Queue()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return Jcp(tmp_path_factory.mktemp("relay"))


@pytest.fixture(scope="module")
def proxy(home, upstream):
    with shadowing(home, "--upstream", f"http://127.0.0.1:{upstream.server_address[1]}/api/v1") as running:
        yield running
        running.stop()
        assert KEY not in running.log
        assert KEY.encode() not in everything_in(home.study)


def states(home, proxy):
    proxy.settled()
    return [line.get("state") for line in lines_in(home.study / "records")]


@pytest.mark.parametrize("status", ["200 Fine", "302 Found", "401 Unauthorized", "422 No", "429 Slow", "529 Busy"])
def test_status_headers_and_body_come_back_as_sent(home, proxy, upstream, status):
    headers = ["x-typesafe-request-id: r1", "retry-after-ms: 20", "Set-Cookie: a=1", "Set-Cookie: b=2", "Location: /x"]
    body = REPLY if status.startswith("200") else f"echo of {KEY} \xff".encode("latin-1")
    upstream.replies.put(raw(body, *headers, status=status))
    reply = proxy.post(decision(status), headers={"Authorization": f"Bearer {KEY}"})
    assert (f"{reply.status} {reply.reason}", reply.content) == (status, body)
    assert [": ".join(pair) for pair in reply.getheaders()] == [*headers, f"Content-Length: {len(body)}"]
    assert "Cookie" not in upstream.seen[-1][1]
    assert (status in states(home, proxy)) == status.startswith("200")


def test_a_request_goes_up_as_sent_less_our_own_headers(proxy, upstream):
    upstream.replies.put(raw(REPLY))
    body = b'{ "questions" : 1e0, broken'
    headers = {"Authorization": f"Bearer {KEY}", "TypeSafe-Danger-Zone-Images": "true", "Accept-Encoding": "br"}
    assert proxy.send("POST", "/v1/systemone?a=%2F+b", body, {**headers, "X-Jcp-Task": "t"}).content == REPLY
    line, seen, received = upstream.seen[-1]
    assert (line, received) == ("POST /api/v1/systemone?a=%2F+b HTTP/1.1", body)
    host = f"127.0.0.1:{upstream.server_address[1]}"
    assert dict(seen) == {**headers, "Content-Length": str(len(body)), "Host": host}


@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT", "HEAD", "OPTIONS"])
def test_other_paths_and_methods_are_relayed(proxy, upstream, method):
    body = random.Random(0).randbytes(300_000)
    upstream.replies.put(raw(b"", length=len(body)) if method == "HEAD" else raw(body))
    reply = proxy.send(method, "/files/a%2Fb/../c%0A", body if method == "PUT" else None)
    assert (reply.content, reply.getheader("Content-Length")) == (b"" if method == "HEAD" else body, "300000")
    assert upstream.seen[-1][::2] == (
        f"{method} /api/v1/files/a%2Fb/../c%0A HTTP/1.1",
        body if method == "PUT" else b"",
    )


@pytest.mark.parametrize("encoding", ["gzip", "zstd", "br"])
def test_compressed_bodies_pass_untouched_and_are_recorded(home, proxy, upstream, encoding):
    pack = {"gzip": gzip.compress, "zstd": zstd.compress, "br": brotli.compress}[encoding]
    sent, given = pack(json.dumps(decision(encoding)).encode()), pack(REPLY)
    upstream.replies.put(raw(given, f"Content-Encoding: {encoding}"))
    assert proxy.send("POST", "/v1/systemone", sent, {"Content-Encoding": encoding}).content == given
    assert upstream.seen[-1][2] == sent
    assert encoding in states(home, proxy)


def test_a_multipart_request_passes_untouched_and_is_recorded(home, proxy, upstream):
    part = json.dumps(decision("in parts, naïvely"), ensure_ascii=False)
    sent = f'--b\r\nContent-Disposition: form-data; name="request"\r\n\r\n{part}\r\n--b--\r\n'.encode()
    upstream.replies.put(raw(REPLY))
    proxy.send("POST", "/v1/systemone", iter([sent[:9], sent[9:]]), {"Content-Type": "multipart/form-data; boundary=b"})
    assert upstream.seen[-1][2] == sent
    assert "in parts, naïvely" in states(home, proxy)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (zstd.compress(b" " * (40 << 20)), {"Content-Encoding": "zstd"}),
        (b"not gzip", {"Content-Encoding": "gzip"}),
        (b'{"state":' + b"[" * 100_000, {}),
        (b" " * (33 << 20), {}),
        (b"", {"Content-Type": "multipart/\xff"}),
    ],
    ids=["inflates", "damaged", "deep", "large", "odd header"],
)
def test_a_body_that_cannot_be_read_is_still_relayed(proxy, upstream, body, headers):
    before = proxy.settled()["not_understood"]
    upstream.replies.put(raw(REPLY))
    assert proxy.send("POST", "/v1/systemone", body, headers).content == REPLY
    assert upstream.seen[-1][2] == body
    assert proxy.settled()["not_understood"] == before + 1


def test_the_openai_client_streams_through_and_the_call_is_logged_whole(home, proxy, upstream):
    chunks = [
        {"id": "c", "model": "m", "choices": [{"index": 0, "delta": {"content": word}}]} for word in ("bil", "ling")
    ]
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    upstream.replies.put(raw(events.encode(), "Content-Type: text/event-stream"))
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=KEY, default_headers={"X-Jcp-Site": "triage"})
    stream = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}], stream=True)
    assert [chunk.choices[0].delta.content for chunk in stream] == ["bil", "ling"]
    proxy.settled()
    [call] = lines_in(home.study / "exports" / "shadow")
    assert (call["site"], call["response"]["content"]) == ("triage", "billing")


def test_repeated_and_accented_headers_survive(proxy, upstream):
    as_read = "café".encode().decode("latin-1")
    upstream.replies.put(raw(REPLY, "Server: a", "Server: b", "X-Name: café"))
    reply = proxy.post(decision("headers"), headers={"X-Name": "café".encode()})
    assert (reply.getheader("Server"), reply.getheader("X-Name")) == ("a, b", as_read)
    assert upstream.seen[-1][1]["X-Name"] == as_read


def test_a_stream_is_passed_on_as_it_arrives(proxy, upstream):
    first_was_read = threading.Event()
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
    upstream.replies.put([head + b"data: 1\n\n", first_was_read, b"data: 2\n\n"])
    connection = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30)
    connection.request("POST", "/v1/chat/completions", b"{}")
    with connection.getresponse() as reply:
        assert reply.read1() == b"data: 1\n\n"
        first_was_read.set()
        assert reply.read() == b"data: 2\n\n"
    connection.close()


@pytest.mark.parametrize(
    "reply",
    [
        raw(REPLY, length=999),
        raw(REPLY, length=999_999),
        [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n"],
    ],
    ids=["short", "long", "chunked"],
)
def test_a_reply_that_was_cut_short_never_looks_whole(proxy, upstream, reply):
    upstream.replies.put(reply)
    with pytest.raises(http.client.HTTPException):
        proxy.post(decision("cut"))


def test_a_malformed_request_is_refused_without_being_logged(proxy):
    with socket.create_connection(("127.0.0.1", proxy.port)) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nAuthorization: {KEY}\0\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert KEY not in proxy.log


def test_an_upstream_that_is_down_gives_502_and_a_websocket_is_relayed_once_it_is_up(jcp):
    async def echo(request):
        socket = web.WebSocketResponse(protocols=["realtime"])
        await socket.prepare(request)
        await socket.send_str(f"{request.headers['Authorization']} {await socket.receive_str()}")
        await socket.close(code=4000)
        return socket

    async def talk(url, port):
        app = web.Application()
        app.router.add_get("/v1/realtime", echo)
        async with (
            TestServer(app, port=port),
            aiohttp.ClientSession(headers={"Authorization": "k"}) as client,
            client.ws_connect(f"{url}/v1/realtime", protocols=["realtime"]) as socket,
        ):
            await socket.send_str("hello")
            return socket.protocol, await socket.receive_str(), (await socket.receive()).data

    port = free_port()
    with shadowing(jcp, "--upstream", f"http://127.0.0.1:{port}") as proxy:
        assert proxy.post(decision("anyone?")).status == 502
        assert asyncio.run(talk(proxy.url, port)) == ("realtime", "k hello", 4000)
        assert proxy.stop()["upstream_failures"] == 1


def test_bad_usage_is_explained(jcp, proxy, upstream):
    address = f"127.0.0.1:{upstream.server_address[1]}"
    assert "Name the upstream" in jcp("shadow", "--sample", 0.5, code=2).stderr
    assert "hunter2" not in jcp("shadow", "--upstream", f"http://me:hunter2@{address}", code=2).stderr
    assert "in use" in jcp("shadow", "--upstream", f"http://{address}", "--port", proxy.port, code=2).stderr
