"""The level holds over a study's life, and the same evidence always gives the same verdict."""

import numpy as np
import polars as pl
import pytest

from jc_pipeline.stats.looks import share_of_look
from jc_pipeline.study.schemas.student import FITTED_GATES
from jc_pipeline.study.schemas.verdicts import LOOKS, VERDICTS
from jc_pipeline.trials.students.gate_store import keep_gates
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.stats import whole_studies
from jc_pipeline_tests.stats.test_guarantees import within_level
from jc_pipeline_tests.stats.worlds import CURVE, World, flat
from jc_pipeline_tests.verdicts.studies import add_answers, add_choice, configure

CONFIDENCE, DISAGREED, _ = CURVE.draw(np.random.default_rng(0), 2000)


def judge(study, count, model="student", first=0):
    part = slice(first, first + count)
    add_choice(study, "sort", count)
    add_answers(study, "sort", count, model, confidence=CONFIDENCE[part], answer=np.where(DISAGREED[part], "b", "a"))
    compute_verdicts(study)
    return study.tables.read(VERDICTS).filter(model=model).row(0, named=True)


def spent(study):
    return study.tables.read(LOOKS).select("look", "share").rows()


def test_the_shares_of_all_looks_sum_to_one():
    assert sum(map(share_of_look, range(1, 100_000))) == pytest.approx(1, abs=1e-4)


def test_a_look_is_spent_only_on_enough_new_evidence(study):
    assert judge(study, 40)["look"] is None
    first = judge(study, 600)
    configure(study, title="A comment changes nothing", looks="many")
    assert judge(study, 600) == first
    assert judge(study, 700)["threshold"] == first["threshold"]
    assert spent(study) == [(1, share_of_look(1))]
    assert judge(study, 2000)["threshold"] < first["threshold"]
    assert spent(study) == [(1, share_of_look(1)), (2, pytest.approx(share_of_look(2)))]


def test_a_rewording_or_a_later_candidate_must_show_more_and_going_back_is_free(study):
    first = judge(study, 300)
    assert [judge(study, 300, first=start)["look"] for start in (300, 600)] == [2, 3]
    assert judge(study, 300) == first
    assert (judge(study, 300, "other")["coverage"] or 0) < first["coverage"]
    assert study.tables.read(LOOKS).select(pl.sum("share")).item() < 1


def test_a_proof_goes_with_the_cases_that_it_rested_on(study):
    assert judge(study, 300)["verdict"] == "swap"
    assert judge(study, 50)["verdict"] == "not proven"


@pytest.mark.parametrize(
    "simulate",
    [
        lambda count: whole_studies.daily_runs(count, days=6, per_day=70),
        lambda count: whole_studies.rewordings(count, wordings=4, tasks=200),
        lambda count: whole_studies.candidates(count, tasks=200),
        whole_studies.two_choices,
        whole_studies.gates,
    ],
    ids=["daily runs", "rewordings", "candidates", "two choices", "gates"],
)
def test_whole_studies_are_rarely_wrong(simulate):
    assert within_level(simulate(20)[0], 20)


@pytest.mark.parametrize(("tasks", "least"), [(300, 0.55), (1000, 0.75)])
def test_the_first_look_keeps_its_power(tasks, least):
    assert whole_studies.first_look(40, tasks, may_gate=True)[1] >= least


def test_a_gate_spends_only_what_was_set_aside_and_never_changes_another_share():
    ledgers = []
    for refits in (0, 3):
        with whole_studies.studies(1, 2000) as one:
            one.allow_gates("m0", "m1")
            one.ask(CURVE, "m0")
            one.ask(CURVE, "m1", probabilities=False)
            for tasks in (600, 2000):
                one.run(tasks)
                for _ in range(refits):
                    one.gate(CURVE, "m1")
                    one.run(tasks)
            ledgers.append(one.study.tables.read(LOOKS))
    without, with_gates = ledgers
    assert with_gates.remove("gated").equals(without)
    assert with_gates["gated"].sum() >= 4
    assert with_gates.filter("gated")["share"].sum() < without.filter(model="m1")["set_aside"].sum()
    assert without["share"].sum() + without["set_aside"].sum() == pytest.approx(share_of_look(1) + share_of_look(2))


def test_the_choices_of_a_call_change_to_their_gates_together():
    with whole_studies.studies(1, 1000, choices=2) as one:
        one.allow_gates("m")
        one.ask(World(flat(0.2)), probabilities=False)
        one.gate(World(flat(0.002)))
        one.run()
        assert one.latest["gate"].count() == 2
        assert one.latest["together"].list.len().to_list() == [2, 2]

        keep_gates(one.study, one.study.tables.read(FITTED_GATES).head(1))
        one.run()
        assert one.latest.is_empty()
