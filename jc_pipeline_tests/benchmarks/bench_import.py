"""Import and detection together, beside the time that `json.loads` needs just to parse the same records.

The inputs are the public samples in $JCP_SAMPLES, repeated with fresh ids. An array is measured against the same floor
as JSON lines, which is the stricter one: `json.loads` takes several times longer on one huge value.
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
from jc_pipeline.choices.detection import detect_choices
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
    started = time.perf_counter()
    with path.open("rb") as file:
        for line in file:
            json.loads(line)
    return time.perf_counter() - started


def import_cost(folder, path):
    """Wall seconds, CPU seconds, steps, and the peak of all the processes' memory together in MB."""
    process = subprocess.Popen([sys.executable, "-c", IMPORT, folder / "study", path], stdout=subprocess.PIPE)
    watched, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        try:
            peak = max(peak, sum(one.memory_info().rss for one in (watched, *watched.children())))
        except psutil.Error:
            continue
        time.sleep(0.05)
    assert process.returncode == 0
    shutil.rmtree(folder / "study")
    return *map(float, process.stdout.read().split()), peak / 2**20


def run(folder, quick):
    if not os.environ.get("JCP_SAMPLES"):
        print("Skipped: JCP_SAMPLES is not set.")
        return
    for name, patterns in SAMPLES.items():
        lines = template_of(patterns)
        for size in (10**8,) if quick else (10**8, 10**9):
            floor = parse_seconds(write_export(folder / "export", lines, size))
            for as_array in (False, True):
                if as_array:
                    write_export(folder / "export", lines, size, as_array)
                wall, cpu, steps, peak = import_cost(folder, folder / "export")
                what = f"{name}, {size / 1e9:g} GB as {'one array' if as_array else 'lines'}, {steps:,.0f} steps"
                beside = f"{wall:.1f} s against {floor:.1f} s; CPU {cpu / floor:.2f} times; {peak:.0f} MB in all"
                yield Figure(what, wall / floor, "times json.loads", beside)
