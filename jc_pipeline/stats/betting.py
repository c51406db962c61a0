"""Tests by betting, which need only that tasks are independent and their outcomes bounded.

A gambler stakes a fixed share of their wealth on each task, at odds that are fair or worse if the hypothesis holds.
Their chance of ever multiplying it by k is then at most 1/k, so 1/wealth is a p-value, however often it is read.
"""

import math

import numpy as np

from jc_pipeline.stats.promise import Promise
from jc_pipeline.stats.tally import Floats

# Shares of wealth that the worst possible task would lose. Bold ones win on clean data, timid ones on close calls.
STAKES = np.array([0.95, 0.7, 0.45, 0.25, 0.12, 0.05, 0.02, 0.007])
WEIGHTS = np.array([0.25, 0.25, 0.19, 0.12, 0.08, 0.05, 0.04, 0.02])
_BOLDNESS = np.array([1.3, 2.2, 3.5, 8.0])


def bets(promise: Promise, tasks: int, odds: float) -> tuple[Floats, Floats]:
    """Stakes, and the share of wealth on each. `odds` is the best task's gain over the worst task's loss."""
    if promise.looks == "many":
        return STAKES, WEIGHTS
    # The best stake for the noisiest data that the bounds allow. A smaller one is never needed at this size.
    timid = np.sqrt(2 * np.log(1 / promise.doubt) / (max(tasks, 1) * odds))
    return np.minimum(timid * _BOLDNESS, STAKES[0]), np.full(len(_BOLDNESS), 1 / len(_BOLDNESS))


def p_value(log_wealth: Floats, weights: Floats) -> Floats:
    """From the log of each bet's wealth, along the last axis."""
    wealth = np.exp(np.minimum(log_wealth, 700)) @ weights
    p: Floats = 1 / np.maximum(wealth, 1)
    return p


def more_needed(sample: int, log_wealth: float, goal: float) -> int:
    """How much a sample must grow for log wealth that keeps its pace to reach the goal.

    A dead heat would need no end of data, and is given a sample some hundreds of times the size.
    """
    return math.ceil(sample * max(goal / max(log_wealth, 0.01) - 1, 0.25))
