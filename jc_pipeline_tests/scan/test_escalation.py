"""Synthetic rows: 4% have an error, so a model that never warns agrees on 98% of the fields."""

import re

import pytest

from jc_pipeline.stats.looks import share_of_look
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.scan import SCANS
from jc_pipeline.study.schemas.verdicts import LOOKS, VERDICTS
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.scan.judges import write

ROWS, SAMPLE = 2000, 1200
CHEAP = """
def evaluate(request):
    answers = {}
    for name, question in request["questions"].items():
        value = question["instructions"]["field_value"]
        score = %s
        answers[name] = {"type": "choice", "probabilities": {"NORMAL": 1 - score, "ANOMALY": score}}
    return {"model": "cheap-1", "answers": answers}
"""
UNSURE_OF_SUBTLE = '0.4 if "subtle" in value else 0.99 if "BAD" in value else 0.01'
BLIND_TO_SUBTLE = '0.99 if "BAD" in value and "subtle" not in value else 0.01'


def city(number):
    return "subtle BAD" if number % 75 == 0 else "BAD" if number % 25 == 0 else "Oslo"


@pytest.fixture
def escalate(scan, study, tmp_path):
    table = write(tmp_path / "a.csv", "n,city\n" + "".join(f"{number},{city(number)}\n" for number in range(ROWS)))

    def run(score, sample=SAMPLE):
        cheap = write(tmp_path / "cheap.py", CHEAP % score)
        results = scan(table, id_column="n", cheap=f"cheap={cheap}", sample=sample)
        assert [result.warning for result in results] == ["BAD" in city(number) for number in range(ROWS)]
        compute_verdicts(Study.open(study.root))
        return results, study.tables.read(VERDICTS).row(named=True), study.tables.read(SCANS)["escalation"].item()

    return run


def test_a_certified_model_answers_what_it_is_sure_of(escalate, client, study):
    results, verdict, account = escalate(UNSURE_OF_SUBTLE)
    assert (verdict["verdict"], verdict["threshold"], verdict["tasks"]) == ("swap", 0.99, SAMPLE)
    assert account.startswith("cheap: swap at a confidence of 0.99")
    sampled = {task.rpartition(":")[2] for task in study.tables.read(CASES)["task_id"]}
    assert 500 < sum(int(number) >= ROWS / 2 for number in sampled) < 700
    unsure = {str(number) for number in range(0, ROWS, 75)}
    assert {result.id for result in results if result.model.startswith("client-1")} == sampled | unsure
    assert len(client.requests) == len(sampled | unsure)


@pytest.mark.parametrize("score", ["0.01", BLIND_TO_SUBTLE])
def test_agreement_does_not_excuse_missed_warnings(escalate, client, score):
    _results, verdict, account = escalate(score)
    assert verdict["agreement"] > 0.97
    assert verdict["verdict"] != "swap"
    assert "lose a warning" in account
    assert "--sample" not in account
    assert len(client.requests) == ROWS


def test_a_sample_with_few_warnings_proves_nothing(escalate, client):
    _results, verdict, account = escalate(UNSURE_OF_SUBTLE, sample=300)
    assert (verdict["verdict"], len(client.requests)) == ("not proven", ROWS)
    assert "No sample smaller than the file" in account  # a second try has less of the allowed error


def test_the_bound_is_on_the_entries_that_the_cheap_model_would_answer(escalate, client):
    """Its sure fields are nearly all right, but most are in entries that an unsure field sends on."""
    false_alarm = '0.99 if int(request["state"]["entry"]["n"]) % 50 == 1 else 0.6'
    _results, _verdict, account = escalate(f'0.99 if "BAD" in value else ({false_alarm}) if value == "Oslo" else 0.01')
    assert "swap" not in account
    assert len(client.requests) == ROWS


@pytest.fixture
def tries(scan, study, tmp_path):
    """A fifth of the rows have an error. Gives the scan's account, and the share of each look so far."""

    def run(sample, *, rows=600, town="Oslo", score='0.99 if "BAD" in value else 0.01', name="cheap", **settings):
        text = "".join(f"{number},{town if number % 5 else 'BAD'}\n" for number in range(rows))
        cheap = write(tmp_path / "cheap.py", CHEAP % score)
        table = write(tmp_path / "a.csv", f"n,city\n{text}")
        scan(table, id_column="n", cheap=f"{name}={cheap}", sample=sample, **settings)
        looks = study.tables.read(LOOKS).filter(choice_id="scan-entries:a.csv")
        return study.tables.read(SCANS)["escalation"].item(), looks["share"].to_list()

    return run


def test_each_try_on_new_evidence_spends_a_share_and_the_same_evidence_none(tries, study):
    assert tries(30)[1] == []  # too few to prove anything
    first, shares = tries(100)
    assert ("not proven" in first, shares) == (True, [0.75])
    compute_verdicts(Study.open(study.root))
    assert tries(100) == (first, shares)
    waiting, unspent = tries(110)
    assert ("try 1 at this scan, on the first 100" in waiting, unspent) == (True, shares)
    enough = int(re.search(r"--sample (\d+)", waiting)[1])
    proven = tries(enough)[0]
    assert proven.startswith("cheap: swap")
    changes = {"town": "Rome"}, {"guidance": "Other."}, {"name": "other"}, {"miss_budget": 0.2}, {"score": "0.02"}
    for number, change in enumerate(changes, 3):
        account, shares = tries(160, rows=160, **change)
        assert f"try {number} at" in account
    assert shares == [share_of_look(number) for number in range(1, 8)]
    assert tries(enough) == (proven, shares)


def test_a_later_try_needs_more_than_a_first_one(tries, study):
    assert "swap" in tries(240)[0]
    assert "not proven" in tries(240, guidance="Other.")[0]
    study.tables.remove(LOOKS)
    assert "swap" in tries(240, guidance="Other.")[0]
