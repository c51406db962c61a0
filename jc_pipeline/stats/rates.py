"""Intervals for a share of cases, where cases come in tasks. They describe; no verdict rests on them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from jc_pipeline.stats.promise import Promise
from jc_pipeline.stats.tally import Floats, Ints, Tally

_PRIOR_HITS = 2.0


@dataclass(frozen=True)
class Moments:
    """Sums over tasks of each task's hits and trials, and of their products."""

    hits: Floats
    trials: Floats
    hits_squared: Floats
    cross: Floats
    trials_squared: Floats


def rate_interval(sums: Moments, tail: float) -> tuple[Floats, Floats]:
    """Clopper and Pearson's interval on the effective number of cases, leaving `tail` on each side.

    It is exact with one case a task. Otherwise it takes a task's cases to fail together until the data say less.
    NaN where there are no trials.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = np.clip(sums.hits / sums.trials, 0, 1)
        spread = sums.hits_squared - 2 * rate * sums.cross + rate**2 * sums.trials_squared
        together = sums.trials_squared / sums.trials
        prior = _PRIOR_HITS * together
        design_effect = (spread + prior * together) / (sums.trials * rate * (1 - rate) + prior)
        cases = sums.trials / np.maximum(design_effect, 1)
        hits, misses = cases * rate, cases * (1 - rate)
        low = np.where(hits == 0, 0.0, betaincinv(hits, misses + 1, tail))
        high = np.where(misses == 0, 1.0, betaincinv(hits + 1, misses, 1 - tail))
    return low, high


def upper_bounds(tally: Tally, promise: Promise, cuts: Ints) -> Floats:
    """On the disagreement at each of these cuts, taken alone."""
    hits = tally.standings.wrong
    trials = tally.standings.routed if promise.budget_of == "routed" else tally.standings.size
    sums = tally.total(np.hstack([hits, trials, hits * hits, hits * trials, trials * trials]).astype(float))
    return rate_interval(Moments(*sums[cuts].T), promise.doubt)[1]
