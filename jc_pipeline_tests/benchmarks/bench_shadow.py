"""`jcp shadow` beside jevstiller's proxy, then a soak with one candidate hanging and one failing."""

import itertools
import socket
import statistics
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

from jc_pipeline.shadow.importing import import_records
from jc_pipeline.study.folder import Study
from jc_pipeline_tests.benchmarks.measure import Figure
from jc_pipeline_tests.benchmarks.shadow_load import load, upstream
from jc_pipeline_tests.commands import Jcp, free_port, wait_until
from jc_pipeline_tests.proxy.proxying import shadowing
from jc_pipeline_tests.stub_server import stub_process

CONNECTIONS = 32
ROUNDS = 5
# The peer at its fastest: with uvicorn's optional speed-ups, its cheapest encoder, no access log, and never learning.
PEER = ["uv", "run", "--no-project", "--with", "jevstiller==0.5.3,httptools,uvloop,sniffio", "jevstiller", "serve"]
PEER_FLAGS = ["--encoder", "hash", "--log-level", "warning", "--admit-after", "1000000000"]

_tickets = itertools.count()


def run(folder, quick):
    scale = 10 if quick else 1
    with upstream() as port:
        yield from _beside_the_peer(folder, port, scale)
        yield from _soak(folder, port, 100_000 // scale)


def _beside_the_peer(folder, upstream_port, scale):
    url, peer_port = f"http://127.0.0.1:{upstream_port}", free_port()
    place = ["--host", "127.0.0.1", "--port", str(peer_port), "--upstream", url, "--data-dir", str(folder / "peer")]
    with ExitStack() as stack:
        peer = stack.enter_context(_running([*PEER, *PEER_FLAGS, *place], cwd=folder))
        alone = stack.enter_context(shadowing(_jcp(folder / "alone"), "--upstream", url))
        asking = stack.enter_context(shadowing(_jcp(folder / "asking"), "--upstream", url, "--candidate", f"c={url}"))
        wait_until(lambda: peer.poll() is not None or _listens(peer_port))
        proxies = {
            "jevstiller": (peer_port, peer),
            "recording": (alone.port, alone.process),
            "recording and asking a candidate": (asking.port, asking.process),
        }
        for port, _ in proxies.values():
            _intact(port, 200)
        time.sleep(3)  # start-up and the probe are over
        added, rates, cpu = ({name: [] for name in proxies} for _ in range(3))
        for _, (name, (port, process)) in itertools.product(range(ROUNDS), proxies.items()):
            direct, relayed = (statistics.median(_intact(each, 1000 // scale)) for each in (upstream_port, port))
            added[name].append(1000 * (relayed - direct))
            count = (1500 if process is peer else 8000) // scale
            used, started = _cpu_s(process), time.perf_counter()
            _intact(port, count, CONNECTIONS)
            rates[name].append(count / (time.perf_counter() - started))
            time.sleep(0.5)  # background work is charged to its own proxy
            cpu[name].append(1000 * (_cpu_s(process) - used) / count)
        counts = asking.stop()["candidates"]["c"]
    for what, unit, rounds in (
        ("Added median latency", "ms", added),
        (f"Throughput at {CONNECTIONS} connections", "requests/s", rates),
        ("CPU per request, all processes", "ms", cpu),
    ):
        theirs = statistics.median(rounds.pop("jevstiller"))
        for name, values in rounds.items():
            yield Figure(f"{what}, {name}", statistics.median(values), unit, f"jevstiller {theirs:.3g} {unit}")
    asked = counts["answered"] + counts["failed"] + counts["dropped"]
    yield Figure("Requests that the candidate was asked, at that full rate", 100 * counts["attempted"] / asked, "%")


def _soak(folder, upstream_port, requests):
    jcp = _jcp(folder / "soak")
    with (
        stub_process("--fault", "hang") as hanging,
        stub_process("--fault", "500") as failing,
        shadowing(
            jcp,
            *("--upstream", f"http://127.0.0.1:{upstream_port}"),
            *("--candidate", f"hanging={hanging}", "--candidate", f"failing={failing}"),
        ) as proxy,
    ):
        damaged, memory = 0, []
        for _ in range(10):
            damaged += load(proxy.port, itertools.islice(_tickets, requests // 10), CONNECTIONS)[1]
            memory.append(sum(each.memory_info().rss for each in _family(proxy.process)) / 2**20)
        started = time.perf_counter()
        counts = proxy.stop()
        stopped_s = time.perf_counter() - started
    study, started = Study.open(jcp.study), time.perf_counter()
    recorded = import_records(study).requests
    imported_s = time.perf_counter() - started
    for candidate in counts["candidates"].values():
        assert candidate["failed"] + candidate["dropped"] == counts["recorded"], counts
    yield Figure("Soak: replies intact", requests - damaged, "replies", f"of {requests:,}")
    yield Figure("Soak: requests recorded and read back", recorded, "requests", f"of {requests:,}")
    yield Figure("Soak: memory of both processes at the end", memory[-1], "MB", f"{memory[2]:.0f} MB at 30% of the way")
    yield Figure("Soak: from SIGTERM to exit", stopped_s, "s", "at most 10 s")
    yield Figure("Soak: importing its records", imported_s, "s")


def _jcp(folder):
    folder.mkdir()
    return Jcp(folder)


@contextmanager
def _running(command, **popen):
    with subprocess.Popen(command, **popen) as process:
        try:
            yield process
        finally:
            process.terminate()


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def _intact(port, count, connections=1):
    latencies, damaged = load(port, itertools.islice(_tickets, count), connections)
    assert not damaged, f"{damaged} replies on port {port} were not the upstream's"
    return latencies


def _family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def _cpu_s(process):
    return sum(sum(each.cpu_times()[:2]) for each in _family(process))
