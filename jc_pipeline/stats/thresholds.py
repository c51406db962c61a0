"""One test per threshold: is its disagreement under the budget, over it, or its coverage under a tenth?"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import bdtr, bdtrc

from jc_pipeline.stats.betting import bets, p_value
from jc_pipeline.stats.promise import WORTHWHILE, Promise
from jc_pipeline.stats.tally import Floats, Ints, Tally


@dataclass(frozen=True)
class Cap:
    """The cases per task that a verdict covers."""

    cases: int
    observed: bool = False  # read off the sample's longest task, which the tests must then allow for


@dataclass(frozen=True)
class Requirement:
    """A promise that must hold on each reading of some cases: as logged and, if there are copies, without them."""

    readings: list[Tally]
    cap: Cap
    promise: Promise


@dataclass(frozen=True)
class Claim:
    """That `hits` are less than `share` of `trials` in traffic, or more than it if `above`."""

    hits: Literal["wrong", "routed"]
    trials: Literal["routed", "size"]
    share: float
    above: bool = False

    @property
    def odds(self) -> float:
        return (1 - self.share) / self.share if self.above else self.share / (1 - self.share)

    def gains(self, tally: Tally, cap: Cap) -> Floats:
        """What a bet on the claim wins on each standing, for a stake that the worst possible task would lose."""
        excess = getattr(tally.standings, self.hits) - self.share * getattr(tally.standings, self.trials)
        if self.above:
            worst = self.share * (cap.cases if self.trials == "routed" else max(cap.cases, tally.longest))
        else:
            worst = (self.share - 1) * cap.cases
        gains: Floats = excess / worst
        return gains

    def is_binomial(self, tally: Tally, cap: Cap, promise: Promise) -> bool:
        return promise.looks == "one" and (cap.cases if self.trials == "routed" else tally.longest) == 1

    def p_values(self, tally: Tally, cap: Cap, promise: Promise) -> Floats:
        """Small where the data bear the claim out."""
        if self.is_binomial(tally, cap, promise):
            hits = getattr(tally, self.hits)
            trials: Ints = tally.routed if self.trials == "routed" else np.full(tally.cuts, tally.cases)
            exact: Floats = bdtrc(hits - 1, trials, self.share) if self.above else bdtr(hits, trials, self.share)
            return exact
        stakes, weights = bets(promise, tally.tasks, self.odds)
        return p_value(log_wealth(tally, cap, stakes * self.gains(tally, cap)), weights)


def log_wealth(tally: Tally, cap: Cap, returns: Floats) -> Floats:
    """From each bet's return on each standing, its log wealth at each threshold."""
    logs = np.log1p(returns)
    if cap.observed:
        # Knowing that some task is this long is worth at most one such task's winnings, so those are given up.
        logs -= np.maximum(logs, 0) * (tally.standings.size == tally.longest) / tally.longest_tasks
    return tally.total(logs)


def within_budget(promise: Promise) -> Claim:
    return Claim("wrong", "routed" if promise.budget_of == "routed" else "size", promise.budget)


def over_budget(promise: Promise) -> Claim:
    return Claim("wrong", within_budget(promise).trials, promise.budget, above=True)


TOO_NARROW = Claim("routed", "size", WORTHWHILE)
