"""What the harness adds to each decision, and the tables of runs at scale."""

import statistics
import time

import httpx
import numpy as np
import polars as pl

from jc_pipeline.core.questions import Question, Request
from jc_pipeline.harness.comparing.comparisons import compare_arms
from jc_pipeline.harness.running import run_arms
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS, CHECKPOINTS
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.runs import RUNS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.trials.baseline import run_baseline
from jc_pipeline_tests.benchmarks.measure import Figure
from jc_pipeline_tests.harness.harnesses import configure
from jc_pipeline_tests.rows import write_lines
from jc_pipeline_tests.stub_server import stub_process

DECISIONS = 10
QUESTION = Question("choice", "Which desk?", ("billing", "shipping", "passwords"))
HARNESS = f"""
def run(task, ctx):
    for number in range({DECISIONS}):
        ctx.decide.choice("route", task["text"] + str(number), {QUESTION.instructions!r}, {QUESTION.options!r})
"""
INSTANT = """
def evaluate(request):
    return {"answers": {name: {"type": "choice", "choice": "billing"} for name in request["questions"]}}
"""


def run(folder, quick):
    tasks = 100 if quick else 1000
    (folder / "instant.py").write_text(INSTANT)
    instant = {"api": "python", "path": str(folder / "instant.py")}
    on_clock, whole = harness_ms(folder / "instant", instant, tasks)
    with Evaluator("instant", ModelSettings(**instant), root=folder) as model:
        alone = median_ms(lambda state: model.evaluate_one(Request(state, {"decision": QUESTION})), tasks)
    yield Figure(
        "Harness overhead per decision, on an arm's clock", on_clock - alone, "ms", f"the model alone: {alone:.3f} ms"
    )
    yield Figure("The same, with start-up, journal and tables", whole - alone, "ms")

    with stub_process() as url, httpx.Client() as client:
        remote = {"api": "chat", "url": url, "model": "stub-1"}
        on_clock, _ = harness_ms(folder / "remote", remote, tasks // 2)
        with Evaluator("stub", ModelSettings(**remote), root=folder) as model:
            (body,) = model.wire_requests(Request("message 0", {"decision": QUESTION}))
        plain = median_ms(lambda _: client.post(f"{url}/chat/completions", json=body).json(), tasks // 2)
    yield Figure("A harness decision from a loopback server", on_clock, "ms", f"a bare httpx loop: {plain:.2f} ms")

    study, tasks = logged_study(folder / "logged", tasks * 100), tasks * 100
    for what, work in (("Logged baseline", run_baseline), ("Replayed arm and comparisons", compare_arms)):
        started = time.perf_counter()
        work(study)
        yield Figure(f"{what}, {tasks * DECISIONS:,} steps in {tasks:,} tasks", time.perf_counter() - started, "s")


def harness_ms(folder, model, tasks):
    """Per decision: the median on the arms' own clocks, and the mean over the whole run."""
    study = Study.open(folder)
    (folder / "agent.py").write_text(HARNESS)
    write_lines(folder / "tasks.jsonl", ({"text": f"message {number} "} for number in range(tasks)))
    configure(study, candidates={"small": model}, harness={"path": "agent.py", "llm": model})
    started = time.perf_counter()
    run_arms(study)
    elapsed = time.perf_counter() - started
    runs = study.tables.read(RUNS)
    assert runs["decisions"].sum() == 2 * tasks * DECISIONS and not runs["error"].count()
    return runs["duration_ms"].median() / DECISIONS, elapsed * 1000 / runs["decisions"].sum()


def median_ms(call, tasks):
    times = []
    for task in range(tasks):
        started = time.perf_counter()
        for number in range(DECISIONS):
            call(f"message {task} {number}")
        times.append((time.perf_counter() - started) * 1000 / DECISIONS)
    return statistics.median(times)


def logged_study(folder, tasks):
    """Every other step is a choice that the student has answered."""
    study, place = Study.open(folder), pl.col("place")
    steps = pl.DataFrame({"place": np.arange(tasks * DECISIONS)}).with_columns(
        step_id=pl.format("step-{}", place),
        task_id=pl.format("task-{}", place // DECISIONS),
        trace_id=pl.format("trace-{}", place // DECISIONS),
        kind=pl.lit("llm"),
        duration_ms=300 + place % 97,
        input_tokens=200 + place % 89,
        output_tokens=5,
        cost_usd=0.001,
    )
    cases = steps.filter(place % 2 == 0).with_columns(
        case_id="step_id",
        choice_id=pl.format("choice-{}", place % DECISIONS),
        reference=pl.lit("a"),
        call_choices=1,
        needs_rest=False,
    )
    answers = cases.with_columns(
        model=pl.lit("student"), model_version=pl.lit("1"), answer=pl.lit("a"), latency_ms=1, cost_usd=0, current=True
    )
    study.tables.write(STEPS, steps)
    study.tables.write(CASES, cases, "traces")
    study.tables.write(ANSWERS, answers)
    study.tables.write(CHECKPOINTS, answers.unique("choice_id"))
    return study
