"""Statistics for a large synthetic study: every verdict, curve, breakdown and saving, from Parquet to Parquet."""

import sys

import numpy as np

from jc_pipeline.study.folder import Study
from jc_pipeline_tests.benchmarks.measure import Figure, cost_of
from jc_pipeline_tests.verdicts.studies import add_answers, add_choice

_COMPUTE = """
import sys
from jc_pipeline.study.folder import Study
from jc_pipeline.verdicts.engine import compute_verdicts
assert compute_verdicts(Study.open(sys.argv[1]))["swap"] > 0
"""


def build(folder, choices, cases, cases_per_task, models):
    study, rng = Study.open(folder), np.random.default_rng(0)
    options = np.array([f"option {number}" for number in range(12)])
    for choice in range(choices):
        task = np.sort(rng.integers(cases // cases_per_task, size=cases)) if cases_per_task > 1 else np.arange(cases)
        reference = rng.integers(len(options), size=cases)
        truth = np.where(rng.random(cases) < 0.03, rng.integers(len(options), size=cases), reference)
        add_choice(
            study,
            f"choice{choice}",
            cases,
            {"options": options.tolist()},
            task_id=np.char.add("task", task.astype(str)),
            reference=options[reference],
            truth=options[truth],
            slice=np.char.add("slice", (task % 8).astype(str)),
            started_at=(task * 10**6).astype("datetime64[us]"),
        )
        for model in range(models):
            doubt = rng.random(cases)
            wrong = rng.random(cases) < 0.002 + 0.45 * doubt**4
            answer = options[(reference + wrong) % len(options)]
            add_answers(study, f"choice{choice}", cases, f"model{model}", answer=answer, confidence=1 - doubt)


def run(folder, quick):
    answers = 100_000 if quick else 1_000_000
    for name, choices, cases_per_task, models in (
        ("5 choices, 2 candidates, tasks of about 5 cases", 5, 5, 2),
        ("1 choice, 1 candidate, a task for each case", 1, 1, 1),
    ):
        study = folder / f"{choices}-choices"
        build(study, choices, answers // choices // models, cases_per_task, models)
        cost = cost_of([sys.executable, "-c", _COMPUTE, study])
        what = f"Statistics for {answers:,} synthetic answers ({name})"
        yield Figure(f"{what}, start-up included", cost.wall_s, "s", f"target 5 s; {cost.cpu_s:.1f} s of CPU")
        yield Figure(f"{what}, peak memory", cost.peak_mb, "MB")
