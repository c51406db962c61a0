"""format_1.zip is a synthetic study and its policy, as release 0.1.0 (e640e4d) wrote them."""

import json
import shutil
from pathlib import Path

import pytest

from jc_pipeline import Router
from jc_pipeline_tests.student.tickets import request_for, ticket


@pytest.fixture
def released(jcp):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), jcp.study)
    return jcp


def routed(policy):
    with Router(policy, audit_rate=0) as router:
        tickets = map(ticket, range(5000, 5100))
        answers = [
            (router.decide("triage", request=request_for(text), main=str, task_id=None), team) for text, team in tickets
        ]
    return [decision.answer == team for decision, team in answers if decision.spares_call]


def test_its_policy_still_routes(released):
    right = routed(released.study / "policy")
    assert sum(right) > max(80, 0.9 * len(right))


def test_it_is_judged_again_with_no_model_asked_and_a_lost_swap_says_why(released):
    tables = ("steps", "cases", "answers", "splits", "students")
    counts = " UNION ALL ".join(f"SELECT count(*) AS rows FROM {table}" for table in tables)
    before = released.sql(counts)
    assert released.sql("SELECT DISTINCT verdict FROM recommendations") == [{"verdict": "swap"}]
    advice = {each["choice_id"]: each for each in json.loads(released("report", "--json").stdout)["advice"]}
    assert advice["triage"]["verdict"] == "swap"
    assert advice["guard"]["finding"].startswith("It was a swap, and no longer is. On average it keeps the budget, but")
    assert released.sql(counts) == before
    assert released.sql("SELECT choice_id FROM recommendations WHERE was_swap") == [{"choice_id": "guard"}]
    assert [rule["choice_id"] for rule in json.loads(released("export", "--json").stdout)["rules"]] == ["triage"]
    assert len(routed(released.study / "policy")) > 70

    released("run")
    assert released.sql(counts) == before
    assert released.sql("SELECT max(look) AS look FROM looks") == [{"look": 1}]
