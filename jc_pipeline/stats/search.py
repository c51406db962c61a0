"""The search over thresholds. Either way, the chance that it passes any bad threshold is at most the doubt.

A small sample of single-case tasks is swept by one bet, unless a pilot shows a safe place to start. Any other is
searched by fixed-sequence tests from several starts. Which one is used depends on the sample's size and the pilot,
never on the sample's outcomes. docs/method.md has the proofs.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import gammaln, ndtri, rel_entr

from jc_pipeline.stats.promise import WORTHWHILE, Looks, Promise
from jc_pipeline.stats.tally import Flags, Floats, Ints, Tally
from jc_pipeline.stats.thresholds import Cap, Requirement, within_budget

# Sizes are in multiples of the fewest tasks that could prove the budget. All were tuned by simulation.
_SWEEP_UP_TO = 12
_EARLIEST_START = 2.2
_LATEST_START = 0.75  # as a share of the tasks
_MISSED_BRACKET = 0.04  # the part of a start's share that pays for its bracket
_PILOT_SHARE = 0.5
_FEW_COPIES = 1.05
_SAFE_SHARE = 0.9
_SAFE_MARGIN = 2.0  # standard deviations
_SWEEP_STAKES = np.linspace(0.999, 0.3, 36)


@dataclass(frozen=True)
class Pilot:
    """Answers on other tasks. They steer the search, and being independent of the sample cannot bias it."""

    tally: Tally
    first: Ints  # for each of its thresholds, the sample's cuts on either side
    last: Ints


@dataclass(frozen=True)
class Start:
    """It lies somewhere from the first cut to the last, and has this share of the doubt."""

    first: int
    last: int
    doubt: float


def certified(requirement: Requirement, pilot: Pilot | None = None) -> Flags:
    """The thresholds that are shown to be within budget."""
    cap, promise = requirement.cap, requirement.promise
    # A pilot holds each input once, so it cannot vouch for a sample with many copies or learnt inputs.
    sizes = [tally.cases for tally in requirement.readings]
    alike = max(sizes) <= _FEW_COPIES * min(sizes)
    passed: Flags = np.all([_search(tally, cap, promise, pilot, alike) for tally in requirement.readings], axis=0)
    return passed


def _search(tally: Tally, cap: Cap, promise: Promise, pilot: Pilot | None, alike: bool) -> Flags:
    is_binomial = cap.cases == 1 and promise.looks == "one"
    if promise.budget_of == "all":
        starts = [Start(0, 0, promise.doubt)]  # this risk can only grow as the threshold falls
    elif is_binomial and alike and pilot and (start := _safe_start(tally, promise, pilot)):
        starts = _starts(tally, cap, promise, [start])
    elif is_binomial and tally.routed[-1] <= _SWEEP_UP_TO * promise.fewest_tasks:
        return _sweep(tally, promise)
    else:
        starts = _starts(tally, cap, promise, _pilot_start(pilot, promise) if pilot else [])
    return _in_sequence(within_budget(promise).p_values(tally, cap, promise), starts)


def _sweep(tally: Tally, promise: Promise) -> Flags:
    """Bet on each case from the most confident down. Ville's inequality covers all thresholds at once."""
    budget, goal = promise.budget, -np.log(promise.doubt)
    # A stake suits cases that disagree at budget * (1 - stake). Aim at the highest rate that most cases could prove.
    rate = budget * (1 - _SWEEP_STAKES)
    provable = 0.6 * tally.routed[-1] * (rel_entr(rate, budget) + rel_entr(1 - rate, 1 - budget)) >= goal
    stake = _SWEEP_STAKES[max(int(provable.sum()) - 1, 0)]
    won = (tally.routed - tally.wrong) * np.log1p(stake * budget / (1 - budget))
    passed: Flags = won + tally.wrong * np.log1p(-stake) >= goal
    return passed


