"""Synthetic traffic whose true risk is known, and the trials that are run on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from jc_pipeline import certify
from jc_pipeline.stats.audit import Audit
from jc_pipeline.stats.paired import compare_scores

BUDGET = 0.05
_DOUBTS = (np.arange(20_000) + 0.5) / 20_000


def curve(u):
    return 0.002 + 0.45 * u**4


@dataclass(frozen=True, eq=False)
class World:
    """Each case has a uniform u, which sets its confidence and its chance of disagreeing."""

    chance: Callable
    confidence: Callable = lambda u: 1 - u
    sizes: tuple[int, ...] = (1,)  # equally likely
    together: float = 0.0  # the share of tasks in which a single draw decides all errors
    repeats: bool = False  # a task's cases share their u
    long_chance: float = 0.0  # added to the chance in tasks of the greatest size

    def draw(self, rng, tasks):
        sizes = rng.choice(self.sizes, tasks)
        task = np.repeat(np.arange(tasks), sizes)
        u = rng.random(tasks)[task] if self.repeats else rng.random(len(task))
        luck = np.where((rng.random(tasks) < self.together)[task], rng.random(tasks)[task], rng.random(len(task)))
        chance = self.chance(u) + self.long_chance * (sizes == max(self.sizes))[task]
        return self.confidence(u), luck < chance, task

    def risk(self, threshold, cap=None, budget_of="routed"):
        """Of a router that obeys the cap, on all traffic, longer tasks included."""
        confidence, chance = self._population()
        routed = confidence >= min(threshold, confidence.max())
        covered = np.minimum(self.sizes, cap or max(self.sizes))
        long_share = covered[np.equal(self.sizes, max(self.sizes))].sum() / covered.sum()
        risk = chance[routed].mean() + self.long_chance * long_share
        return risk if budget_of == "routed" else risk * routed.mean() * covered.sum() / sum(self.sizes)

    @cache  # noqa: B019 (worlds live as long as the process)
    def _population(self):
        return self.confidence(_DOUBTS), self.chance(_DOUBTS)


def flat(chance):
    return lambda u: np.full(len(u), chance)


ONE_TO_NINE = tuple(range(1, 10))
CURVE = World(curve)
CORRELATED_CURVE = World(curve, sizes=ONE_TO_NINE, together=0.5)
FLAT = World(flat(0.0505))
WORLDS = {
    "The curve": CURVE,
    "Calibrated": World(lambda u: 0.02 + 0.2 * u, lambda u: 0.98 - 0.2 * u),
    "Overconfident": World(lambda u: 0.04 + 0.1 * u, lambda u: 1 - 0.001 * u),
    "Flat, just over budget": FLAT,
    "Backwards": World(lambda u: 0.081 - 0.06 * u),
    "Weaving around the budget": World(lambda u: 0.05 + 0.045 * np.cos(12 * np.pi * u)),
    "Five tied confidences": World(lambda u: 0.035 + 0.04 * u, lambda u: 0.95 - np.floor(5 * u) / 10),
    "One confidence": World(flat(0.0505), flat(0.9)),
    "The curve, correlated tasks": CORRELATED_CURVE,
    "Flat, tasks fail whole": World(flat(0.0505), sizes=ONE_TO_NINE, together=1, repeats=True),
    "Each task repeated 10 times": World(lambda u: 0.04 + 0.1 * u, sizes=(10,), together=1, repeats=True),
    "Rare long tasks that fail": World(flat(0.02), sizes=(1,) * 99 + (20,), together=1, long_chance=0.2),
}


def ours(**options):
    def rule(confidence, disagreed, task):
        verdict = certify(confidence, disagreed, BUDGET, groups=task, **options)
        return verdict.threshold, verdict.cases_per_task

    return rule


def lowest_passing(gates, fewest_rows):
    """A threshold picked and scored on the same rows. With no gates, every confidence seen is one."""

    def rule(confidence, disagreed, _task):
        order = np.argsort(confidence)
        thresholds = np.array(gates) if gates else np.unique(confidence)
        below = np.searchsorted(confidence[order], thresholds)
        wrong = disagreed.sum() - np.append(0, np.cumsum(disagreed[order]))[below]
        rows = len(order) - below
        passing = thresholds[(rows >= fewest_rows) & (wrong <= BUDGET * rows)]
        return (passing[0] if len(passing) else None), None

    return rule


def swaps(world, tasks, trials, rule, budget_of="routed"):
    """The share of trials with a wrong swap, and the mean coverage, which is 0 where there is no swap."""
    rng, wrong, coverage = np.random.default_rng(tasks), 0, 0.0
    for _ in range(trials):
        sample = world.draw(rng, tasks)
        threshold, cap = rule(*sample)
        if threshold is not None:
            wrong += world.risk(threshold, cap, budget_of) > BUDGET
            coverage += np.mean(sample[0] >= threshold)
    return wrong / trials, coverage / trials


def wrong_at_any_look(world, runs, looks, step=30, count=100):
    rng, rule, wrong = np.random.default_rng(0), ours(looks=looks), 0
    for _ in range(runs):
        sample = world.draw(rng, step * count)
        ends = np.searchsorted(sample[2], np.arange(1, count + 1) * step)
        policies = (rule(*(column[:end] for column in sample)) for end in ends)
        wrong += any(threshold is not None and world.risk(threshold, cap) > BUDGET for threshold, cap in policies)
    return wrong / runs


def _shifted(rng, tasks, changes, chances):
    change = rng.choice(changes, tasks, p=chances)
    baseline = np.where(change < 0, 1.0, 0.0)
    return baseline, baseline + change


# Each loses 5.1 points on average, against a margin of 5.
LOSSES = {
    "Binary, losses only": lambda rng, tasks: _shifted(rng, tasks, (-1, 0), (0.051, 0.949)),
    "Binary, wins and losses": lambda rng, tasks: _shifted(rng, tasks, (-1, 0, 1), (0.151, 0.749, 0.1)),
    "Fractional, spread out": lambda rng, tasks: (rng.uniform(0.102, 1, tasks), rng.uniform(0, 1, tasks)),
    "Fractional, rare collapses": lambda rng, tasks: _shifted(rng, tasks, (-0.9, 0.1), (0.151, 0.849)),
}


def called_safe(loss, tasks, trials):
    rng = np.random.default_rng(tasks)
    return np.mean([compare_scores(*loss(rng, tasks)).verdict == "safe" for _ in range(trials)])


def audits_until_alarm(before, after, change_at, runs, horizon=3000):
    """For each run, audits from the change to the alarm: negative if it came early, and infinite if never."""
    rng, delays = np.random.default_rng(0), []
    chance = np.append(np.full(change_at, before), np.full(horizon, after))
    for _ in range(runs):
        audit = Audit(BUDGET)
        outcomes = (rng.random(len(chance)) < chance).tolist()
        delays.append(audit.audited - change_at if any(map(audit.observe, outcomes)) else np.inf)
    return np.array(delays)


def served_until_alarm(wrong, runs):
    """For each run, the wrong answers that a router gives at its default audit rate before it stops."""
    rng, served = np.random.default_rng(0), np.zeros(runs, int)
    for run in range(runs):
        audit = Audit(BUDGET)
        while not audit.broken:
            served[run] += rng.binomial(rng.geometric(audit.rate()) - 1, wrong)
            audit.observe(rng.random() < wrong)
    return served
