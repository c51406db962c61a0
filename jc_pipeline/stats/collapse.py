"""Where an average hides a collapse. These tests only ever rule proven thresholds out, so they spend no error."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from jc_pipeline.stats.promise import Promise
from jc_pipeline.stats.rates import Moments, rate_interval
from jc_pipeline.stats.tally import Flags, Floats, Ints

_BY_CHANCE = 0.002  # low, because every threshold has a try
_LEVELS = np.linspace(0, 1, 6)[1:-1]  # of confidence, as quantiles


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
        trials = _routed_at(thresholds, self.confidence[own]) if self.of_routed else own.sum()
        cleared: Flags = _routed_at(thresholds, self.confidence[own & self.wrong]) <= self.clear * trials
        return cleared


def since_a_change(spans: Iterable[Flags], confidence: Floats, wrong: Flags, task: Ints) -> Flags | None:
    """Of these spans of the latest cases, the one that is most clearly wrong at over twice the earlier rate.

    Cases are compared with those of like confidence, so that a run of hard inputs is no change.
    """
    known = ~np.isnan(confidence)
    if not (known & wrong).any():
        return None
    level = np.digitize(confidence, np.quantile(confidence[known], _LEVELS))
    changed, clearest = None, 0.0
    for span in spans:
        late, early = known & span, known & ~span
        errors, cases = (np.bincount(level[each], minlength=len(_LEVELS) + 1) for each in (early & wrong, early))
        expected, seen = ((errors + 0.5) / (cases + 1))[level[late]].sum(), wrong[late].sum()
        if seen > 2 * expected and _least_rate(wrong[late], task[late], _BY_CHANCE) > expected / late.sum():
            surprise = seen * np.log(seen / expected) - seen + expected
            if surprise > clearest:
                changed, clearest = span, surprise
    return changed


def kept_alone(thresholds: Floats, confidence: Floats, wrong: Flags, promise: Promise) -> Flags:
    """Where these cases show the budget to hold, with no help from the others."""
    trials = _routed_at(thresholds, confidence) if promise.budget_of == "routed" else len(confidence)
    kept: Flags = bdtr(_routed_at(thresholds, confidence[wrong]), trials, promise.budget) <= promise.doubt
    return kept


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