def _in_sequence(p: Floats, starts: list[Start]) -> Flags:
    """From each start, test ever lower thresholds until one fails. A run that reaches a start adds their shares."""
    allowed = np.zeros(len(p))
    for start in sorted(starts, key=lambda start: start.last):
        bracket = slice(start.first, start.last + 1)
        if np.all(p[bracket] <= allowed[bracket] + start.doubt):
            carried = allowed[start.last] + start.doubt
            failures = np.flatnonzero(p[start.last :] > carried)
            # The first failure is given the level too: a later start may add enough to pass it.
            allowed[start.last : start.last + failures[0] + 1 if len(failures) else None] = carried
    return (allowed > 0) & (p <= allowed)


def _starts(tally: Tally, cap: Cap, promise: Promise, piloted: list[Start]) -> list[Start]:
    """A start must not depend on the sample, so each is a quantile of confidence in traffic: fixed, but unknown.

    Two order statistics bracket it, and it counts only if every threshold between them passes.
    """
    tasks, end = len(tally.middle_cuts), tally.cuts - 1
    ranked = np.concatenate([[0], tally.middle_cuts, [end]])
    weights = _quantile_weights(tasks, cap, promise)
    starts = list(piloted)
    unit = (promise.doubt - sum(start.doubt for start in starts)) / (sum(weights.values()) + 1)
    for share, weight in weights.items():
        fewest, most = _likely_counts(tasks, share, unit * weight * _MISSED_BRACKET, promise.looks)
        first, last = ranked[np.clip([fewest - cap.observed, most + 1 + cap.observed], 0, tasks + 1)]
        starts.append(Start(first, last, unit * weight * (1 - _MISSED_BRACKET)))
    return [*starts, Start(end, end, unit)]


def _quantile_weights(tasks: int, cap: Cap, promise: Promise) -> dict[float, float]:
    """The share of tasks that each start routes, and its weight beside 1 for the start that routes everything."""
    if promise.looks == "many":
        return {WORTHWHILE: 1.0, 0.25: 1.5, 0.5: 2.5}
    fewest = promise.fewest_tasks * 2 * cap.cases / (cap.cases + 1) / max(tasks, 1)
    earliest = max(WORTHWHILE, _EARLIEST_START * fewest)
    if earliest > _LATEST_START:
        return {_LATEST_START: 2.0} if fewest < _LATEST_START else {}
    # The smaller the sample, the more rides on its one good try.
    return {earliest: 20 * earliest} | {share: 1.0 for share in (0.25, 0.5) if share > 1.5 * earliest}


def _pilot_start(pilot: Pilot, promise: Promise) -> list[Start]:
    """Where the pilot is most clearly under budget, if it is anywhere."""
    margin = (promise.budget * pilot.tally.routed - pilot.tally.wrong - 1) / np.sqrt(pilot.tally.routed + 1)
    best = np.argmax(margin)
    return [Start(pilot.first[best], pilot.last[best], promise.doubt * _PILOT_SHARE)] if margin[best] > 0 else []


def _safe_start(tally: Tally, promise: Promise, pilot: Pilot) -> Start | None:
    """Where the pilot says that an exact test is all but sure to pass. That start can have most of the doubt."""
    scale = tally.cases / max(pilot.tally.cases, 1)
    routed = np.round(pilot.tally.routed * scale)
    allowed = promise.budget * routed + ndtri(promise.doubt) * np.sqrt(promise.budget * (1 - promise.budget) * routed)
    # The sample's count and the pilot's both vary, which makes the difference of their roots about normal.
    expected, spread = (pilot.tally.wrong + 1) * scale, np.sqrt(1 + scale) / 2
    margin = (np.sqrt(np.maximum(allowed + 0.5, 0)) - np.sqrt(expected)) / spread
    best = np.argmax(margin)
    start = Start(pilot.first[best], pilot.last[best], promise.doubt * _SAFE_SHARE)
    return start if margin[best] >= _SAFE_MARGIN else None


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
