"""python -m jc_pipeline_tests.stats.simulate [TRIALS] prints the tables in docs/method.md."""

import sys

import numpy as np

from jc_pipeline_tests.stats import whole_studies, worlds
from jc_pipeline_tests.stats.worlds import CORRELATED_CURVE, CURVE, WORLDS, lowest_passing, ours, swaps

SIZES = (30, 100, 300, 1000, 5000)
RULES = {
    "jc-pipeline": ours(),
    "JevControl's rule": lowest_passing((), 5),
    "stuntdouble's rule": lowest_passing((0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95), 20),
}


def table(headings, rows):
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def wrong_swaps(trials):
    for name, world in WORLDS.items():
        rates = ([swaps(world, tasks, trials, rule)[0] for tasks in SIZES] for rule in RULES.values())
        yield name, *(f"{max(by_size):.1%}" for by_size in rates)


def coverages(trials):
    rules = {**RULES, "many": ours(looks="many")}
    for world, sizes, unit in ((CURVE, SIZES[1:], "cases"), (CORRELATED_CURVE, (400, 2000), "correlated tasks")):
        for tasks in sizes:
            results = (swaps(world, tasks, trials, rule) for rule in rules.values())
            yield f"{tasks:,} {unit}", *(f"{coverage:.3f} ({wrong:.1%})" for wrong, coverage in results)


def studies(trials):
    count = trials // 5
    for name, (wrong, coverage) in (
        ("100 daily runs of 30 tasks: flat, just over budget", whole_studies.daily_runs(count // 2)),
        ("100 daily runs of 30 tasks: the curve", whole_studies.daily_runs(count // 2, CURVE)),
        ("Five rewordings on 300 tasks: flat", whole_studies.rewordings(count)),
        ("Three candidates on 300 tasks: flat", whole_studies.candidates(count)),
        ("Two choices a call on 1,500 tasks: 2.6% each", whole_studies.two_choices(count)),
        ("First look at 300 tasks: the curve", whole_studies.first_look(trials, 300)),
        ("First look at 1,000 tasks: the curve", whole_studies.first_look(trials, 1000)),
    ):
        yield name, f"{wrong:.1%}", f"{coverage:.3f}"


def drifts(trials):
    for after in (0.1, 0.2, 0.5):
        delays = (worlds.audits_until_alarm(0.03, after, history, trials // 5) for history in (0, 1000, 10_000))
        yield f"{after:.0%}", *(f"{np.median(delay):,.0f} ({np.quantile(delay, 0.95):,.0f})" for delay in delays)


def main(trials):
    table(("Traffic", *RULES), wrong_swaps(trials))
    table(("Sample", *RULES, "jc-pipeline, many looks"), coverages(trials))
    table(("Study", "Ever a wrong swap", "Coverage at the end"), studies(trials))
    sizes = (10, 20, 50, 100, 300, 1000)
    losses = (
        (name, *(f"{worlds.called_safe(loss, tasks, trials // 2):.1%}" for tasks in sizes))
        for name, loss in worlds.LOSSES.items()
    )
    table(("Scores", *(f"{tasks:,} tasks" for tasks in sizes)), losses)
    table(("Drift from 3% to", "From the start", "After 1,000 audits", "After 10,000"), drifts(trials))
    served = (worlds.served_until_alarm(wrong, trials // 5) for wrong in (0.12, 0.2, 0.5))
    print("\nMedian wrong answers served by a policy wrong on 12%, 20% and 50%:", *map(np.median, served))
    alarms = np.isfinite(worlds.audits_until_alarm(worlds.BUDGET, worlds.BUDGET, 0, trials, horizon=10_000))
    print(f"\nFalse alarms in 10,000 audits exactly at the budget: {alarms.mean():.1%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
