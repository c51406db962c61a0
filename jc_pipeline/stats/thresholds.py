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

    def log_wealth(self, tally: Tally, cap: Cap, stakes: Floats) -> Floats:
        """A row per threshold and a column per stake."""
        excess = getattr(tally.standings, self.hits) - self.share * getattr(tally.standings, self.trials)
        if self.above:
            worst = self.share * (cap.cases if self.trials == "routed" else max(cap.cases, tally.longest))
        else:
            worst = (self.share - 1) * cap.cases
        wealth = tally.total(np.log1p(stakes * excess / worst))
        # Knowing that some task is this long is worth at most the best task's winnings.
        return wealth - np.log1p(stakes * self.odds) if cap.observed else wealth

    def p_values(self, tally: Tally, cap: Cap, promise: Promise) -> Floats:
        """Small where the data bear the claim out."""
        if promise.looks == "one" and (cap.cases if self.trials == "routed" else tally.longest) == 1:
            hits = getattr(tally, self.hits)
            trials: Ints = tally.routed if self.trials == "routed" else np.full(tally.cuts, tally.cases)
            exact: Floats = bdtrc(hits - 1, trials, self.share) if self.above else bdtr(hits, trials, self.share)
            return exact
        stakes, weights = bets(promise, tally.tasks, self.odds)
        return p_value(self.log_wealth(tally, cap, stakes), weights)


def within_budget(promise: Promise) -> Claim:
    return Claim("wrong", "routed" if promise.budget_of == "routed" else "size", promise.budget)


def over_budget(promise: Promise) -> Claim:
    return Claim("wrong", within_budget(promise).trials, promise.budget, above=True)


TOO_NARROW = Claim("routed", "size", WORTHWHILE)
