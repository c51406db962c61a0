"""The worked example: a choice that agrees 97% of the time and hurts the task, then a policy that does not."""

import sys

from jc_pipeline.study.folder import Study
from jc_pipeline_tests.guides import Shell, blocks
from jc_pipeline_tests.harness.harnesses import notes_on
from jc_pipeline_tests.rows import row, rows

GUIDE = "docs/walkthrough.md"
ADOPTED = """
import sys
sys.path.insert(0, "study/policy")
from snippet import harness_may_book_noul as may_book
print(may_book("Find me a flight to Oslo in March. Max $900. Just book it.", lambda state: "true", "trip-1").answer)
"""


def test_from_traces_to_an_adopted_policy(jcp):
    shell, study = Shell(jcp.folder), Study(jcp.study)
    demo, both_ways, queries, verify, export = blocks(GUIDE, "sh")
    quoted, routing = blocks(GUIDE, "python")
    shell(demo)
    assert {"triage", "may_book"} <= {each["choice_id"] for each in rows(study, "verdicts", verdict="swap")}
    printed = " ".join(shell(both_ways).stdout.split())
    agent = (jcp.study / "harness/travel.py").read_text()
    assert [line for line in quoted.splitlines() if line.strip() not in agent] == []
    assert {"worse", "safe", "show_offer"} <= set(shell(queries).stdout.split())
    study = Study.open(jcp.study)
    verdict = row(study, "verdicts", choice_id="harness.show_offer.noul", model="small")
    assert (verdict["verdict"], round(verdict["agreement"], 2)) == ("swap", 0.97)
    assert {each["arm"]: each["verdict"] for each in rows(study, "comparisons", metric="score")} == {
        "menu": "worse",
        "hybrid": "safe",
    }
    warning = "At show_offer it agrees with the main model 97% of the time and still hurts the task score"
    assert warning in study.report.read_text() and "hurts the task score" in printed
    assert "harness.show_offer.noul is left out" in jcp("export").stderr
    assert "harness.show_offer.noul" in jcp("report", "--fail-on", "keep", code=1).stderr

    study.settings_file.write_text(study.settings_file.read_text().replace("keep: []", *blocks(GUIDE, "yaml")))
    shell(verify)
    assert row(study, "comparisons", arm="policy", metric="score")["verdict"] == "safe"
    assert row(study, "comparisons", arm="policy", metric="main_calls")["high"] < -2
    verified = {run["task_id"] for run in rows(study, "runs", arm="policy")}
    assert len(verified) > 600 and verified.isdisjoint(case["task_id"] for case in rows(study, "cases"))
    routed = {each["choice_id"] for each in rows(study, "arm_choices", arm="policy") if each["routed"]}
    assert routed == {"triage", "may_book", "check_offers.next"}
    assert "says nothing of them: harness.check_offers.choice" in notes_on(study, "policy")

    shell(export)
    assert shell(routing, sys.executable).stdout == "flights True\n"
    used = shell(ADOPTED, sys.executable)
    assert used.stdout == "true\n"
