"""Where an average hides a collapse. These tests only ever rule proven thresholds out, so they spend no error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, bdtrc

from jc_pipeline.stats.promise import Promise
from jc_pipeline.stats.rates import Moments, rate_interval
from jc_pipeline.stats.tally import Flags, Floats, Ints

_BY_CHANCE = 0.002  # low, because every threshold has a try
_SLACK = 10  # for a test that is far on the safe side with few errors


@dataclass(frozen=True)
class Parts:
    """Parts of the traffic, such as each user's cases or each option's, with an entry for each case."""

    part: Ints  # numbered from 0; -1 for a case in none
    confidence: Floats
    wrong: Flags
    task: Ints
    of_routed: bool  # whether a part's rate is a share of its routed cases, or of all its cases
    far: float  # a part has collapsed if its rate is seen to be above this,
    usual: float  # and is shown to be above this
    clear: float  # it must then be seen to be at most this
    tail: float  # the chance of a false alarm

    def collapsed(self, threshold: float) -> int | None:
        """The first part that has, if any."""
        inside, routed = self.part >= 0, self.confidence >= threshold
        counted, wrong = inside & routed if self.of_routed else inside, inside & routed & self.wrong
        trials = np.bincount(self.part[counted])
        hits = np.bincount(self.part[wrong], minlength=len(trials))
        for part in np.flatnonzero(hits > self.far * trials).tolist():
            own = counted & (self.part == part)
            tail = self.tail / max(1, int(np.count_nonzero(trials > 1)))
            if _least_rate(wrong[own], self.task[own], tail) > self.usual:
                return int(part)
        return None

    def cleared(self, part: int, thresholds: Floats) -> Flags:
        own = self.part == part
        return seen_within(thresholds, self.confidence[own], self.wrong[own], self.clear, self.of_routed)


def worst_span(spans: Sequence[Flags], kind: Ints, wrong: Flags, task: Ints, tries: int = 1) -> int | None:
    """Which span of the cases is most clearly wrong at over twice the rate of the other cases of the same `kind`."""
    worst, clearest, kinds = None, 0.0, kind.max(initial=0) + 1
    tail = _BY_CHANCE / max(1, tries * len(spans))
    for number, span in enumerate(spans):
        errors, cases = (np.bincount(kind[each], minlength=kinds) for each in (~span & wrong, ~span))
        expected, seen = ((errors + 1) / (cases + 2))[kind[span]].sum(), wrong[span].sum()
        # The first test allows for how little the other cases may tell, and the second for tasks that fail whole.
        is_worse = seen > 2 * expected and bdtrc(seen - 1, wrong.sum(), span.mean()) <= _SLACK * tail
        if is_worse and _least_rate(wrong[span], task[span], tail) > expected / span.sum():
            surprise = seen * np.log(seen / expected) - seen + expected
            if surprise > clearest:
                worst, clearest = number, surprise
    return worst


def kept_alone(thresholds: Floats, confidence: Floats, wrong: Flags, promise: Promise) -> Flags:
    """Where these cases show the budget to hold, with no help from the others."""
    trials = _routed_at(thresholds, confidence) if promise.budget_of == "routed" else len(confidence)
    kept: Flags = bdtr(_routed_at(thresholds, confidence[wrong]), trials, promise.budget) <= promise.doubt
    return kept


def seen_within(thresholds: Floats, confidence: Floats, wrong: Flags, rate: float, of_routed: bool) -> Flags:
    trials = _routed_at(thresholds, confidence) if of_routed else len(confidence)
    within: Flags = _routed_at(thresholds, confidence[wrong]) <= rate * trials
    return within


def beats_a_constant(thresholds: Floats, confidence: Floats, unusual: Flags, wrong: Flags) -> Flags:
    """Where fewer of the `unusual` cases are lost than if the commonest answer were given to as many at random."""
    coverage = _routed_at(thresholds, confidence) / len(confidence)
    beats: Flags = bdtr(_routed_at(thresholds, confidence[unusual & wrong]), unusual.sum(), coverage) <= _BY_CHANCE
    return beats


def _least_rate(wrong: Flags, tasks: Ints, tail: float) -> float:
    task = np.unique(tasks, return_inverse=True)[1]
    h, t = np.bincount(task, wrong), np.bincount(task).astype(float)
    sums = Moments(*(np.array([term.sum()]) for term in (h, t, h * h, h * t, t * t)))
    return float(rate_interval(sums, tail)[0][0])


def _routed_at(thresholds: Floats, confidence: Floats) -> Ints:
    known = np.sort(confidence[~np.isnan(confidence)])
    return len(known) - np.searchsorted(known, thresholds)
