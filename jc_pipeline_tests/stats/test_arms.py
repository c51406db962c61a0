"""Simulated live trials, each read at many sizes."""

import numpy as np

from jc_pipeline.stats.arms import compare_arm_amounts, compare_arm_scores

SIZES = (30, 45, 70, 100, 200, 400, 1000)  # held-out tasks, beside nineteen times as many


def test_intervals_on_skewed_costs_hold_over_all_looks():
    dice, missed = np.random.default_rng(0), 0
    for _ in range(300):
        held_out, routed = dice.lognormal(0, 1.2, SIZES[-1]), 0.6 * dice.lognormal(0, 1.2, 19 * SIZES[-1])
        looks = [compare_arm_amounts(held_out[:size], routed[: 19 * size], 0.95) for size in SIZES]
        missed += any(not look.low <= -0.4 * np.exp(0.72) <= look.high for look in looks)
    assert missed <= 15
    assert looks[-1].high < 0
    assert compare_arm_amounts(held_out[:29], routed, 0.95).low is None


def test_verdicts_on_outcomes():
    def verdicts(loss, sizes):
        held_out, routed = (dice.random(sizes[-1] * times) < 0.85 - less for times, less in ((1, 0), (19, loss)))
        return {compare_arm_scores(1.0 * held_out[:n], 1.0 * routed[: 19 * n], 0.05, 0.95).verdict for n in sizes}

    dice = np.random.default_rng(1)
    assert sum(verdicts(0.05, SIZES[::3]) != {"not proven"} for _ in range(40)) <= 2
    assert (verdicts(0, [2000]), verdicts(0.25, [300])) == ({"safe"}, {"worse"})
