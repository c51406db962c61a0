"""The same tasks done two ways: the mean difference, its interval and, for scores, a verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, stdtrit

from jc_pipeline.stats.arrays import as_numbers, task_numbers
from jc_pipeline.stats.betting import STAKES, bets, more_needed, p_value
from jc_pipeline.stats.promise import Looks, Promise, require_share
from jc_pipeline.stats.tally import Floats


@dataclass(frozen=True)
class Comparison:
    """Over the tasks that have a number on both sides. With none, all but the counts are None."""

    tasks: int  # copies count once
    wins: int  # pairs in which the arm's number is the higher
    losses: int
    baseline: float | None = None
    value: float | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Literal["safe", "worse", "not proven"] | None = None
    more_tasks: int | None = None


def compare_scores(
    baseline: ArrayLike,
    arm: ArrayLike,
    margin: float = 0.05,
    level: float = 0.95,
    *,
    looks: Looks = "one",
    groups: ArrayLike | None = None,
) -> Comparison:
    """Scores from 0 to 1, one pair per task. Each end of the interval holds at `level`, at any size.

    `safe` means that the loss is shown to be less than the margin, and `worse` that it is shown to be more.
    Pairs with the same entry in `groups` are copies of one task.
    """
    require_share("margin", margin, 0.05)
    promise = Promise(margin, level, looks=looks)
    before, after = _numbers(baseline, arm)
    if np.any((before < 0) | (before > 1) | (after < 0) | (after > 1)):
        raise ValueError("Scores must lie from 0 to 1.")
    comparison, readings = _described(before, after, groups)
    if not comparison.tasks:
        return replace(comparison, verdict="not proven", more_tasks=promise.fewest_tasks)
    gains = [Differences(reading, np.ones(len(reading)), promise) for reading in readings]
    low, high = _widest([gain.interval() for gain in gains])
    comparison = replace(comparison, low=low, high=high)
    if low > -margin or high < -margin:
        return replace(comparison, verdict="safe" if low > -margin else "worse")
    return replace(comparison, verdict="not proven", more_tasks=max(gain.tasks_to_tell_from(-margin) for gain in gains))


def compare_amounts(
    baseline: ArrayLike, arm: ArrayLike, level: float = 0.95, *, groups: ArrayLike | None = None
) -> Comparison:
    """Time, calls, tokens or cost. These have no bounds, so the interval is Student's: two-sided, and approximate."""
    require_share("level", level, 0.95)
    comparison, readings = _described(*_numbers(baseline, arm), groups)
    if comparison.tasks < 2:
        return comparison

    def interval(gains: Floats) -> tuple[float, float]:
        reach = stdtrit(len(gains) - 1, (1 + level) / 2) * gains.std(ddof=1) / math.sqrt(len(gains))
        return float(gains.mean() - reach), float(gains.mean() + reach)

    low, high = _widest([interval(reading) for reading in readings])
    return replace(comparison, low=low, high=high)


def _numbers(baseline: ArrayLike, arm: ArrayLike) -> tuple[Floats, Floats]:
    before, after = as_numbers("baseline", baseline), as_numbers("arm", arm)
    if len(before) != len(after):
        raise ValueError(f"baseline has {len(before)} entries and arm has {len(after)}.")
    return before, after


def _described(before: Floats, after: Floats, groups: ArrayLike | None) -> tuple[Comparison, list[Floats]]:
    """The means, and the differences read as traffic and, if there are copies, with each task once."""
    known = ~(np.isnan(before) | np.isnan(after))
    _, task, copies = np.unique(task_numbers(groups, len(known))[known], return_inverse=True, return_counts=True)
    before, after = before[known], after[known]
    gains = after - before
    counts = len(copies), int(np.sum(gains > 0)), int(np.sum(gains < 0))
    if not len(gains):
        return Comparison(*counts), []
    readings = [gains] if len(copies) == len(gains) else [gains, np.bincount(task, gains) / copies]
    return Comparison(*counts, float(before.mean()), float(after.mean()), float(gains.mean())), readings


def _widest(intervals: list[tuple[float, float]]) -> tuple[float, float]:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


class Differences:
    """Each task's total difference and its weight. A total lies within plus or minus its weight."""

    def __init__(self, totals: Floats, weights: Floats, promise: Promise) -> None:
        distinct, self._counts = np.unique(totals + 1j * weights, return_counts=True)
        scale = weights.max(initial=0) or 1
        self._totals, self._weights = distinct.real[:, None] / scale, distinct.imag[:, None] / scale
        self._promise = promise
        self._tasks = len(totals)
        self._bets = bets(promise, self._tasks, odds=1)

    def _log_wealth(self, sign: int, mean: float, stakes: Floats) -> Floats:
        """Of bets that the true mean is above (sign 1) or below (sign -1) this one."""
        gain = sign * (self._totals - mean * self._weights) / (1 + sign * mean)
        wealth: Floats = self._counts @ np.log1p(stakes * gain)
        return wealth

    def _p(self, sign: int, mean: float) -> float:
        return float(p_value(self._log_wealth(sign, mean, self._bets[0]), self._bets[1]))

    def interval(self) -> tuple[float, float]:
        doubt = self._promise.doubt
        return (
            _last_passing(lambda mean: self._p(1, mean) <= doubt),
            -_last_passing(lambda mean: self._p(-1, -mean) <= doubt),
        )

    def p_of_no_difference(self) -> float:
        """Two-sided. Where every task is a win, a loss or a tie of equal weight, it is McNemar's exact test."""
        totals = self._totals[:, 0]
        if np.all(np.isin(totals, (-1, 0, 1))):
            wins, losses = self._counts[totals > 0].sum(), self._counts[totals < 0].sum()
            return min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))
        return min(1.0, 2 * self._p(1, 0), 2 * self._p(-1, 0))

    def tasks_to_tell_from(self, mean: float) -> int:
        """An estimate, if further tasks are like these."""
        growth = max(self._log_wealth(sign, mean, STAKES).max() for sign in (1, -1))
        return more_needed(self._tasks, growth, math.log(2 / self._promise.doubt))


def _last_passing(passes: Callable[[float], bool]) -> float:
    """The highest number in [-1, 1) that passes, for a test that passes low numbers and fails high ones."""
    low, high = -1.0, 1.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if passes(middle) else (low, middle)
    return low
