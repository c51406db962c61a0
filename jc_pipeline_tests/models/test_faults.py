"""Servers that throttle, hang, drop connections and talk nonsense."""

import asyncio
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Request
from jc_pipeline.models.failures import KeyRefused, ModelStopped
from jc_pipeline.models.http import endpoint
from jc_pipeline.models.http.pacing import Gate, RateLimit
from jc_pipeline.models.http.transport import Lost, Transport
from jc_pipeline_tests.commands import free_port
from jc_pipeline_tests.models.examples import APIS, TEAM, number_in, right_answers, teams, ticket, tickets
from jc_pipeline_tests.stub_server import SECRET, Stub

FAULTS = ("hang", "drop", "nonsense", 500, 400, (200, {"answers": [], "choices": []}))


@pytest.mark.parametrize("api", APIS)
def test_no_answer_is_invented_or_lost_and_a_rerun_asks_only_for_what_failed(connect, stub, api):
    broken = dict(zip(range(20, 80, 10), FAULTS, strict=True))
    attempts = Counter()

    def fault(_number, body):
        number = number_in(body)
        attempts[number] += 1
        passing = ("throttle", "drop", 503)[number % 3] if number % 7 == 3 and attempts[number] == 1 else None
        return broken.get(number, passing)

    stub.fault = lambda number, body: number_in(body) is not None and fault(number, body)
    requests = tickets(100)
    responses = list(connect(api, timeout_s=1.5, retries=1).evaluate_all(requests))
    assert teams(responses) == [None if n in broken else answer for n, answer in enumerate(right_answers(requests))]
    assert SECRET not in str(responses)

    stub.fault = lambda *_: None
    stub.bodies.clear()
    assert teams(connect(api).evaluate_all(requests)) == right_answers(requests)
    assert sorted(map(number_in, stub.bodies)) == list(broken)


def test_cases_that_always_fail_are_not_a_dead_endpoint(connect, stub):
    stub.fault = lambda _number, body: number_in(body) is not None and 500
    errors = [response.answers["team"].error for response in connect(retries=0).evaluate_all(tickets(30))]
    assert errors == ["HTTP 500"] * 30


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (500, "HTTP 500"),
        (404, "HTTP 404. Check its url, model and api"),
        ("hang", "no reply within"),
        ("drop", "connection was dropped"),
        (402, "no credit"),
        ((429, {"error": {"code": "insufficient_quota"}}), "no credit"),
        ((429, {}, {"Retry-After": "3600"}), "3,600 s"),
    ],
)
def test_an_endpoint_that_cannot_work_stops_the_run_early(connect, stub, fault, cause):
    stub.fault = lambda *_: fault
    with pytest.raises(ModelStopped, match=cause) as stop:
        list(connect("systemone", retries=1, timeout_s=0.3).evaluate_all(map(ticket, count())))
    assert SECRET not in str(stop.value)
    assert stub.calls < 60


def test_an_endpoint_that_dies_midway_loses_nothing(connect, stub):
    stub.fault = lambda number, _body: number > 50 and 502
    with pytest.raises(ModelStopped):
        list(connect(retries=0).evaluate_all(tickets(2000)))
    assert connect().estimate(tickets(2000)).cached == 50


def test_nothing_listening(connect):
    evaluator = connect(url=f"http://127.0.0.1:{free_port()}/v1", retries=0)
    for call in (evaluator.current_version, lambda: evaluator.evaluate_one(ticket(1))):
        with pytest.raises(ModelStopped, match="no connection"):
            call()


def test_a_long_lived_caller_recovers(connect, stub, monkeypatch):
    monkeypatch.setattr(endpoint, "_STOP_LASTS_S", 0)
    stub.fault = lambda number, _body: number <= 2 and 500
    evaluator = connect(cache=None, retries=0)
    with pytest.raises(ModelStopped):
        evaluator.evaluate_one(ticket(1))
    assert evaluator.evaluate_one(ticket(1)).answers["team"].answer


def test_keys(connect, stub, monkeypatch, tmp_path):
    stub.key = "right-key"
    with pytest.raises(InputError, match="SMALL_KEY is not set"):
        connect(key_env="SMALL_KEY").evaluate_one(ticket(1))
    monkeypatch.setenv("JCP_KEY_SMALL", "wrong-key")
    with pytest.raises(KeyRefused, match=r"HTTP 401.*JCP_KEY_SMALL") as refusal:
        list(connect().evaluate_all(tickets(500)))
    assert "wrong-key" not in str(refusal.value)
    with connect(key="right-key") as evaluator:
        assert evaluator.evaluate_one(ticket(1)).answers["team"].answer
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"right-key" in file.read_bytes()]


