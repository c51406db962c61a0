"""Chat calls through `jcp shadow` and, if JCP_SERVICES has it, the LiteLLM proxy. Each has one worker."""

import asyncio
import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from statistics import median, quantiles

import psutil
import uvloop

from jc_pipeline_tests.benchmarks.chat_load import PATHS, exported_policy, request_of, upstream
from jc_pipeline_tests.benchmarks.measure import Figure
from jc_pipeline_tests.benchmarks.raw_http import read_message
from jc_pipeline_tests.commands import Jcp, free_port, wait_until
from jc_pipeline_tests.installed import environment, installed
from jc_pipeline_tests.proxy.proxying import shadowing

CONNECTIONS, ROUNDS = 16, 3
_HEAD = (
    f"POST {PATHS['chat']} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer sk-k\r\nContent-Type: application/json"
)
_OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "POLICY_TEMPLATES", "AUTOROUTER_PRESETS")


async def _send(port, bodies, connections=1):
    """The milliseconds of each call, and whether it was routed."""
    found, bodies = [], iter(bodies)

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in bodies:
            started = time.perf_counter()
            writer.write(b"%s\r\nContent-Length: %d\r\n\r\n%s" % (_HEAD.encode(), len(body), body))
            head, _ = await read_message(reader)
            assert head.startswith(b"HTTP/1.1 200"), head
            found.append(((time.perf_counter() - started) * 1000, b"X-Jcp-Routed" in head))
        writer.close()

    await asyncio.gather(*(client() for _ in range(connections)))
    return found


@contextmanager
def _litellm(folder, url):
    model = {
        "model_name": "desk-1",
        "litellm_params": {"model": "openai/desk-1", "api_base": f"{url}/v1", "api_key": "k"},
    }
    config = {
        "model_list": [model],
        "general_settings": {"master_key": "sk-k"},
        "litellm_settings": {"telemetry": False},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    command = [installed("litellm/bin/litellm"), "--config", "litellm.yaml", "--host", "127.0.0.1"]
    variables = {f"LITELLM_LOCAL_{name}": "True" for name in _OFFLINE} | {"LITELLM_LOG": "ERROR"}
    port = free_port()

    def listens():
        assert process.poll() is None, (folder / "litellm.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (folder / "litellm.log").open("w") as log:
        process = subprocess.Popen(
            [*command, "--port", str(port)], cwd=folder, env=environment(folder, **variables), stdout=log, stderr=log
        )
    with process:
        try:
            wait_until(listens, timeout=300)
            yield port, process.pid
        finally:
            process.kill()


def _cpu_s(pid):
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


def _passed_on(ports, pids, size, count, settle):
    """The sides take turns, so that a busy moment falls on all of them."""
    latencies, rates = ({name: [] for name in ports} for _ in range(2))
    for port in ports.values():
        uvloop.run(_send(port, [request_of("chat", 0, size=size, routable=False)] * 5))
    settle()
    cpu_before = {name: _cpu_s(pid) for name, pid in pids.items()}
    for turn in range(ROUNDS):
        bodies = [request_of("chat", turn * count + number, size=size, routable=False) for number in range(count)]
        for name, port in ports.items():
            latencies[name] += [ms for ms, _ in uvloop.run(_send(port, bodies[: count // 2]))]
            started = time.perf_counter()
            uvloop.run(_send(port, bodies, CONNECTIONS))
            rates[name].append(count / (time.perf_counter() - started))
            settle()
    cpu_ms = {
        name: (_cpu_s(pid) - cpu_before[name]) * 1000 / ROUNDS / (count + count // 2) for name, pid in pids.items()
    }
    added = {name: median(each) - median(latencies["direct"]) for name, each in latencies.items()}
    for name in ("recording", "routing"):
        what, rate, beside = f"{size // 1000} kB passed on while {name}", median(rates[name]), ("", "")
        if "LiteLLM" in ports:
            theirs = median(rates["LiteLLM"])
            beside = (
                f"LiteLLM {added['LiteLLM']:.2f} ms, {added['LiteLLM'] / added[name]:.1f}x (target 5x)",
                f"LiteLLM {theirs:,.0f}/s; {rate / theirs:.1f}x (target 5x)",
            )
        yield Figure(f"{what}: added median latency", added[name], "ms", beside[0])
        yield Figure(f"{what}: {CONNECTIONS} connections", rate, "requests/s", beside[1])
        theirs = f"LiteLLM {cpu_ms['LiteLLM']:.2f} ms" if "LiteLLM" in ports else ""
        yield Figure(f"{what}: CPU a call, the recorder's included", cpu_ms[name], "ms", theirs)


def _routed(port, count):
    routable = [request_of("chat", 1000 + number) for number in range(2 * count)]
    times = [ms for ms, routed in uvloop.run(_send(port, routable[:count])) if routed]
    yield Figure(f"A routed call of 30 turns, 6 kB ({len(times)} calls): median", median(times), "ms", "target 6 ms")

    async def both():
        others = [request_of("chat", number, size=2000, routable=False) for number in range(count)]
        return (await asyncio.gather(_send(port, others), _send(port, routable[count:], 2)))[0]

    times = [ms for ms, _ in uvloop.run(both())]
    slowest = f"95th percentile {quantiles(times, n=20)[-1]:.2f} ms"
    yield Figure("2 kB passed on while the student is kept busy: median", median(times), "ms", slowest)


def run(folder, quick):
    policy = exported_policy(Jcp(folder / "proven"))
    with upstream() as direct, ExitStack() as stack:
        url, route = f"http://127.0.0.1:{direct}", ("--route", policy, "--audit-rate", 0)
        proxies = {
            name: stack.enter_context(shadowing(Jcp(folder / name), "--upstream", url, *more))
            for name, more in (("recording", ()), ("routing", route))
        }
        ports = {"direct": direct} | {name: proxy.port for name, proxy in proxies.items()}
        pids = {name: proxy.process.pid for name, proxy in proxies.items()}
        if os.environ.get("JCP_SERVICES"):
            ports["LiteLLM"], pids["LiteLLM"] = stack.enter_context(_litellm(folder, url))

        def settle():
            assert not any(proxy.settled()["faults"] for proxy in proxies.values())

        yield from _routed(ports["routing"], 100 if quick else 1000)
        for size, count in ((2000, 1000), (200_000, 240)):
            yield from _passed_on(ports, pids, size, count // 8 if quick else count, settle)
        yield Figure("Calls that the recorders lost", sum(each.stop()["lost"] for each in proxies.values()), "calls")
