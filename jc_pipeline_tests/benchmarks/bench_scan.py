"""jcp scan beside jevotron: whole commands, one entry to a request, on the same synthetic table and stub server."""

import json
import os
import random
import subprocess
import sys
from urllib.request import urlopen

from jc_pipeline_tests.benchmarks.measure import Figure, cost_of
from jc_pipeline_tests.commands import JCP
from jc_pipeline_tests.stub_server import stub_process

PEER = "jevotron==0.1.0"
OPTIONS = ("--id-column", "ident", "--guidance", "Check airport locations.")

# jevotron has no option for another endpoint.
_POINTED = """
import sys, jevotron.cli, jevotron.client
jevotron.client.ENDPOINT = sys.argv.pop(1)
sys.exit(jevotron.cli.main())
"""


def write_table(path, rows):
    draw = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        file.write("ident,name,latitude,longitude,elevation_ft,country\n")
        for number in range(rows):
            place = f"{draw.uniform(-90, 90):.4f},{draw.uniform(-180, 180):.4f},{draw.randrange(9000)}"
            file.write(f"A{number:07},Field {draw.randrange(10**6)},{place},{draw.choice(['US', 'GB', 'NO', 'BR'])}\n")
    return path


def calls_to(url):
    with urlopen(f"{url.removesuffix('/v1')}/stats") as reply:
        return json.load(reply)["calls"]


def scan_cost(table, url, study):
    command = [JCP, "scan", table, *OPTIONS, "--model", f"stub={url}", "--study", study]
    return cost_of(command, env=_environment(), stderr=subprocess.DEVNULL)


def _environment():
    """Both sides start from compiled bytecode, as an installed package does."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def _peer_python(folder):
    python = folder / "peer" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    subprocess.run(["uv", "venv", "-q", "--no-project", "--python", "3.12", folder / "peer"], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--compile-bytecode", "--python", python, PEER], check=True)
    return python


def run(folder, quick):
    rows = 500 if quick else 5000
    table = write_table(folder / "airports.csv", rows)
    python = _peer_python(folder)

    def both(url, name):
        command = [
            python,
            "-c",
            _POINTED,
            f"{url}/systemone",
            "scan",
            table,
            *OPTIONS,
            "--cache",
            folder / f"{name}.db",
        ]
        theirs = cost_of(command, env=_environment() | {"TYPESAFE_API_KEY": "stub"}, stderr=subprocess.DEVNULL)
        return scan_cost(table, url, folder / name).wall_s, theirs.wall_s

    def figure(what, ours, theirs, target):
        beside = f"jevotron {theirs:.3g} s: {theirs / ours:.1f} times as fast (target {target})"
        return Figure(f"Scan {rows:,} rows of 6 fields, {what}", ours, "s", beside)

    with stub_process() as url:
        scan_cost(write_table(folder / "warm.csv", 1), url, folder / "warm")
        yield figure("instant stub", *both(url, "instant"), 4)
        calls = calls_to(url)
        ours, theirs = map(min, zip(*(both(url, "instant") for _ in range(3)), strict=True))
        yield figure(f"all cached (best of 3; {calls_to(url) - calls} requests)", ours, theirs, 2)
    with stub_process("--latency", 0.02) as url:
        yield figure("20 ms stub", *both(url, "slow"), 15)
