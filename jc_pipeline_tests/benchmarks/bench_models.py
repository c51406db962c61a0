"""Asking a model: `jcp run` against a stub that takes 20 ms, and the cache at a million requests."""

import asyncio
import json
import random
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from jc_pipeline.core.questions import Answer, Question, Request, Response, Usage
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.folder import Study
from jc_pipeline_tests.benchmarks.measure import Figure, cost_of
from jc_pipeline_tests.commands import Jcp
from jc_pipeline_tests.stub_server import ROUTES, stub_process

TEAMS = ("accounts", "billing", "delivery", "returns", "sales", "security", "support", "tax", "travel", "other")
INSTRUCTIONS = f"Route the user's message. Reply with exactly one of: {', '.join(TEAMS)}"


def run(folder, quick):
    cases = 1_000 if quick else 10_000
    write_call_log(folder / "calls.jsonl", cases)
    for api in ("chat", "systemone"):
        (folder / api).mkdir()
        with stub_process("--latency", 0.02, "--api", api) as url:
            settings = {"api": api, "url": url, "model": "stub-1", "price_in": 1, "price_out": 1}
            rate, cpu_ms = through_jcp_run(Jcp(folder / api), folder / "calls.jsonl", settings, cases)
            official = asyncio.run(official_client_rate(settings, cases // 5))
            one_by_one = sequential_rate(settings, 50 if quick else 250)
        beside = f"{rate / one_by_one:.0f} times a sequential client's {one_by_one:.0f}; the target is 25 times"
        yield Figure(f"{cases:,} cases through jcp run, {api}, 20 ms stub", rate, "requests/s", beside)
        yield Figure(
            f"The official client alone, {api}, 64 at a time",
            official,
            "requests/s",
            f"ours is {rate / official:.1f} times",
        )
        yield Figure(f"CPU a request, {api}", cpu_ms, "ms", "the target is 0.6 ms")

    count = 100_000 if quick else 1_000_000
    command = [sys.executable, "-m", __name__, folder, count]
    cost_of([*command, "fill"])
    cost = cost_of([*command, "read"])
    size = sum(file.stat().st_size for file in (folder / "cache").rglob("*.jsonl"))
    what = f"{count:,} cached requests of six questions"
    yield Figure(f"{what}, read by a new process", cost.cpu_s / count * 1e6, "µs of CPU each")
    yield Figure(f"{what}, peak memory", cost.peak_mb, "MB", f"{size / 1e6:,.0f} MB on disk")


def write_call_log(path, cases):
    rng = random.Random(0)
    with path.open("w") as log:
        for number in range(cases):
            text = f"Synthetic ticket {number}: " + " ".join(rng.choices(TEAMS, k=12))
            messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": text}]
            call = {"task_id": f"t{number}", "site": "router", "messages": messages, "output": rng.choice(TEAMS)}
            print(json.dumps(call), file=log)


def exchange(connection, path, body=None):
    connection.request("POST" if body else "GET", path, body)
    return json.load(connection.getresponse())


def through_jcp_run(jcp, log, settings, cases):
    """The rate and our CPU, from the first request to the last answer. The CPU is sampled, and errs high."""
    with Study.open(jcp.study).editing_settings() as document:
        document["candidates"] = {"stub": settings}
    stub = HTTPConnection(urlsplit(settings["url"]).netloc)
    command = jcp.start("run", log, "--approve", "all", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    process = psutil.Process(command.pid)
    before = 0.0

    def cpu_s():
        return sum(sum(member.cpu_times()[:2]) for member in (process, *process.children(recursive=True)))

    while (stats := exchange(stub, "/stats"))["calls"] < cases or stats["in_flight"]:
        assert command.poll() is None, "jcp run ended early"
        if not stats["calls"]:
            so_far = cpu_s()
            before = before if exchange(stub, "/stats")["calls"] else so_far
        time.sleep(0.02)
    used = cpu_s() - before
    assert command.wait() == 0
    assert jcp.sql("SELECT count(answer) AS n FROM answers WHERE model = 'stub'") == [{"n": cases}]
    return cases / (stats["last_answer"] - stats["first_call"]), used / cases * 1000


def one_body(settings):
    request = Request("Synthetic ticket", {"team": Question("choice", INSTRUCTIONS, TEAMS)})
    return Evaluator("stub", ModelSettings(**settings), root=Path()).wire_requests(request)[0]


async def official_client_rate(settings, count):
    """openai or typesafe-sdk on the same request, with no cache, readout or tables."""
    from openai import AsyncOpenAI
    from typesafe_sdk import AsyncTypeSafeClient

    body = one_body(settings)
    if settings["api"] == "chat":
        client = AsyncOpenAI(base_url=settings["url"], api_key="none")
        body["extra_body"] = {"chat_template_kwargs": body.pop("chat_template_kwargs")}
        send = client.chat.completions.create
    else:
        client = AsyncTypeSafeClient(base_url=settings["url"].removesuffix("/v1"), api_key="none", compression=False)
        send = client.system_one
    turns = iter(range(count))

    async def worker():
        for _ in turns:
            await send(**body)

    async with client:
        await send(**body)
        started = time.perf_counter()
        await asyncio.gather(*(worker() for _ in range(64)))
        return count / (time.perf_counter() - started)


def sequential_rate(settings, count):
    """The best that one request at a time can do: a kept connection, and a body that is already encoded."""
    connection, data = HTTPConnection(urlsplit(settings["url"]).netloc), json.dumps(one_body(settings)).encode()
    started = time.perf_counter()
    for _ in range(count):
        exchange(connection, ROUTES[settings["api"]], data)
    return count / (time.perf_counter() - started)


def use_cache(folder, count, action):
    questions = {f"field_{n}": Question("choice", f"Is field {n} wrong?", ("NORMAL", "ANOMALY")) for n in range(6)}
    answers = dict.fromkeys(questions, Answer.most_probable({"NORMAL": 0.97, "ANOMALY": 0.03}))
    (folder / "model.py").touch()
    with Evaluator("m", ModelSettings(api="python", path="model.py"), root=folder, cache=folder / "cache") as model:
        requests = (Request({"row": number}, questions) for number in range(count))
        if action == "read":
            assert sum(response.cached for response in model.evaluate_all(requests)) == count
            return
        response = Response(answers, model.current_version(), Usage(900, 12, None, 4e-5, 80.5), answered_at=1.8e9)
        for request in requests:
            model.remember(request, response)


if __name__ == "__main__":
    use_cache(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
