"""From tables of cases and answers to tables of results. One study holds a choice for each rule."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

from jc_pipeline import certify
from jc_pipeline.stats.looks import share_of_look
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas import TABLES
from jc_pipeline.study.schemas.answers import CHECKPOINTS, ORDER_CHECKS
from jc_pipeline.study.schemas.student import SPLITS
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.store import frame_of
from jc_pipeline.study.task_copies import merged_tasks
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.stats.worlds import CURVE
from jc_pipeline_tests.verdicts.studies import add_answers, add_choice, configure

N = 1000
FIRST_LOOK = 1 - 0.05 * share_of_look(1)
INDEX = np.arange(N)
CONFIDENCE, DISAGREED, _ = CURVE.draw(np.random.default_rng(0), N)
ON_CURVE = {"confidence": CONFIDENCE, "answer": np.where(DISAGREED, "b", "a")}


def ids(prefix, numbers):
    return np.char.add(prefix, np.asarray(numbers).astype(str))


def add(study, choice_id, choice=None, cases=None, **answers):
    add_choice(study, choice_id, N, choice, **(cases or {}))
    add_answers(study, choice_id, N, **answers)


def add_checkpoints(study, choice_id, model, versions, current):
    rows = [
        {"choice_id": choice_id, "model": model, "model_version": name, "number": number, "current": name == current}
        for number, name in enumerate(versions, 1)
    ]
    study.tables.upsert(CHECKPOINTS, frame_of(CHECKPOINTS, rows), ["choice_id", "model", "model_version"])


def rows(study, table, **where):
    return study.tables.read(TABLES[table]).filter(True, **where)


def row(study, table, choice_id, **where):
    (only,) = rows(study, table, choice_id=choice_id, **where).to_dicts()
    return only


def has(found, **expected):
    for name, value in expected.items():
        assert found[name] == pytest.approx(value), name


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    study = Study.open(tmp_path_factory.mktemp("engine"))
    half = np.where(INDEX % 2, "b", "a")
    timeline = {"slice": ids("s", INDEX % 2), "started_at": INDEX.astype("datetime64[ms]")}
    add(study, "curve", cases={**timeline, "truth": np.where(INDEX % 20, "a", "b")}, **ON_CURVE, cost_usd=0.001)
    add_answers(study, "curve", N, "baseline", answer=np.where(INDEX % 50, "a", "b"))
    add(study, "copies", cases={"state": ids("s", INDEX % 20)})
    add(study, "stateless", cases={"state": None})
    add(
        study,
        "common_mistake",
        cases={"state": ids("s", np.maximum(INDEX, 99))},
        answer=np.where(INDEX < 100, "b", "a"),
    )
    add(study, "common_success", cases={"state": ids("s", np.maximum(INDEX, 499))})
    failures = {"error": [None] * 900 + ["timeout"] * 100, "held_back": ["unfamiliar"] * 100 + [None] * 900}
    add(study, "failures", **failures)
    add(study, "retried", error="dropped", answer=None, confidence=None)
    study.tables.write(TABLES["answers"], rows(study, "answers", choice_id="retried"), "z-dropped")
    add_answers(study, "retried", 800)
    add(study, "no_probabilities", confidence=None, error=[None] * 900 + ["timeout"] * 100)
    add(study, "no_probabilities_bad", confidence=None, answer=np.where(INDEX % 10, "a", "b"))
    add(study, "some_probabilities", confidence=np.where(INDEX < 400, np.nan, 0.9))
    add(study, "actions_differ", differs=INDEX % 4 == 0)
    add(study, "actions_same", answer="b", differs=False)
    add(study, "never", {"never_route": ["b"]}, {"reference": half}, answer=half)
    costly = {"option_budgets": json.dumps({"b": 0.02})}
    add(study, "costly_proven", costly, {"reference": half}, answer=half)
    add(study, "costly_unproven", costly, {"reference": np.where(INDEX % 50 == 1, "a", half)}, answer=half)
    add(study, "costly_only", costly, {"reference": np.where(INDEX % 4 == 0, "c", half)}, answer=half)
    add(study, "misses", {"miss_budgets": json.dumps({"b": 0.1})}, {"reference": np.where(INDEX % 80, "a", "b")})
    add(study, "split", answer=np.where(INDEX < 600, "a", "b"))
    sides = {"choice_id": "split", "task_id": ids("t", INDEX), "side": np.where(INDEX < 600, "fit", "test")}
    study.tables.write(SPLITS, pl.DataFrame(sides))
    add(study, "versions", version="new")
    add_answers(study, "versions", N, version="old", answer="b")
    add_checkpoints(study, "versions", "student", ["old", "new"], "new")
    add_answers(study, "versions", N, "removed")
    add_checkpoints(study, "versions", "removed", ["v1"], "v1")
    add(study, "shadow", {"origin": "shadow"}, {"truth": "a"}, model="double")
    add(study, "rejected", {"approved": False})
    add_choice(study, "unanswered", N)
    add(study, "rivals", model="dear", cost_usd=0.009)
    add_answers(study, "rivals", N, "cheap", **ON_CURVE)
    add(study, "unpriced", cases={"call_cost_usd": None})
    add(study, "partly_priced", cases={"call_cost_usd": np.where(INDEX % 2, 0.02, np.nan)})
    add(study, "arguments", cases={"needs_rest": True}, cost_usd=0.001)
    add(study, "whole_call", cases={"needs_rest": True, "call_choices": 2}, whole_call=True)
    add(study, "unapproved_sibling", cases={"call_choices": 2})
    one_call = {"step_id": ids("call", INDEX), "call_choices": 2}
    add(study, "first_of_call", cases=one_call)
    add(study, "second_of_call", cases=one_call, confidence=np.where(INDEX < 400, np.nan, 0.9))
    reversed_ = (
        rows(study, "answers", choice_id="failures").head(50).with_columns(answer=np.repeat(["a", "b"], [45, 5]))
    )
    study.tables.write(ORDER_CHECKS, reversed_)
    compute_verdicts(study)
    return study


def test_the_verdict_is_that_of_certify(judged):
    expected = certify(CONFIDENCE, DISAGREED, level=FIRST_LOOK, groups=INDEX)
    verdict = row(judged, "verdicts", "curve")
    has(verdict, verdict="swap", threshold=expected.threshold, coverage=expected.coverage, more_cases=None)
    has(verdict, agreement=1 - DISAGREED.mean(), saving_per_1000=10 * expected.coverage - 1, estimated=False)
    has(verdict, task_change=np.mean(DISAGREED & (expected.threshold <= CONFIDENCE)), budget=0.05, level=0.95)
    by_budget = rows(judged, "budget_verdicts", choice_id="curve")
    assert by_budget["budget"].to_list() == [0.01, 0.02, 0.05, 0.1]
    assert by_budget["coverage"].to_list() == pytest.approx(
        [certify(CONFIDENCE, DISAGREED, b, FIRST_LOOK).coverage for b in by_budget["budget"]]
    )


@pytest.mark.parametrize(
    ("choice_id", "expected"),
    {
        "copies": {"verdict": "not proven", "reason": "repeated_tasks", "cases": N, "tasks": 20, "coverage": None},
        "stateless": {"verdict": "swap", "tasks": N},
        "common_mistake": {"verdict": "not proven", "tasks": 901, "agreement": 0.9},
        "common_success": {"verdict": "swap", "tasks": 501, "cases_per_task": 1},
        "failures": {"verdict": "swap", "cases": N, "agreement": 0.9, "coverage": 0.8},
        "retried": {"cases": N, "coverage": 0.8},
        "no_probabilities": {"all_or_nothing": True, "threshold": 0, "coverage": 0.9},
        "no_probabilities_bad": {"verdict": "keep", "reason": "over_budget", "saving_per_1000": None},
        "some_probabilities": {"all_or_nothing": False, "coverage": 0.6, "agreement": 1},
        "actions_differ": {"verdict": "keep", "agreement": 0.75},
        "actions_same": {"verdict": "swap", "agreement": 1},
        "never": {"coverage": 0.5, "never_route": ["b"], "calls_saved": 0.5},
        "costly_proven": {"coverage": 1, "never_route": []},
        "costly_unproven": {"coverage": 0.5, "never_route": ["b"], "disagreement": 0, "calls_saved": 0.5},
        "costly_only": {"coverage": 0.5, "never_route": ["a", "c"], "calls_saved": 0.5},
        "misses": {"verdict": "not proven", "reason": "misses"},
        "split": {"verdict": "keep", "cases": 400, "agreement": 0},
        "versions": {"model": "student", "model_version": "new", "verdict": "swap"},
        "shadow": {"model": "double", "looks": "many", "verdict": "swap"},
        "unanswered": {"model": "student", "verdict": "not proven", "reason": "no_cases", "agreement": None},
        "unpriced": {"saving_per_1000": None, "calls_saved": 1, "seconds_per_1000": 500},
        "partly_priced": {"saving_per_1000": 20, "estimated": True},
        "arguments": {"calls_saved": 0, "saving_per_1000": -1},
        "whole_call": {"calls_saved": 1, "saving_per_1000": 10},
        "unapproved_sibling": {"coverage": 1, "calls_saved": 0},
        "first_of_call": {"coverage": 0.6, "calls_saved": 0.3},
        "second_of_call": {"coverage": 0.6, "calls_saved": 0.3},
    }.items(),
)
def test_each_rule(judged, choice_id, expected):
    has(row(judged, "verdicts", choice_id), **expected)


def test_a_rejected_choice_has_no_results(judged):
    assert all(rows(judged, table, choice_id="rejected").is_empty() for table in ("verdicts", "performance", "routes"))


def test_the_recommendation_saves_most_and_counts_everything_tried(judged):
    stricter = certify(CONFIDENCE, DISAGREED, level=(1 + FIRST_LOOK) / 2)
    has(row(judged, "recommendations", "rivals"), model="cheap", compared=2, coverage=stricter.coverage, level=0.95)
    assert rows(judged, "routes", choice_id="rivals")["routed"].mean() == stricter.coverage
    has(row(judged, "recommendations", "versions"), model_version="new", compared=3)


def test_the_curve_holds_the_verdict_and_marks_what_is_uncertified(judged):
    for verdict in rows(judged, "verdicts", verdict="swap").iter_rows(named=True):
        point = row(judged, "thresholds", verdict["choice_id"], model=verdict["model"], threshold=verdict["threshold"])
        has(point, certified=True, **{name: verdict[name] for name in ("coverage", "disagreement", "saving_per_1000")})
    everything = row(judged, "thresholds", "curve", coverage=1)
    bound = binomtest(int(DISAGREED.sum()), N, alternative="less").proportion_ci().high
    has(everything, certified=False, disagreement=DISAGREED.mean(), bound=bound)


def test_performance_covers_the_baseline_earlier_versions_and_option_order(judged):
    has(row(judged, "performance", "curve", model="baseline"), agreement=0.98)
    has(row(judged, "performance", "curve", model="student"), brier=np.mean((CONFIDENCE - ~DISAGREED) ** 2), looks=1)
    has(row(judged, "performance", "versions", model_version="old"), agreement=0, current=False, number=1, ece=0.99)
    has(row(judged, "performance", "never"), commonest="a", commonest_agreement=0.5)
    has(row(judged, "performance", "failures"), failed=100, held_back=100, order_checked=50, order_flips=0.1)


def test_breakdowns_confusion_and_calibration_match_direct_counts(judged):
    routed = row(judged, "verdicts", "curve")["threshold"] <= CONFIDENCE
    for kind, value, members in (("slice", "s1", INDEX % 2 == 1), ("period", "late", INDEX >= 500)):
        part = row(judged, "breakdowns", "curve", kind=kind, value=value)
        low, high = binomtest(int(DISAGREED[members].sum()), 500).proportion_ci()
        has(part, cases=500, disagreement=DISAGREED[members].mean(), low=low, high=high)
        has(part, routed=routed[members].sum(), routed_disagreement=DISAGREED[members & routed].mean())
    has(
        row(judged, "breakdowns", "never", kind="answer", value="b"),
        routed=0,
        routed_disagreement=None,
        routed_high=None,
    )
    has(row(judged, "confusion", "curve", answer="b"), cases=DISAGREED.sum(), routed=(DISAGREED & routed).sum())
    lowest = CONFIDENCE < 0.1
    has(row(judged, "calibration", "curve", bin=0), cases=lowest.sum(), agreement=1 - DISAGREED[lowest].mean())


def test_accuracy_needs_a_truth_and_is_paired(judged):
    assert set(rows(judged, "accuracy")["choice_id"]) == {"curve", "shadow"}
    assert set(rows(judged, "accuracy", choice_id="shadow")["decider"]) == {"candidate", "commonest"}
    truth_is_b = INDEX % 20 == 0
    has(row(judged, "accuracy", "curve", decider="baseline"), accuracy=0.95, cases=N, source="truth")
    routed = row(judged, "verdicts", "curve")["threshold"] <= CONFIDENCE
    for decider, says_b in (("candidate", DISAGREED), ("hybrid", DISAGREED & routed)):
        found, wins = row(judged, "accuracy", "curve", decider=decider), int(np.sum(says_b & truth_is_b))
        right = np.mean(says_b == truth_is_b)
        has(found, accuracy=right, difference=right - 0.95)
        assert found["p_value"] == pytest.approx(binomtest(wins, int(says_b.sum())).pvalue, rel=1e-6, abs=0)
        assert found["difference_low"] < found["difference"] < found["difference_high"] < 0


def test_savings_are_spread_over_every_task_and_the_whole_bill(study):
    configure(study, monthly_tasks=50_000)
    add(study, "sort", cases={"call_estimated": True}, cost_usd=0.001, latency_ms=100.0)
    steps = {"task_id": ids("t", np.arange(4000) // 2), "kind": "llm"}
    study.tables.write(STEPS, pl.DataFrame({**steps, "cost_usd": 0.01, "duration_ms": 500.0}))
    compute_verdicts(study)
    (total,) = rows(study, "savings").to_dicts()
    has(total, tasks=2000, swaps=1, bill_per_1000_tasks=20, main_calls_per_1000_tasks=2000, estimated=True)
    live = 0.95 * 0.98  # after the holdout and the audit
    has(total, usd_per_1000_tasks=4.5 * live, calls_per_1000_tasks=500 * live, seconds_per_1000_tasks=200 * live)
    has(total, share_of_bill=0.225 * live, usd_per_month=225 * live, task_change=0)


def test_one_unknown_price_makes_the_total_unknown(judged):
    (total,) = rows(judged, "savings", origin="traces").to_dicts()
    assert total["usd_per_1000_tasks"] is None
    assert total["calls_per_1000_tasks"] > 0


@pytest.mark.parametrize("budget_of", ["routed", "all"])
def test_a_cap_lifts_the_hold_of_one_long_task(study, budget_of):
    configure(study, budget_of=budget_of)
    add(study, "loop", cases={"task_id": ids("t", np.minimum(INDEX, 800))})
    add(study, "bad", cases={"task_id": ids("t", np.minimum(INDEX, 800))}, answer="b")
    add(study, "failing", cases={"task_id": ids("t", np.minimum(INDEX, 800))}, answer=np.where(INDEX > 900, "b", "a"))
    compute_verdicts(study)
    loop = row(study, "verdicts", "loop")
    assert loop["cases_per_task"] <= 20
    routed = (800 + loop["cases_per_task"]) / N
    has(loop, verdict="swap", coverage=routed, calls_saved=routed)
    has(row(study, "verdicts", "failing"), verdict="not proven", cases_per_task=200)
    configure(study, cases_per_task=1)
    compute_verdicts(study)
    has(row(study, "verdicts", "loop"), verdict="swap", coverage=0.801, cases_per_task=1, calls_saved=0.801)
    assert row(study, "verdicts", "bad")["verdict"] != "swap"


def test_a_second_run_gives_the_same_rows_and_counts_no_look(judged):
    before = {name: rows(judged, name) for name in TABLES}
    compute_verdicts(judged)
    assert [name for name in TABLES if not rows(judged, name).equals(before[name])] == []


def test_an_empty_study_has_no_verdicts(study):
    assert sum(compute_verdicts(study).values()) == 0


def test_copies_hold_the_same_set_of_known_states():
    states = {"b": "xy", "a": "yxx", "c": "x", "d": ["x", None], "e": ["x", None], "f": "z"}
    cases = pl.DataFrame(
        [("one", task, state) for task, held in states.items() for state in held] + [("other", "g", "x")],
        ["choice_id", "task_id", "state"],
        orient="row",
    )
    assert dict(merged_tasks(cases).select("task_id", "merged_id").rows()) == dict(
        zip("abcdefg", "aacdefg", strict=True)
    )
