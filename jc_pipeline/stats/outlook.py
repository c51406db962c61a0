"""Where no swap is proven: whether one is ruled out, what stands in its way, and how much data would tell."""

import math

import numpy as np

from jc_pipeline.stats.betting import STAKES, bets, more_needed, p_value
from jc_pipeline.stats.promise import WORTHWHILE, Promise
from jc_pipeline.stats.tally import Floats, Tally
from jc_pipeline.stats.thresholds import TOO_NARROW, Cap, Requirement, log_wealth, over_budget, within_budget

# About this share of the doubt is at work at any one threshold. Only projections use it.
_EFFECTIVE_SHARE = {"one": 0.3, "many": 0.01}
_LUCK = 0.6  # standard errors, taken off the pace so far: the best threshold of a sample was partly lucky
_MARGIN = 0.4  # added to the root of the goal, which is about a z-score: the next sample may be unlucky
_LENGTHENING = 1.15  # a larger sample has a longer longest task, which slows every bet
_ABSTAINING = 0.5  # the weight of no bet on one claim, beside 1 for all bets on it


def hopeless(whole: Requirement, usable: slice) -> bool:
    """Whether every usable threshold is shown to be over budget or too narrow.

    Any one good threshold would have to be failed for this to be wrong, so trying them all costs nothing.
    """
    doubt = whole.promise.doubt
    return all(np.all(_p_of_worthless(tally, whole.cap, whole.promise)[usable] <= doubt) for tally in whole.readings)


def _p_of_worthless(tally: Tally, cap: Cap, promise: Promise) -> Floats:
    over = over_budget(promise)
    if TOO_NARROW.is_binomial(tally, cap, promise):
        either: Floats = 2 * np.minimum(over.p_values(tally, cap, promise), TOO_NARROW.p_values(tally, cap, promise))
        return either
    (on_over, over_weights), (on_narrow, narrow_weights) = (
        bets(promise, tally.tasks, claim.odds) for claim in (over, TOO_NARROW)
    )
    weights = np.outer(np.append(_ABSTAINING, over_weights), np.append(_ABSTAINING, narrow_weights)).ravel()[1:]
    return p_value(_backing_both(tally, cap, promise, on_over, on_narrow), weights / weights.sum())


def _backing_both(tally: Tally, cap: Cap, promise: Promise, on_over: Floats, on_narrow: Floats) -> Floats:
    """A good threshold makes both claims false, so one wealth may back both, and weak signs of each add up.

    A column for each pair of stakes, either of which may be nothing.
    """
    on_over, on_narrow = np.append(0, on_over), np.append(0, on_narrow)
    returns = np.repeat(on_over, len(on_narrow)) * over_budget(promise).gains(tally, cap)
    returns += np.outer(1 - on_over, on_narrow).ravel() * TOO_NARROW.gains(tally, cap)
    return log_wealth(tally, cap, returns[:, 1:])


def obstacle(whole: Requirement) -> str:
    traffic, distinct, promise = whole.readings[0], whole.readings[-1], whole.promise
    wide = traffic.routed >= WORTHWHILE * traffic.cases
    trials = traffic.routed if promise.budget_of == "routed" else traffic.cases
    if not wide.any():
        return "few_routable"
    if not np.any(wide & (traffic.wrong <= promise.budget * trials)):
        return "likely_over_budget"
    enough = 3 * promise.fewest_tasks
    if distinct.tasks < enough:
        return "repeated_tasks" if traffic.tasks >= 2 * distinct.tasks else "few_tasks"
    worth = distinct.cases / whole.cap.cases  # in tasks of the greatest length
    if worth >= enough:
        return "near_budget"
    return "long_tasks" if distinct.tasks > 3 * worth else "few_tasks"


def more_cases(whole: Requirement, parts: list[Requirement], misses: list[Requirement], usable: slice) -> int:
    """An estimate: if further cases are like these, the best bet's log wealth grows in step with the sample."""
    traffic = whole.readings[0]
    towards_swap = np.min([np.max([_towards_swap(part) for part in parts], axis=0), *map(_towards_swap, misses)], 0)
    towards_keep = min(
        _backing_both(tally, whole.cap, whole.promise, STAKES[1:], STAKES[::2])[usable].max(axis=1).min()
        for tally in whole.readings
    )
    promise = parts[0].promise
    goal = -math.log(promise.doubt * _EFFECTIVE_SHARE[promise.looks])
    growth = towards_swap[traffic.routed >= WORTHWHILE * traffic.cases].max(initial=0)
    lengthening = _LENGTHENING if whole.cap.observed else 1
    for_swap = more_needed(traffic.cases, growth, lengthening * (math.sqrt(goal) + _MARGIN) ** 2)
    if obstacle(whole) in ("few_routable", "likely_over_budget"):
        return min(for_swap, more_needed(traffic.cases, towards_keep, goal))
    return for_swap


def _towards_swap(requirement: Requirement) -> Floats:
    claim, cap = within_budget(requirement.promise), requirement.cap
    wealth = (_less_luck(tally, cap, STAKES * claim.gains(tally, cap)) for tally in requirement.readings)
    growth: Floats = np.min([by_stake.max(axis=1) for by_stake in wealth], axis=0)
    return growth


def _less_luck(tally: Tally, cap: Cap, returns: Floats) -> Floats:
    wealth = log_wealth(tally, cap, returns)
    variance = tally.total(np.log1p(returns) ** 2) - wealth**2 / max(tally.tasks, 1)
    steady: Floats = wealth - _LUCK * np.sqrt(variance.clip(0))
    return steady
