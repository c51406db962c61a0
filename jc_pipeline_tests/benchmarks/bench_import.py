"""Import and detection together, beside the time that `json.loads` needs just to parse the same records.

The inputs are the public samples in $JCP_SAMPLES, repeated with fresh ids. Parsing 1 GB as one array takes `json.loads`
several GB of memory, so that floor is ten times what it needs for 0.1 GB.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from jc_pipeline_tests.benchmarks.measure import Figure
from jc_pipeline_tests.call_logs import calls_of

SAMPLES = {
    "LangSmith": ["langsmith/sql-agent/*.jsonl"],
    "Langfuse": ["langfuse/returns-agent.jsonl", "langfuse/research-agent/*.json"],
    "OTLP": ["otlp/strands_collector.jsonl", "otlp/tempo_adk.json", "otlp/openinference_rag.json"],
    "call log": ["call-log/openai_chat_mixed_agents.jsonl", "call-log/*_joined.jsonl"],
}
ID_KEYS = r"id|\w*(?:trace|span|run|observation|session|conversation)_?id"
ID = re.compile(rf'("(?:{ID_KEYS})": ")[\w+/]{{8}}(?=[^"]{{4}})', re.IGNORECASE)

IMPORT = """
import sys, time
from pathlib import Path
from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.study.folder import Study
from jc_pipeline.traces.importing import import_exports
import genai_prices, os
study = Study.open(sys.argv[1])
study.settings
started, before = time.perf_counter(), sum(os.times()[:4])
summary = import_exports(study, [Path(sys.argv[2])])
detect_choices(study)
print(time.perf_counter() - started, sum(os.times()[:4]) - before, summary.steps)
"""


def records_of(path):
    text = path.read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()] if path.suffix == ".jsonl" else [json.loads(text)]


def template_of(patterns):
    """JSON lines in which every id starts with a mark."""
    folder = Path(os.environ["JCP_SAMPLES"]) / "traces"
    records = [record for pattern in patterns for path in sorted(folder.glob(pattern)) for record in records_of(path)]
    records = [item for record in records for item in (record if isinstance(record, list) else [record])]
    if "request" in records[0]:
        records = [{"task_id": f"@@@@@@@@-{number}", **record} for number, record in enumerate(records)]
    return [ID.sub(r"\1@@@@@@@@", json.dumps(record)).encode() for record in records]


def write_export(path, lines, size, as_array=False):
    separator = b"," if as_array else b"\n"
    pieces = separator.join(lines).split(b"@@@@@@@@")
    with path.open("wb") as file:
        file.write(b"[" * as_array)
        for copy in range(1, size // sum(map(len, lines)) + 2):
            file.write(separator * (copy > 1) + (b"%08x" % copy).join(pieces))
        file.write(b"]" * as_array)
    return path


def parse_seconds(path):
    """Wall and CPU."""
    started, before = time.perf_counter(), time.process_time()
    with path.open("rb") as file:
        for line in file:
            json.loads(line)
    return time.perf_counter() - started, time.process_time() - before


def import_cost(folder, path):
    """Wall seconds, CPU seconds, steps, and the peak of all the processes' memory together in MB."""
    process = subprocess.Popen([sys.executable, "-c", IMPORT, folder / "study", path], stdout=subprocess.PIPE)
    watched, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        try:
            peak = max(peak, sum(one.memory_info().rss for one in (watched, *watched.children())))
        except psutil.Error:
            continue
        time.sleep(0.1)
    assert process.returncode == 0
    shutil.rmtree(folder / "study")
    return *map(float, process.stdout.read().split()), peak / 2**20


def figure(what, folder, path, floor):
    wall, cpu, steps, peak = import_cost(folder, path)
    beside = f"{wall:.1f} s against {floor[0]:.1f} s; CPU {cpu / floor[1]:.2f} times; {peak:.0f} MB in all processes"
    return Figure(f"{what}, {steps:,.0f} steps", wall / floor[0], "times json.loads", beside)


def run(folder, quick):
    path = folder / "export"
    short = [json.dumps({**next(calls_of(number)), "task_id": f"@@@@@@@@-{number}"}).encode() for number in range(1000)]
    sizes = (1,) if quick else (1, 10)
    for tenths in sizes:
        floor = parse_seconds(write_export(path, short, tenths * 10**8))
        yield figure(f"short synthetic calls, {tenths / 10:g} GB as lines", folder, path, floor)
    for name, patterns in SAMPLES.items() if os.environ.get("JCP_SAMPLES") else ():
        lines = template_of(patterns)
        array_floor = parse_seconds(write_export(path, lines, 10**8, as_array=True))
        for tenths in sizes:
            what = f"{name}, {tenths / 10:g} GB"
            yield figure(f"{what} as lines", folder, path, parse_seconds(write_export(path, lines, tenths * 10**8)))
            write_export(path, lines, tenths * 10**8, as_array=True)
            yield figure(f"{what} as one array", folder, path, [seconds * tenths for seconds in array_floor])
