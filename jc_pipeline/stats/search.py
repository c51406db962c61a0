"""The search over thresholds: fixed-sequence tests from several starts, each handing its share of the doubt on.

A start must not depend on the sample. Ours are quantiles of confidence in traffic, which are fixed but unknown.
Each is bracketed by two order statistics, and counts only if every threshold in its bracket passes.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from jc_pipeline.stats.promise import Looks, Promise
from jc_pipeline.stats.tally import Flags, Floats, Tally
from jc_pipeline.stats.thresholds import Cap, within_budget

# The share of tasks that a start routes, and its weight. The last start routes everything.
_STARTS = {0.08: 1.0, 0.2: 1.5, 0.35: 2.0, 0.5: 2.0, 0.7: 1.0}
_EVERYTHING = 1.0
_MISSED_BRACKET = 0.08  # the part of a start's share that pays for its bracket
_PILOT = 0.5
_HEADROOM = 1.5  # a start is used once it routes this many times the cases that a flawless run would need


@dataclass(frozen=True)
class Start:
    first: int
    last: int
    doubt: float


def certified(tally: Tally, cap: Cap, promise: Promise, pilot_cut: int | None = None) -> Flags:
    """The thresholds shown to be within budget. The chance that any of them is not is at most the doubt."""
    p = within_budget(promise).p_values(tally, cap, promise)
    allowed = np.zeros(tally.cuts)
    for start in sorted(_starts(tally, cap, promise, pilot_cut), key=lambda start: start.last):
        bracket = slice(start.first, start.last + 1)
        if np.all(p[bracket] <= allowed[bracket] + start.doubt):
            carried = allowed[start.last] + start.doubt
            failures = np.flatnonzero(p[start.last :] > carried)
            # The first failure is given the level too: a later start may add enough to pass it.
            allowed[start.last : start.last + failures[0] + 1 if len(failures) else None] = carried
    return (allowed > 0) & (p <= allowed)


def _starts(tally: Tally, cap: Cap, promise: Promise, pilot_cut: int | None) -> list[Start]:
    if promise.budget_of == "all":
        return [Start(0, 0, promise.doubt)]  # this risk can only grow as the threshold falls
    end = tally.cuts - 1
    ranked = np.concatenate([[0], tally.middle_cuts, [end]])
    tasks = len(tally.middle_cuts)
    weights = _STARTS
    if promise.looks == "one":
        flawless = np.log(promise.doubt) / np.log1p(-promise.budget) * 2 * cap.cases / (cap.cases + 1)
        weights = {share: weight for share, weight in _STARTS.items() if share * tasks >= _HEADROOM * flawless}
    starts = [] if pilot_cut is None else [Start(pilot_cut, pilot_cut, promise.doubt * _PILOT)]
    unit = (promise.doubt - sum(start.doubt for start in starts)) / (sum(weights.values()) + _EVERYTHING)
    for share, weight in weights.items():
        fewest, most = _likely_counts(tasks, share, unit * weight * _MISSED_BRACKET, promise.looks)
        first, last = ranked[np.clip([fewest - cap.observed, most + 1 + cap.observed], 0, tasks + 1)]
        starts.append(Start(first, last, unit * weight * (1 - _MISSED_BRACKET)))
    return [*starts, Start(end, end, unit * _EVERYTHING)]


@lru_cache(maxsize=1024)
def _likely_counts(trials: int, share: float, miss: float, looks: Looks) -> tuple[int, int]:
    """The range that a binomial count leaves with chance at most `miss`: at this size, or at any size ever."""
    reach = 6 * np.sqrt(trials) + 1  # twelve standard deviations or more
    counts = np.arange(max(0, int(trials * share - reach)), min(trials, int(trials * share + reach)) + 1)
    ways = gammaln(trials + 1) - gammaln(counts + 1) - gammaln(trials - counts + 1)
    chance: Floats = np.exp(ways + counts * np.log(share) + (trials - counts) * np.log1p(-share))
    if looks == "many":
        likely = counts[(trials + 1) * chance > miss]  # Robbins's confidence sequence
    else:
        likely = counts[(np.cumsum(chance) > miss / 2) & (np.cumsum(chance[::-1])[::-1] > miss / 2)]
    return int(likely[0]), int(likely[-1])


def promising_threshold(thresholds: Floats, pilot: Tally, budget: float) -> float | None:
    """Where a pilot's disagreement is most clearly under budget, if it is anywhere."""
    margin = (budget * pilot.routed - pilot.wrong - 1) / np.sqrt(pilot.routed + 1)
    best = int(np.argmax(margin))
    return float(thresholds[best]) if margin[best] > 0 else None
