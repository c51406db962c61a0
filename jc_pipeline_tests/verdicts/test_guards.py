"""An average hides no collapse, a call is proven whole, and no answers make no verdict."""

import json

import numpy as np
import polars as pl
import pytest

from jc_pipeline.router.live.trial import LIVE_SHARE
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.verdicts.studies import add_answers, add_choice
from jc_pipeline_tests.verdicts.test_engine import has, ids, row, rows

N = 2000
INDEX = np.arange(N)
HALVES = np.where(INDEX % 2, "b", "a")
RARE = INDEX % 100 == 7
SPREAD = np.random.default_rng(0).random(N)


def add(study, choice_id, reference, answer, choice=None, cases=None, **answers):
    add_choice(study, choice_id, N, {"miss_budgets": None, **(choice or {})}, reference=reference, **cases or {})
    add_answers(study, choice_id, N, answer=answer, **answers)


def add_pair(study, name, wrong, fields=("json:a", "json:b")):
    for choice_id, field, differs in zip((f"{name}.1", f"{name}.2"), fields, wrong, strict=True):
        one_call = {"step_id": ids(name, INDEX), "call_choices": 2}
        add(study, choice_id, HALVES, np.where(differs, "c", HALVES), {"field": field}, one_call)


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    study = Study.open(tmp_path_factory.mktemp("guards"))
    blocks, with_c = np.where(RARE, "b", "a"), np.where(RARE, "c", HALVES)
    add(study, "constant", blocks, "a", confidence=SPREAD)
    add(study, "never_varies", "a", "a")
    add(study, "good_guard", blocks, blocks)
    add(study, "wary_guard", blocks, "a", confidence=np.where(RARE, 0.6, 0.99))
    add(study, "may_be_missed", blocks, "a", {"miss_budgets": json.dumps({"b": 1})})
    add(study, "lost", with_c, HALVES)
    add(study, "lost_when_unsure", with_c, HALVES, confidence=np.where(RARE | (SPREAD < 0.1), 0.6, 0.99))
    third_lost = np.where(INDEX % 300 == 7, HALVES, with_c)
    add(study, "partly_lost", with_c, third_lost)
    add(study, "confirmed", with_c, third_lost, {"never_route": ["c"]})
    add(study, "miss_budget", with_c, third_lost, {"miss_budgets": json.dumps({"c": 0.2})})
    add(study, "miss_budget_kept", with_c, with_c, {"miss_budgets": json.dumps({"c": 0.3})})
    late = np.where((INDEX > 1900) & (SPREAD < 0.3), "c", HALVES)
    add(study, "late", HALVES, late)
    add(study, "early", HALVES, late, cases={"started_at": (N - INDEX).astype("datetime64[ms]")})
    unsure, since = SPREAD < 0.25, INDEX >= 0.9 * N
    doubts = {"confidence": np.where(unsure, 0.6, 0.99)}
    add(study, "changed", HALVES, np.where(since & (SPREAD < 0.3), "c", HALVES), **doubts)
    add(study, "changed_if_unsure", HALVES, np.where(since & unsure, "c", HALVES), **doubts)
    many = (INDEX % 20).astype(str)
    add(study, "one_changed", many, np.where(since & (many == "7"), "8", many), {"options": sorted({*many})})
    light = INDEX % 10 == 3
    users = {"user_id": np.where(light, ids("u", INDEX), "bot")}
    add(study, "others", HALVES, np.where(light & (SPREAD < 0.25), "c", HALVES), cases=users)
    add(study, "padded", HALVES, np.where(light & (SPREAD < 0.09), "c", HALVES), cases=users)
    add(study, "all_alike", HALVES, np.where(SPREAD < 0.02, "c", HALVES), cases=users)
    add(study, "one_tenant", HALVES, np.where(INDEX % 60 == 0, "c", HALVES), cases={"user_id": ids("u", INDEX % 30)})
    add_pair(study, "joint", (SPREAD < 0.03, SPREAD > 0.97))
    add_pair(study, "sound", (SPREAD < 0.01, SPREAD > 0.99))
    add_pair(study, "one_fails", (SPREAD < 0.01, SPREAD > 0.5))
    spares = {"needs_rest": INDEX % 5 != 0}
    tools = np.where(INDEX % 5, HALVES, "c")
    add(study, "diluted", tools, np.where((INDEX % 5 > 0) & (SPREAD < 0.03), "c", tools), cases=spares)
    add(study, "spared", tools, np.where((INDEX % 5 > 0) & (SPREAD < 0.3), "a", tools), cases=spares)
    add(study, "down", HALVES, None, error="refused", confidence=None)
    add(study, "mostly_down", HALVES, HALVES, error=[None] * 100 + ["timeout"] * 1900)
    add(study, "bad_and_flaky", HALVES, "a", error=[None] * 1000 + ["timeout"] * 1000)
    add(study, "old_version", HALVES, HALVES, cases={"current": INDEX >= 1960})
    compute_verdicts(study)
    return study


