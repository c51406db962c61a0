"""certify, the paired comparison and the audit, on plain arrays."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, ttest_rel

from jc_pipeline import certify
from jc_pipeline.stats.audit import Audit
from jc_pipeline.stats.paired import compare_amounts, compare_scores
from jc_pipeline.stats.tally import Tally, cuts_of
from jc_pipeline.verdicts.rates import Groups
from jc_pipeline_tests.stats.worlds import CORRELATED_CURVE, CURVE, ONE_TO_NINE, World, flat

CASES = st.lists(
    st.tuples(st.floats(0, 1) | st.sampled_from([float("nan"), 0.9, 1.0]), st.booleans(), st.integers(0, 12)),
    max_size=60,
)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def columns(cases):
    return [np.array([case[index] for case in cases], kind) for index, kind in enumerate((float, bool, int))]


@quick
@given(CASES)
def test_the_tally_agrees_with_counting_each_threshold_afresh(cases):
    confidence, disagreed, task = columns(cases)
    thresholds, cut = cuts_of(confidence)
    tally = Tally(len(thresholds), cut, disagreed, task)

    def measure(wrong, routed, size):
        return np.sqrt(wrong + 0.3 * routed**2 + 0.01 * size)

    for threshold, total in zip(thresholds, tally.total(measure(**vars(tally.standings))), strict=True):
        routed = confidence >= threshold
        counts = (np.bincount(task, weights) for weights in (routed & disagreed, routed, None))
        assert total[0] == pytest.approx(measure(*counts).sum())


@quick
@given(CASES, st.sampled_from([0.05, 0.5, 0.9]), st.sampled_from(["one", "many"]), st.sampled_from(["routed", "all"]))
def test_a_verdict_is_consistent_and_ignores_the_order_of_cases(cases, budget, looks, budget_of):
    def verdict_on(ordered):
        confidence, disagreed, task = columns(ordered)
        return certify(confidence, disagreed, budget, 0.8, task, looks=looks, budget_of=budget_of)

    verdict = verdict_on(cases)
    assert verdict == verdict_on(cases[::-1])
    assert (verdict.threshold is None) == (verdict.coverage is None) == (verdict.verdict != "swap")
    assert bool(verdict.more_cases) == (verdict.verdict == "not proven")
    if verdict.verdict == "swap":
        confidence, disagreed, _ = columns(cases)
        routed = confidence >= verdict.threshold
        assert verdict.coverage == routed.mean()
        assert disagreed[routed].sum() < budget * (routed.sum() if budget_of == "routed" else len(cases))


def test_fifty_nine_flawless_cases_are_the_fewest_that_prove_five_percent():
    assert [certify([0.9] * count, [False] * count).verdict for count in (0, 58, 59)] == [*["not proven"] * 2, "swap"]


def test_tasks_are_the_evidence():
    tasks = [f"task {case % 10}" for case in range(500)]
    verdict = certify([0.99] * 500, [0] * 500, groups=tasks)
    assert (verdict.verdict, verdict.tasks, verdict.cases_per_task) == ("not proven", 10, 50)
    assert verdict.more_cases >= 49 * 50


def test_one_long_wrong_task_weighs_what_it_does_in_traffic():
    groups = np.append(np.arange(2000), np.full(300, 2000))
    assert certify(np.full(2300, 0.99), groups == 2000, groups=groups).verdict == "not proven"


def test_cases_that_cannot_be_routed_stay_in_the_denominator():
    verdict = certify([0.9] * 300 + [None] * 100, [False] * 300 + [None] * 100)
    assert (verdict.verdict, verdict.coverage, verdict.cases) == ("swap", 0.75, 400)
    assert certify([np.nan] * 400, [False] * 400).reason == "few_routable"


def test_tied_confidences_are_routed_together():
    confidence = np.repeat([0.99, 0.8], [1000, 1000])
    verdict = certify(confidence, np.arange(2000) >= 1700)
    assert (verdict.threshold, verdict.coverage) == (0.99, 0.5)


def test_confidences_packed_close_to_one_are_told_apart():
    confidence, disagreed, _ = CURVE.draw(np.random.default_rng(0), 2000)
    packed = certify(1 - (1 - confidence) * 1e-7, disagreed)
    assert packed.coverage == pytest.approx(certify(confidence, disagreed).coverage, abs=0.01)


@pytest.mark.parametrize(("longest", "cap"), [(9, 10), (81, 160)])
def test_many_looks_round_the_cap_up(longest, cap):
    assert certify([0.9] * longest, [0] * longest, groups=[0] * longest, looks="many").cases_per_task == cap


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"confidence": [0.9]}, "1 entries and disagreed has 2"),
        ({"confidence": [90, 80]}, "probability from 0 to 1"),
        ({"confidence": [np.inf, 0.5]}, "probability from 0 to 1"),
        ({"confidence": ["high", "low"]}, "array of numbers"),
        ({"confidence": [[0.9], [0.8]]}, "one dimension"),
        ({"disagreed": [0.5, 0]}, "true or false"),
        ({"disagreed": [None, 0]}, "true or false"),
        ({"groups": ["a"]}, "one task id for each"),
        ({"groups": ["a", None]}, "missing task id"),
        ({"groups": [1, np.nan]}, "missing task id"),
        ({"budget": 5}, "budget must be"),
        ({"budget": np.nan}, "budget must be"),
        ({"level": 1}, "level must be"),
        ({"looks": 3}, "looks must be"),
        ({"budget_of": "some"}, "budget_of must be"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        certify(**{"confidence": [0.9, 0.8], "disagreed": [0, 1], **arguments})


def test_importing_loads_only_what_is_needed():
    script = (
        "import sys, jc_pipeline.stats.audit; assert 'numpy' not in sys.modules; from jc_pipeline import certify; "
        "assert not {'polars', 'pydantic', 'dagster', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_twenty_tied_tasks_are_not_proven_and_four_hundred_are_safe():
    few = compare_scores([1] * 20, [1] * 20)
    assert few.verdict == "not proven"
    assert compare_scores(*[[1] * (20 + few.more_tasks)] * 2).verdict == "safe"
    assert compare_scores([1] * 400, [1] * 400).verdict == "safe"
    assert compare_scores([1] * 400, [1] * 400, groups=np.arange(400) % 20).verdict == "not proven"


def test_a_common_loss_keeps_its_weight_among_copies():
    groups = np.append(np.arange(900), np.full(100, 900))
    comparison = compare_scores(np.ones(1000), groups < 900, groups=groups)
    assert (comparison.tasks, comparison.difference, comparison.verdict) == (901, pytest.approx(-0.1), "not proven")


def test_mixtral_is_worse_than_gpt4_on_mmlu(samples):
    items = pl.read_csv(samples / "suites" / "mmlu-mixtral-vs-gpt4.csv")
    comparison = compare_scores(items["gpt4_1106_correct"], items["mixtral_8x7b_correct"])
    assert (comparison.tasks, comparison.wins, comparison.losses, comparison.verdict) == (8473, 435, 1470, "worse")
    assert (round(comparison.baseline * 8473), round(comparison.value * 8473)) == (6935, 5900)
    assert -0.14 < comparison.low < comparison.difference < comparison.high < -0.1


def test_amounts_get_students_interval_on_the_pairs_that_are_known():
    before, after = np.random.default_rng(0).gamma(2, 100, (2, 30))
    comparison = compare_amounts([*before, None], [*after, 5])
    assert (comparison.low, comparison.high) == pytest.approx(ttest_rel(after, before).confidence_interval())
    assert compare_amounts([1], [2]).low is None


def test_scores_outside_the_unit_range_are_refused():
    with pytest.raises(ValueError, match="from 0 to 1"):
        compare_scores([7], [8])


def test_an_audit_resumes_from_its_state_and_stays_raised():
    whole, resumed = Audit(0.05), Audit(0.05)
    for disagreed in [False] * 50 + [True] * 12 + [False] * 500:
        resumed = Audit(0.05, state=resumed.state)
        assert resumed.observe(disagreed) == whole.observe(disagreed)
    assert (resumed.broken, resumed.audited, resumed.disagreed) == (True, 562, 12)


def rates_of(group, task, disagreed):
    return Groups(pl.DataFrame({"key": group, "unit": task, "hit": disagreed}), ["key"]).rates(pl.col("hit"), 0.95)


@pytest.mark.parametrize("hits", [0, 3, 40])
def test_a_rate_of_single_case_tasks_has_the_exact_interval(hits):
    row = rates_of([0] * 40, range(40), np.arange(40) < hits).row(0, named=True)
    assert (row["low"], row["high"]) == pytest.approx(binomtest(hits, 40).proportion_ci())


@pytest.mark.parametrize("world", [CORRELATED_CURVE, World(flat(0.03), sizes=ONE_TO_NINE, together=1)])
def test_a_rates_interval_covers_on_correlated_tasks(world):
    _, disagreed, task = world.draw(np.random.default_rng(0), 100 * 1000)
    rates = rates_of(task // 100, task, disagreed)
    assert ((rates["low"] <= world.risk(0)) & (rates["high"] >= world.risk(0))).mean() >= 0.94
