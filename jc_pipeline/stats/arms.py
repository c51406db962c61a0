"""Two arms of different tasks, drawn at random. Their intervals hold however often they are read."""

import math
from typing import Literal

import numpy as np

from jc_pipeline.stats.paired import Comparison, Differences
from jc_pipeline.stats.promise import Promise
from jc_pipeline.stats.tally import Floats

_FEWEST_TASKS = 30  # in each arm, before a spread is believed
_TIGHTEST_AT = 200  # tasks in the smaller arm


def compare_arm_scores(baseline: Floats, arm: Floats, margin: float, level: float) -> Comparison:
    """Scores from 0 to 1. Each end of the interval holds at `level`, at any size and over all looks."""
    if not (len(baseline) and len(arm)):
        return Comparison(len(baseline) + len(arm), 0, 0, verdict="not proven")
    promise = Promise(margin, level, looks="many").sharing(0.5)
    (low_before, high_before), (low_after, high_after) = (
        Differences(2 * scores - 1, np.ones(len(scores)), promise).interval() for scores in (baseline, arm)
    )
    low, high = (low_after - high_before) / 2, (high_after - low_before) / 2
    verdict: Literal["safe", "worse", "not proven"]
    verdict = "safe" if low > -margin else "worse" if high < -margin else "not proven"
    return Comparison(*_described(baseline, arm), low, high, verdict)


def compare_arm_amounts(baseline: Floats, arm: Floats, level: float) -> Comparison:
    """Calls, money or time. These have no bounds, so the interval is two-sided and approximate.

    It is the asymptotic confidence sequence of Waudby-Smith et al. (2024), clocked by the smaller arm.
    """
    tasks = min(len(baseline), len(arm))
    if not tasks:
        return Comparison(len(baseline) + len(arm), 0, 0)
    described = _described(baseline, arm)
    if tasks < _FEWEST_TASKS:
        return Comparison(*described)
    # A small arm that has not yet met a rare, costly task looks steadier than it is, so one is allowed for.
    unmet = max(baseline.max(), arm.max()) ** 2 / tasks
    spread = (max(baseline.var(ddof=1), arm.var(ddof=1)) + unmet) * (1 / len(baseline) + 1 / len(arm))
    surprise = -2 * math.log(1 - level)
    age = tasks * (surprise + math.log(surprise + 1)) / _TIGHTEST_AT
    reach = math.sqrt(spread * (1 + 1 / age) * (math.log(age + 1) + surprise))
    return Comparison(*described, described[-1] - reach, described[-1] + reach)


def _described(baseline: Floats, arm: Floats) -> tuple[int, int, int, float, float, float]:
    before, after = float(baseline.mean()), float(arm.mean())
    return len(baseline) + len(arm), 0, 0, before, after, after - before
