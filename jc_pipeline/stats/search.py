"""The search over thresholds: fixed-sequence tests from several starts, each handing its share of the doubt on.

A start must not depend on the sample. Ours are quantiles of confidence in traffic, which are fixed but unknown.
Each is bracketed by two order statistics, and counts only if every threshold in its bracket passes.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import gammaln

from jc_pipeline.stats.promise import WORTHWHILE, Looks, Promise
from jc_pipeline.stats.tally import Flags, Floats, Tally
from jc_pipeline.stats.thresholds import Cap, within_budget

# A start is named by the share of tasks that it routes. The last one routes everything.
_LATER_STARTS = (0.25, 0.5)
_EARLIEST = 2.2  # times the tasks that a flawless run would need
_MISSED_BRACKET = 0.08  # the part of a start's share that pays for its bracket
_PILOT = 0.5
_A=20
_CL=1.0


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
    weights = _weights(tasks, cap, promise)
    starts = [] if pilot_cut is None else [Start(pilot_cut, pilot_cut, promise.doubt * _PILOT)]
    unit = (promise.doubt - sum(start.doubt for start in starts)) / (sum(weights.values()) + 1)
    for share, weight in weights.items():
        fewest, most = _likely_counts(tasks, share, unit * weight * _MISSED_BRACKET, promise.looks)
        first, last = ranked[np.clip([fewest - cap.observed, most + 1 + cap.observed], 0, tasks + 1)]
        starts.append(Start(first, last, unit * weight * (1 - _MISSED_BRACKET)))
    return [*starts, Start(end, end, unit)]


def _weights(tasks: int, cap: Cap, promise: Promise) -> dict[float, float]:
    """Each start's weight, beside 1 for routing everything. A small sample can afford only one good try."""
    if promise.looks == "many":
        return {WORTHWHILE: 1.0, 0.25: 1.5, 0.5: 2.5}
    flawless = np.log(promise.doubt) / np.log1p(-promise.budget) * 2 * cap.cases / (cap.cases + 1)
    earliest = max(WORTHWHILE, _EARLIEST * (_CL if cap.cases>1 else 1) * flawless / max(tasks, 1))
    if earliest > 0.8:
        return {}
    return {earliest: _A * earliest} | {share: 1.0 for share in _LATER_STARTS if share > 1.5 * earliest}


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
