"""The demo through each interface, the quick commands, and the report at 100,000 cases."""

import statistics
import sys
import time

from jc_pipeline_tests.benchmarks.interfaces import AS_PYTHON_CALLS, QUIET, served
from jc_pipeline_tests.benchmarks.measure import Figure, cost_of
from jc_pipeline_tests.call_logs import STUDENT, stub_candidate, write_log, write_settings
from jc_pipeline_tests.chromium import launched
from jc_pipeline_tests.commands import JCP, Jcp, wait_until
from jc_pipeline_tests.stub_server import stub_process


def median_s(*command, times=5):
    return statistics.median(cost_of(command, **QUIET).wall_s for _ in range(times))


def run(folder, quick):
    study = ("--study", folder / "demo")
    python = f"{median_s(sys.executable, '-c', 'import typer'):.2f} s to import Typer alone"
    yield Figure("`jcp --help`", median_s(JCP, "--help"), "s", f"target 0.3 s; {python}")
    floor = median_s(*AS_PYTHON_CALLS, folder / "plain", "demo", times=1)
    yield Figure("The demo's stages as Python calls, with no Dagster", floor, "s")
    yield Figure("`jcp demo`, from nothing", median_s(JCP, "demo", *study, times=1), "s", "target 30 s")
    yield Figure("`jcp run`, unchanged", median_s(JCP, "run", *study), "s", "target 5 s")
    alone = median_s(sys.executable, "-c", "import duckdb; duckdb.sql('SELECT 1').fetchall()")
    duckdb = f"{alone:.2f} s for DuckDB alone"
    yield Figure("`jcp sql`", median_s(JCP, "sql", "FROM verdicts", *study), "s", f"target 0.6 s; {duckdb}")
    for command in (["report"], ["show", "trip-0-0001"], ["export"]):
        yield Figure(f"`jcp {command[0]}`", median_s(JCP, *command, *study, times=3), "s")
    yield from through_the_ui(Jcp(folder / "ui"))
    yield from large_report(Jcp(folder / "large"), 10_000 if quick else 100_000)


def through_the_ui(jcp):
    write_settings(jcp.study, candidates=STUDENT)
    jcp("run", write_log(jcp.folder / "calls.jsonl", range(400)))
    started = time.perf_counter()
    with served(jcp):
        yield Figure("`jcp ui`, until it serves the graph", time.perf_counter() - started, "s")
        review, started = jcp.study / "choices.yaml", time.perf_counter()
        review.write_text(review.read_text().replace("approve: null", "approve: true"))
        wait_until((jcp.study / "report.html").exists)
        yield Figure("From an edited approval to the report, by sensor, 400 tasks", time.perf_counter() - started, "s")


def large_report(jcp, cases):
    with stub_process() as url:
        write_settings(jcp.study, candidates=stub_candidate(url))
        jcp("run", write_log(jcp.folder / "calls.jsonl", range(cases // 2), urgency=True), "--approve", "all")
    page = jcp.study / "report.html"
    yield Figure(f"`jcp report`, {cases:,} cases", median_s(JCP, "report", "--study", jcp.study, times=3), "s")
    yield Figure("Its page", page.stat().st_size / 1e6, "MB", "target 5 MB")
    with launched() as chromium:
        tab, started = chromium.new_page(), time.perf_counter()
        tab.goto(page.as_uri())
        tab.screenshot()
        yield Figure("Opening and painting it in Chromium", time.perf_counter() - started, "s", "target 2 s")
