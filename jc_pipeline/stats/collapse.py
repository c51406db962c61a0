"""Where an average hides a collapse. These tests only ever rule proven thresholds out, so they spend no error."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from jc_pipeline.stats.rates import Moments, rate_interval
from jc_pipeline.stats.tally import Flags, Floats, Ints

_BY_CHANCE = 0.002  # low, because every threshold has a try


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
            task = np.unique(self.task[own], return_inverse=True)[1]
            h, t = np.bincount(task, wrong[own]), np.bincount(task).astype(float)
            sums = Moments(*(np.array([term.sum()]) for term in (h, t, h * h, h * t, t * t)))
            if rate_interval(sums, self.tail / max(1, int(np.count_nonzero(trials > 1))))[0][0] > self.usual:
                return int(part)
        return None

    def cleared(self, part: int, thresholds: Floats) -> Flags:
        own = self.part == part
        trials = _routed_at(thresholds, self.confidence[own]) if self.of_routed else own.sum()
        cleared: Flags = _routed_at(thresholds, self.confidence[own & self.wrong]) <= self.clear * trials
        return cleared


def beats_a_constant(thresholds: Floats, confidence: Floats, unusual: Flags, wrong: Flags) -> Flags:
    """Where fewer of the `unusual` cases are lost than if the commonest answer were given to as many at random."""
    coverage = _routed_at(thresholds, confidence) / len(confidence)
    beats: Flags = bdtr(_routed_at(thresholds, confidence[unusual & wrong]), unusual.sum(), coverage) <= _BY_CHANCE
    return beats


def _routed_at(thresholds: Floats, confidence: Floats) -> Ints:
    known = np.sort(confidence[~np.isnan(confidence)])
    return len(known) - np.searchsorted(known, thresholds)
