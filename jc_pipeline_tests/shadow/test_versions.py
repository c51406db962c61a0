"""Recorded traffic: only today's upstream and wording are evidence, and a swap is audited as it was proven."""

import shutil

from jc_pipeline import Router
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.report.summary import summarize
from jc_pipeline.study.schemas.verdicts import VERDICTS
from jc_pipeline_tests.rows import write_lines
from jc_pipeline_tests.shadow.recorded import judge, record, result, team
from jc_pipeline_tests.stub_server import Stub

QUESTION = {"type": "choice", "instructions": "Which team?", "criteria": {"billing": None, "shipping": None}}


def line(number, upstream="jev-1", question=QUESTION, agrees=True):
    said = {"team": team(0.9 if number % 2 else 0.1)}
    given = said if agrees else {"team": team(0.1 if number % 2 else 0.9)}
    return record(number, said, given, questions={"team": question}) | {"star": result(said, upstream)}


def verdicts(study, tmp_path, lines):
    judge(study, write_lines(tmp_path / "day.jsonl", lines))
    return sorted(study.tables.read(VERDICTS).select("verdict", "cases").rows())


def test_a_new_upstream_model_starts_afresh_and_is_named(study, tmp_path):
    assert verdicts(study, tmp_path, (line(n, "jev-2" if n >= 480 else "jev-1") for n in range(500))) == [
        ("not proven", 20)
    ]
    assert "the main model is jev-2, not jev-1" in summarize(study).advice[0].finding


def test_a_question_that_is_no_longer_asked_has_no_swap(study, tmp_path):
    reworded = QUESTION | {"instructions": "Which desk?"}
    lines = (line(n, question=reworded if n >= 480 else QUESTION) for n in range(500))
    assert verdicts(study, tmp_path, lines) == [("not proven", 0), ("not proven", 20)]


def test_upstream_models_side_by_side_are_judged_apart(study, tmp_path):
    lines = (line(n) if n % 5 else line(n, "jev-2", agrees=False) for n in range(500))
    assert verdicts(study, tmp_path, lines) == [("keep", 100), ("swap", 400)]


def test_a_swap_proven_on_actions_is_audited_on_actions(study, tmp_path):
    code = "def decide(state, answers):\n    return 'queue' if state['ticket'] < 9000 else answers['team'].choice\n"
    (tmp_path / "app.py").write_text(code)
    with Stub(lambda *_: ("billing", 0.95), version="kev-1") as kev:
        with study.editing_settings() as document:
            document["candidates"] = {"kev": {"api": "systemone", "url": kev.url}}
            document["shadow"] = {"actions": str(tmp_path / "app.py")}
        assert verdicts(study, tmp_path, (line(n, agrees=False) for n in range(300))) == [("swap", 300)]
        shipped = shutil.move(export_policy(study).folder, tmp_path / "shipped")
        (tmp_path / "app.py").unlink()
        with Router(shipped, audit_rate=1) as router:
            (choice_id,) = router.policy.rules
            for tickets, switched_off in ((range(30), False), (range(9000, 9030), True)):
                for ticket in tickets:
                    router.decide(choice_id, state={"ticket": ticket}, main=lambda: "shipping", task_id=None)
                assert router.status()[choice_id].switched_off is switched_off