@pytest.mark.parametrize(
    ("choice_id", "expected"),
    {
        "constant": {"verdict": "not proven", "reason": "no_better_than_a_constant"},
        "never_varies": {"verdict": "not proven", "reason": "no_better_than_a_constant"},
        "good_guard": {"coverage": 1, "collapse": None},
        "wary_guard": {"coverage": 0.99, "threshold": 0.99},
        "may_be_missed": {"coverage": 1},
        "lost": {"verdict": "not proven", "reason": "option_lost", "lost_option": "c"},
        "lost_when_unsure": {"verdict": "swap", "threshold": 0.99, "collapse": "option_lost"},
        "partly_lost": {"coverage": 1},
        "confirmed": {"verdict": "not proven", "lost_option": "c"},
        "miss_budget": {"verdict": "not proven", "reason": "misses"},
        "miss_budget_kept": {"coverage": 1},
        "late": {"verdict": "not proven", "reason": "latest_traffic"},
        "changed": {"verdict": "not proven", "reason": "latest_traffic"},
        "changed_if_unsure": {"verdict": "swap", "threshold": 0.99, "collapse": "latest_traffic"},
        "one_changed": {"verdict": "not proven", "reason": "latest_traffic"},
        "early": {"coverage": 1},
        "others": {"verdict": "not proven", "reason": "some_users"},
        "padded": {"verdict": "not proven", "reason": "some_users"},
        "all_alike": {"coverage": 1},
        "one_tenant": {"verdict": "not proven", "reason": "some_users"},
        "joint.1": {"threshold": None, "reason": "routed_together"},
        "joint.2": {"threshold": None, "reason": "routed_together"},
        "sound.1": {"calls_saved": 0.5, "together": ["sound.1", "sound.2"]},
        "one_fails.1": {"verdict": "swap", "calls_saved": 0, "together": None},
        "one_fails.2": {"verdict": "keep"},
        "diluted": {"verdict": "keep", "needs_reply": ["a", "b"]},
        "spared": {"coverage": 0.2, "calls_saved": 0.2, "disagreement": 0},
        "down": {"verdict": "not proven", "reason": "no_answers"},
        "mostly_down": {"verdict": "not proven", "reason": "no_answers"},
        "bad_and_flaky": {"verdict": "keep"},
        "old_version": {"verdict": "not proven", "cases": 40},
    }.items(),
)
def test_each_rule(judged, choice_id, expected):
    has(row(judged, "verdicts", choice_id), **expected)


def test_a_choice_that_spares_nothing_is_not_counted_as_handed_over(judged):
    swaps = rows(judged, "recommendations", verdict="swap")
    assert rows(judged, "savings")["swaps"].item() == len(swaps) - 1 == swaps["together"].count()


def test_trials_of_a_task_are_not_summed_and_no_model_takes_the_price_of_another(study):
    runs = {"task_id": ids("t", INDEX // 4), "run_id": ids("r", INDEX)}
    add(study, "sort", HALVES, HALVES, cases=runs)
    steps = pl.DataFrame(runs).with_columns(kind=pl.lit("llm"), model=pl.lit("big"), cost_usd=0.01)
    study.tables.write(STEPS, steps)
    compute_verdicts(study)
    has(
        rows(study, "savings").row(0, named=True),
        calls_per_1000_tasks=1000 * LIVE_SHARE,
        main_calls_per_1000_tasks=1000,
    )
    has(row(study, "recommendations", "sort"), cases_per_task=1, share_of_bill=LIVE_SHARE)
    study.tables.write(STEPS, steps.with_columns(model=pl.lit("mine"), cost_usd=None), "unpriced")
    compute_verdicts(study)
    has(rows(study, "savings").row(0, named=True), bill_per_1000_tasks=None, usd_per_1000_tasks=10 * LIVE_SHARE)
