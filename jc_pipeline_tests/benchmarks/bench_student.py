"""The router's time per decision, and what fitting costs. versus_jevstiller.py measures how much is routed."""

import os
import statistics
import sys
import time

import msgspec
import numpy as np
import polars as pl

from jc_pipeline import Router
from jc_pipeline.core.questions import Question
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.store import frame_of
from jc_pipeline_tests.benchmarks.labelled_streams import labelled_rows
from jc_pipeline_tests.benchmarks.measure import Figure, cost_of
from jc_pipeline_tests.student.tickets import NO_ENCODER, TOPICS, add_calls, judge, new_study, request_for, ticket

FIT = (
    "import sys; from jc_pipeline.trials.students.fitting import fit_students; "
    "from jc_pipeline.study.folder import Study; fit_students(Study.open(sys.argv[1]))"
)
CHOICES_PER_TASK = 10


def run(folder, quick):
    if samples := os.environ.get("JCP_SAMPLES"):
        yield from router_times(folder, samples, quick)
    yield from fitting_costs(folder, 10_000 if quick else 100_000)


def router_times(folder, samples, quick):
    """From the agent's request to the decision, with the default audit, on BANKING77's messages and 77 options."""
    texts, labels = labelled_rows(samples, "banking77")
    rows = np.random.default_rng(0).permutation(len(texts))
    system = f"Route the user's message. Reply with exactly one of: {', '.join(sorted(set(labels)))}"
    calls = [{"site": "router", **request_for(texts[row], system), "output": labels[row]} for row in rows]
    studied = 2000 if quick else 5000
    for what, settings, target in (("TF-IDF alone", NO_ENCODER, 1), ("the encoder", "", 5)):
        study = new_study(folder / str(target), f"{settings}budget: 0.1\n")
        add_calls(study, calls[:studied])
        judge(study)
        with Router(export_policy(study).folder) as router:
            features = router.policy.rules["router"].model_version
            assert features.startswith("tfidf+encoder") == (target == 5), features
            times = []
            for task, call in enumerate(calls[-studied // 2 :]):
                request = {"messages": call["messages"]}
                started = time.perf_counter()
                router.decide("router", request=request, main=call["output"].__str__, task_id=task)
                times.append((time.perf_counter() - started) * 1000)
        beside = f"target {target} ms; 99th percentile {np.quantile(times, 0.99):.2g} ms"
        yield Figure(f"Router decision with {what}, median", statistics.median(times), "ms", beside)


def fitting_costs(folder, tasks):
    """Synthetic tickets, ten choices to a task, with TF-IDF alone."""
    study = new_study(folder / "large")
    definition = msgspec.json.encode(Question("choice", "Which team?", tuple(TOPICS))).decode()
    names = [f"choice{number}" for number in range(CHOICES_PER_TASK)]
    choices = ({"choice_id": name, "origin": "harness", "site": name, "definition": definition} for name in names)
    study.tables.write(CHOICES, frame_of(CHOICES, choices))

    for what, count in (("Fitting", tasks), ("Fitting again with 1% more than", tasks + tasks // 100)):
        tickets = pl.DataFrame(
            [(f"t{n}", *ticket(n)) for n in range(count)], ["task_id", "state", "reference"], orient="row"
        )
        cases = pl.LazyFrame({"choice_id": names}).join(tickets.lazy(), how="cross")
        study.tables.write(CASES, cases.with_columns(case_id=pl.format("{}@{}", "choice_id", "task_id")))
        cost = cost_of([sys.executable, "-c", FIT, study.root])
        beside = f"{cost.cpu_s:.3g} CPU s, peak {cost.peak_mb:,.0f} MB"
        yield Figure(f"{what} {tasks * CHOICES_PER_TASK:,} cases of ten choices", cost.wall_s, "s", beside)
