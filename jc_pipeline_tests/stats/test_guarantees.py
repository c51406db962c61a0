"""Seeded simulations with known risk. simulate.py runs the same ones at full size."""

import numpy as np
import pytest
from scipy.stats import binom

from jc_pipeline import certify
from jc_pipeline_tests.stats import worlds
from jc_pipeline_tests.stats.worlds import CORRELATED_CURVE, CURVE, FLAT, WORLDS, World, flat, ours, swaps


def within_level(rate, trials):
    """A method that is wrong in exactly 5% of trials would fail this once in a hundred seeds."""
    return round(rate * trials) <= binom.ppf(0.99, trials, 0.05)


@pytest.mark.parametrize("name", WORLDS)
def test_wrong_swaps_are_rare_at_every_size(name):
    trials = {30: 20, 300: 100, 1000: 60, 5000: 20}
    rates = {tasks: swaps(WORLDS[name], tasks, count, ours())[0] for tasks, count in trials.items()}
    assert all(within_level(rates[tasks], count) for tasks, count in trials.items()), rates


@pytest.mark.parametrize("tasks", [200, 1000])
def test_the_hardest_case_keeps_its_level_where_a_naive_rule_does_not(tasks):
    assert within_level(swaps(FLAT, tasks, 600, ours())[0], 600)
    assert swaps(FLAT, tasks, 100, worlds.lowest_passing((), 5))[0] > 0.8


@pytest.mark.parametrize(
    ("world", "tasks", "trials", "least"),
    [
        (CURVE, 300, 200, 0.58),
        (CURVE, 1000, 200, 0.77),
        (CURVE, 5000, 40, 0.81),
        (CORRELATED_CURVE, 400, 60, 0.40),
        (CORRELATED_CURVE, 2000, 30, 0.79),
    ],
)
def test_certified_coverage(world, tasks, trials, least):
    assert swaps(world, tasks, trials, ours())[1] >= least


def test_a_budget_of_all_cases_holds_and_routes_more():
    wrong, coverage = swaps(CURVE, 1000, 200, ours(budget_of="all"), "all")
    assert within_level(wrong, 200)
    assert coverage > swaps(CURVE, 1000, 50, ours())[1] + 0.02


def test_a_pilot_helps_if_it_is_right_and_is_harmless_to_the_level_if_not():
    world = World(lambda u: 0.3 * u**2)
    pilot = world.draw(np.random.default_rng(1), 1000)[:2]
    helped, alone = (swaps(world, 1000, 60, ours(looks="many", pilot=given))[1] for given in (pilot, None))
    assert helped > alone + 0.03
    assert within_level(swaps(FLAT, 1000, 300, ours(pilot=pilot))[0], 300)


def test_a_safe_start_proves_more_on_a_small_sample_and_keeps_the_level():
    world = World(lambda u: 0.002 + 0.6 * u**7)
    pilot = world.draw(np.random.default_rng(1), 1400)[:2]
    helped, alone = (swaps(world, 650, 60, ours(pilot=given))[1] for given in (pilot, None))
    assert helped > alone + 0.01
    assert within_level(swaps(FLAT, 650, 300, ours(pilot=pilot))[0], 300)


def test_a_hundred_looks_need_the_many_looks_form():
    assert worlds.wrong_at_any_look(FLAT, 20, "many", step=10) <= 0.05
    assert worlds.wrong_at_any_look(FLAT, 20, "one", step=10) >= 0.1


@pytest.mark.parametrize("sizes", [(1,), (1, 2, 3)])
def test_keep_is_rarely_wrong_and_often_shown(sizes):
    def kept(world):
        rng = np.random.default_rng(0)
        samples = (world.draw(rng, 400) for _ in range(100))
        return np.mean([certify(*sample[:2], groups=sample[2]).verdict == "keep" for sample in samples])

    assert within_level(kept(World(lambda u: np.where(u < 0.101, 0.049, 0.9), sizes=sizes)), 100)
    assert kept(World(flat(0.4), sizes=sizes)) > 0.95


@pytest.mark.parametrize("world", [World(flat(0.005)), CURVE, World(flat(0.4))])
def test_the_further_cases_asked_for_usually_settle_it(world):
    rng, settled = np.random.default_rng(0), []
    for _ in range(60):
        first = world.draw(rng, 50)[:2]
        if more := certify(*first).more_cases:
            grown = map(np.concatenate, zip(first, world.draw(rng, more)[:2], strict=True))
            settled.append(certify(*grown).verdict != "not proven")
    assert np.mean(settled) > 0.6


@pytest.mark.parametrize("name", worlds.LOSSES)
def test_a_loss_past_the_margin_is_rarely_called_safe(name):
    assert all(worlds.called_safe(worlds.LOSSES[name], tasks, 40) <= 0.05 for tasks in (10, 20, 100, 1000))


def test_the_audit_catches_a_drift_soon_however_long_the_history():
    for history in (0, 5000):
        delays = worlds.audits_until_alarm(0.03, 0.3, history, runs=20)
        assert delays.min() > 0
        assert delays.max() < 150


def test_a_policy_that_is_wrong_from_its_first_day_serves_few_wrong_answers():
    assert np.median(worlds.served_until_alarm(0.2, runs=100)) <= 100


def test_the_audit_rarely_stops_a_router_that_keeps_its_budget():
    assert within_level(np.isfinite(worlds.audits_until_alarm(0.05, 0.05, 0, runs=100)).mean(), 100)
