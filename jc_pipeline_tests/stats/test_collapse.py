"""How often a span of cases is taken to be worse than the rest. The cases are synthetic."""

import numpy as np
import pytest

from jc_pipeline.stats.collapse import worst_span

CASES = 1000
SPANS = [np.arange(CASES) >= CASES - size for size in (20, 50, 100, 250, 500)]


@pytest.mark.parametrize("cases_per_task", [1, 5])
@pytest.mark.parametrize("rate", [0.01, 0.05, 0.3])
def test_steady_traffic_is_seldom_taken_to_have_changed(rate, cases_per_task):
    task, dice = np.arange(CASES) // cases_per_task, np.random.default_rng(1)
    found = [worst_span(SPANS, 0 * task, (dice.random(CASES) < rate)[task], task) for _ in range(300)]
    assert np.mean([number is not None for number in found]) <= (0.02 if cases_per_task == 1 else 0.05)


def test_a_change_is_found_where_it_began():
    task, dice = np.arange(CASES), np.random.default_rng(1)
    found = [worst_span(SPANS, 0 * task, dice.random(CASES) < np.where(SPANS[2], 0.3, 0.04), task) for _ in range(100)]
    assert found.count(2) >= 90


def test_a_run_of_a_hard_kind_is_no_change():
    task, dice = np.arange(CASES), np.random.default_rng(1)
    hard = SPANS[2] | (task % 5 == 0)
    wrong = dice.random(CASES) < np.where(hard, 0.4, 0.01)
    assert worst_span(SPANS, 0 * task, wrong, task) is not None
    assert worst_span(SPANS, hard.astype(int), wrong, task) is None


def test_a_few_clean_earlier_cases_are_no_proof_of_a_change():
    task = np.arange(58)
    assert worst_span([task >= 30], 0 * task, task >= 49, task, tries=70) is None