def test_a_redirect_takes_nothing_to_another_host(connect, stub):
    with Stub() as other:
        stub.fault = lambda *_: (307, {}, {"Location": f"{other.url}/chat/completions"})
        with pytest.raises(ModelStopped, match="redirects"):
            connect(key="k").evaluate_one(ticket(1))
    assert other.calls == 0


@pytest.mark.parametrize("headers", [{"Retry-After": "1"}, {"retry-after-ms": "1000", "Retry-After": "99"}])
def test_retry_after_is_obeyed(connect, stub, headers):
    stub.fault = lambda number, _body: number == 1 and (429, {}, headers)
    assert teams(connect(concurrency=1).evaluate_all(tickets(3))) == right_answers(tickets(3))
    assert stub.times[1] - stub.times[0] >= 0.99


def test_concurrency_settles_at_what_the_server_allows(connect, stub):
    stub.latency = 0.01
    stub.fault = lambda *_: stub.in_flight > 3 and "throttle"
    requests = tickets(200)
    assert teams(connect().evaluate_all(requests)) == right_answers(requests)
    assert stub.calls < 300


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse a connection that they cannot queue")
def test_a_full_queue_of_connections_is_noticed_and_tried_again():
    async def call(port):
        url, crowded = f"http://127.0.0.1:{port}", []
        transport = Transport(url, {}, crowded.append)
        with pytest.raises(Lost):
            await transport.send(url, b"{}", timeout_s=1.5)
        await transport.close()
        return crowded

    with socket.create_server(("127.0.0.1", 0), backlog=0) as server, socket.create_connection(server.getsockname()):
        assert asyncio.run(call(server.getsockname()[1]))


def test_stated_concurrency_is_never_passed(connect, stub):
    stub.latency = 0.01
    list(connect(concurrency=2).evaluate_all(tickets(30)))
    assert stub.most_in_flight == 2


@pytest.mark.parametrize(("slots", "low", "high"), [(1, 4, 8), (16, 16, 48), (1000, 128, 128)])
def test_the_gate_finds_a_servers_capacity(slots, low, high):
    async def simulated():
        gate = Gate(None)
        waiting = [asyncio.ensure_future(gate.enter()) for _ in range(200)]
        await asyncio.sleep(0)
        for _ in range(3000):
            gate.answered(time.perf_counter(), 0.1 * max(1, gate.limit / slots))
        for task in waiting:
            task.cancel()
        return gate.limit

    assert low <= asyncio.run(simulated()) <= high


def test_a_stated_rate_is_shared_through_the_study(connect, stub, tmp_path):
    one, other = (RateLimit(60, 6000, tmp_path / "turns") for _ in range(2))
    waits = [one.wait_for(1), other.wait_for(1000), one.wait_for(1)]
    assert waits[0] == 0
    assert waits[1] <= 1 < waits[2] <= 11

    workers = [connect(requests_per_minute=1200) for _ in range(2)]
    started = time.monotonic()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: list(workers[n].evaluate_all(tickets(12)[n::2])), (0, 1)))
    assert stub.times[-1] - started >= 11 * 0.05 - 0.01


def test_requests_are_read_only_a_little_ahead(connect):
    source = count()
    assert len(list(islice(connect().evaluate_all(map(ticket, source)), 5))) == 5
    assert next(source) < 1100


def test_text_that_cannot_be_sent_fails_only_its_case(connect):
    responses = connect().evaluate_all([Request("\ud800", {"team": TEAM}), ticket(1)])
    assert [bool(response.answers["team"].error) for response in responses] == [True, False]


def test_a_cancelled_caller_does_not_take_others_with_it(connect, stub):
    stub.fault = lambda number, _body: number == 1 and "hang"

    async def race():
        async with connect(concurrency=1) as evaluator:
            first, second = (asyncio.ensure_future(evaluator.evaluate(ticket(1))) for _ in range(2))
            while not stub.calls:
                await asyncio.sleep(0.01)
            first.cancel()
            return await second

    assert asyncio.run(race()).answers["team"].answer
