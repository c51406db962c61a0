"""Where no swap is proven: whether one is ruled out, what stands in its way, and how much data would tell."""

import math

import numpy as np

from jc_pipeline.stats.betting import STAKES, more_needed
from jc_pipeline.stats.promise import WORTHWHILE
from jc_pipeline.stats.tally import Floats
from jc_pipeline.stats.thresholds import TOO_NARROW, Cap, Claim, Requirement, over_budget, within_budget

# About this share of the doubt is at work at any one threshold. Only projections use it.
_EFFECTIVE_SHARE = {"one": 0.4, "many": 0.1}


def hopeless(whole: Requirement, usable: slice) -> bool:
    """Whether every usable threshold is shown to be over budget or too narrow.

    Any one good threshold would have to be failed for this to be wrong, so trying them all costs nothing.
    """
    claims = (over_budget(whole.promise), TOO_NARROW)
    for tally in whole.readings:
        p = np.min([claim.p_values(tally, whole.cap, whole.promise) for claim in claims], axis=0)
        if np.any(p[usable] > whole.promise.doubt / len(claims)):
            return False
    return True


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
    """An estimate: if further cases are like these, evidence grows in step with the sample."""
    traffic = whole.readings[0]
    towards_swap = np.max([_growth(within_budget(part.promise), part) for part in parts], axis=0)
    towards_swap = np.min([towards_swap, *(_growth(within_budget(miss.promise), miss) for miss in misses)], axis=0)
    towards_keep = np.maximum(_growth(over_budget(whole.promise), whole), _growth(TOO_NARROW, whole))
    wide = traffic.routed >= WORTHWHILE * traffic.cases
    growth = max(towards_swap[wide].max(initial=0), towards_keep[usable].min())
    promise = parts[0].promise
    return more_needed(traffic.cases, growth, -math.log(promise.doubt * _EFFECTIVE_SHARE[promise.looks]))


def _growth(claim: Claim, requirement: Requirement) -> Floats:
    """At each threshold, the log wealth of the best bet in hindsight."""
    cap = Cap(requirement.cap.cases)
    growth: Floats = np.min(
        [claim.log_wealth(tally, cap, STAKES).max(axis=1) for tally in requirement.readings], axis=0
    )
    return growth
