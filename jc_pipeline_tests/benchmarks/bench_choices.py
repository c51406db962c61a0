"""Detection and case building on a synthetic call log of ten calls a task, at first and after 1% more tasks."""

import json
import subprocess
import sys

from jc_pipeline_tests.benchmarks.measure import Figure
from jc_pipeline_tests.choices.choosers import CHOOSERS
from jc_pipeline_tests.choices.writers import WRITERS

SITES = ("sentiment", "moderation", "verdict-first", "fenced", "referenced", "unlisted-key", "handoff", "few-shot")
AGENTS = [*(agent for agent in CHOOSERS if agent.site in SITES), *WRITERS[:2]]

STAGE = """
import json, resource, sys, time
from pathlib import Path
from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.choices.review.reviewed import set_approval
from jc_pipeline.study.folder import Study
from jc_pipeline.traces.importing import import_exports
study, stage = Study.open(sys.argv[1]), sys.argv[2]
started = time.perf_counter()
if stage == "detect":
    done = detect_choices(study).choices
elif stage == "cases":
    set_approval(study, ["all"], True)
    done = build_cases(study)
else:
    done = import_exports(study, [Path(stage)]).calls
print(json.dumps([done, time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))
"""


def write_log(path, tasks):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(agent.call(task)) + "\n" for task in tasks for agent in AGENTS)
    return path


def stage(folder, name):
    command = [sys.executable, "-c", STAGE, str(folder / "study"), str(name)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def run(folder, quick):
    tasks = 10_000 if quick else 100_000
    for name, numbers in (("first run", range(tasks)), ("1% more", range(tasks, tasks + tasks // 100))):
        calls, import_seconds, _peak = stage(folder, write_log(folder / f"{numbers.start}.jsonl", numbers))
        choices, seconds, peak = stage(folder, "detect")
        beside = f"{choices} choices, {peak:,.0f} MB; the import took {import_seconds:.1f} s"
        yield Figure(f"Detection, {calls:,} calls, {name}", seconds, "s", beside)
        cases, seconds, peak = stage(folder, "cases")
        yield Figure(f"Building {cases:,} cases, {name}", seconds, "s", f"{peak:,.0f} MB")
