"""Each way to a verdict, from traces to report: by the command line, as Python calls and by Dagster's sensors."""

import random
import time
from contextlib import contextmanager
from datetime import timedelta

from jc_pipeline.demo import shop
from jc_pipeline_tests.benchmarks.interfaces import AS_PYTHON_CALLS, QUIET, served
from jc_pipeline_tests.benchmarks.measure import Figure, cost_of
from jc_pipeline_tests.call_logs import STUDENT, write_settings
from jc_pipeline_tests.commands import JCP, Jcp, wait_until
from jc_pipeline_tests.rows import write_lines
from jc_pipeline_tests.stub_server import Stub
from jc_pipeline_tests.student.tickets import SYSTEM, TOPICS, call, request_for, ticket
from jc_pipeline_tests.traces.services.stand_ins import Langfuse


@contextmanager
def versions(folder, tasks):
    """The prompt gains a rule a third of the way through."""
    later = f"{SYSTEM}. Anything about cards goes to billing."
    calls = (call(n) | request_for(ticket(n)[0], later if 3 * n > tasks else f"{SYSTEM}.") for n in range(tasks))
    yield {"sources": [str(write_lines(folder / "calls.jsonl", calls))], "candidates": STUDENT}, {}


@contextmanager
def whole_replies(folder, tasks):
    yield {"sources": [str(write_lines(folder / "calls.jsonl", shop.conversations(tasks)))], "candidates": STUDENT}, {}


@contextmanager
def sites(folder, tasks):
    """Each site has 200 tasks of its own, and a student."""
    calls = (call(n) | {"site": f"desk-{n % (tasks // 200)}"} for n in range(tasks))
    yield {"sources": [str(write_lines(folder / "calls.jsonl", calls))], "candidates": STUDENT}, {}


@contextmanager
def gate(folder, tasks):
    """A chat model that gives no probabilities, and is wrong on one ticket in eight."""

    def answer(state, _question):
        number = int(state.rpartition("(ref ")[2].partition(")")[0])
        dice = random.Random(f"stand-in {number}")
        return dice.choice(list(TOPICS)) if dice.random() < 3 / 16 else ticket(number)[1]

    with Stub(answer, apis=["chat"]) as stub:
        stub.logprobs = stub.keeps_bodies = False
        small = {"small": {"api": "chat", "url": stub.url, "model": "stub-1", "price_in": 0, "price_out": 0}}
        log = write_lines(folder / "calls.jsonl", map(call, range(tasks)))
        yield {"sources": [str(log)], "candidates": STUDENT | small}, {}


@contextmanager
def pull(_folder, tasks):
    with Langfuse() as service:
        service.page = 1000
        for number in range(tasks):
            service.add_trace(number, timedelta(days=2, seconds=number))
            service.records[-1]["output"] = ("billing", "delivery")[number % 2]
        yield {"sources": ["langfuse:shop"], "candidates": STUDENT}, service.environment


WORK = {
    "Two versions": (versions, 2000),
    "Whole replies": (whole_replies, 500),
    "A gate": (gate, 2000),
    "A pulled project": (pull, 2000),
    "A site for each 200 tasks": (sites, 6000),
}


def run(folder, quick):
    for what, (work, usual) in WORK.items():
        for tasks in (usual,) if quick else (usual, 10 * usual):
            (own := folder / f"{work.__name__}-{tasks}").mkdir()
            with work(own, tasks) as (settings, environment):
                cli, python, ui = (Jcp(own / name) for name in ("cli", "python", "ui"))
                for jcp in (cli, python):
                    write_settings(jcp.study, **settings)
                command = cost_of([JCP, "run", "--approve", "all"], env=cli.environment(environment), **QUIET)
                calls = [*AS_PYTHON_CALLS, python.study]
                plain = cost_of(calls, env=python.environment(environment), **QUIET)
                by_sensors = _by_sensors(ui, settings, environment)
                verdicts = [jcp.sql("SELECT model, verdict, coverage FROM verdicts") for jcp in (cli, python, ui)]
                assert verdicts[0] == verdicts[1] == verdicts[2] != [], verdicts
            beside = f"{command.peak_mb:,.0f} MB; Python {plain.wall_s:.1f} s; Dagster {by_sensors:.1f} s"
            yield Figure(f"{what}, {tasks:,} tasks", command.wall_s, "s", beside)


def _by_sensors(jcp, settings, environment):
    """From naming the source in a served study, through its approval, to the report."""
    write_settings(jcp.study, candidates=settings["candidates"])
    jcp("run")
    review, report = jcp.study / "choices.yaml", jcp.study / "report.html"
    with served(jcp, environment):
        started = time.perf_counter()
        write_settings(jcp.study, **settings)
        wait_until(lambda: review.exists() and "approve: null" in review.read_text(), timeout=600)
        jcp("approve", "--all")
        wait_until(report.exists, timeout=600)
        seconds = time.perf_counter() - started
        wait_until(lambda: jcp.sql("FROM verdicts"), interval=0.5)
        return seconds
