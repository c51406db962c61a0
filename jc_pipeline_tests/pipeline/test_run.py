import json
import shutil

import duckdb

from jc_pipeline_tests.call_logs import (
    ROUTER,
    call,
    cases_asked,
    right_answer,
    stub_candidate,
    write_log,
    write_settings,
)
from jc_pipeline_tests.rows import write_lines
from jc_pipeline_tests.stub_server import SECRET, Stub


def questions_asked(stub):
    return {name for body in stub.bodies if "Ticket" in str(body) for name in body["questions"]}


def test_from_waiting_through_approval_to_withdrawal(imported, stub):
    jcp = imported
    assert "Waiting for approval" in jcp("run").stderr
    assert stub.calls == 0

    first = jcp("run", "--approve", "router")
    assert "150 calls" in first.stderr
    assert questions_asked(stub) == {"router"}
    assert jcp.sql("SELECT choice_id, model, verdict, cases, coverage FROM verdicts") == [
        {"choice_id": "router", "model": "small", "verdict": "swap", "cases": 150, "coverage": 1.0}
    ]

    # Someone who holds the database open blocks nothing, and nothing is asked twice.
    with duckdb.connect(jcp.study / "results.duckdb") as holder:
        holder.execute("CREATE TABLE mine AS SELECT 1")
        jcp("run", "--budget", "0.01")
    assert cases_asked(stub) == 150
    assert jcp.sql("SELECT budget, verdict, threshold FROM verdicts") == [
        {"budget": 0.01, "verdict": "not proven", "threshold": None}
    ]

    jcp("run", "--task", "t7")
    assert cases_asked(stub) == 151
    assert "Ticket 7:" in stub.bodies[-1]["state"]
    assert "no task t999" in jcp("run", "--task", "t999", code=2).stderr

    jcp("approve", "router", "--reject")
    jcp("run")
    assert jcp.sql("FROM verdicts") == jcp.sql("FROM cases") == []


def test_a_limit_is_a_random_sample_and_a_changed_question_is_asked_again(imported, stub):
    imported("run", "--approve", "router", "--limit", "20")
    asked = {row["task_id"] for row in imported.sql("SELECT task_id FROM answers JOIN cases USING (case_id)")}
    assert len(asked) == cases_asked(stub) == 20
    assert max(int(task[1:]) for task in asked) > 100

    review = imported.study / "choices.yaml"
    review.write_text(review.read_text().replace("Send the message to a team", "Pick the team"))
    imported("run", "--limit", "5")
    assert cases_asked(stub) == 25
    assert imported.sql("SELECT cases FROM verdicts") == [{"cases": 5}]


def test_max_cost_stops_cleanly_and_resumes(imported, stub):
    write_settings(imported.study, candidates=stub_candidate(stub.url, price_in=100), task_partitions=0)
    stopped = imported("run", "--approve", "router", "--max-cost", "0.3")
    assert "max_cost" in stopped.stderr
    (spent,) = imported.sql("SELECT count(*) AS cases, sum(cost_usd) AS usd FROM answers")
    assert 0 < spent["cases"] < 150
    assert spent["usd"] <= 0.3

    imported("run", "--max-cost", "100")
    assert cases_asked(stub) == 150
    assert imported.sql("SELECT cases FROM verdicts") == [{"cases": 150}]


def test_failures_are_retried_alone_and_a_failed_run_keeps_the_last_results(jcp):
    def refuse_some(_number, body):
        return "nonsense" if "Ticket 1" in str(body.get("state")) else None

    log = write_log(jcp.folder / "calls.jsonl", range(100))
    with Stub(right_answer, fault=refuse_some) as stub:
        write_settings(jcp.study, task_partitions=0, check_order=True)
        jcp("run", log, "--approve", "all", "--candidate", f"small={stub.url},stub-1")
        assert jcp.sql("SELECT cases, agreement FROM verdicts") == [{"cases": 100, "agreement": 0.89}]

        stub.fault, before = lambda _number, _body: None, cases_asked(stub)
        jcp("run")
        assert cases_asked(stub) - before == 2 * 11  # once each way round
        assert jcp.sql("SELECT order_checked, order_flips FROM performance") == [
            {"order_checked": 100, "order_flips": 0}
        ]
        good, page = jcp.sql("FROM verdicts"), (jcp.study / "report.html").read_bytes()

        stub.key = "another"
        failed = jcp("run", write_log(jcp.folder / "more.jsonl", range(100, 120)), code=1)
    assert "401" in failed.stderr
    assert SECRET not in failed.stderr
    assert jcp.sql("FROM verdicts") == good
    assert (jcp.study / "report.html").read_bytes() == page


def test_bad_input_names_the_place_and_spoils_nothing(jcp):
    (jcp.folder / "notes.jsonl").write_text("not a trace\n")
    assert "notes.jsonl" in jcp("run", "notes.jsonl", code=2).stderr
    assert "absent.jsonl" in jcp("run", "absent.jsonl", code=2).stderr
    assert "between 0 and 1" in jcp("run", "--budget", "5", code=2).stderr

    log = write_log(jcp.folder / "calls.jsonl", range(9))
    log.write_text(log.read_text() + "{broken\n")
    held = json.loads(jcp("run", "--json", "-", stdin=log.read_text()).stdout)
    assert (held["model_calls"], [problem["line"] for problem in held["first_problems"]]) == (9, [10])


def test_a_setting_that_bears_on_the_import_takes_effect_at_the_next_run(jcp):
    calls = [{**call(number, "router", ROUTER, "billing"), "task_id": None} for number in range(3)]
    traced = [{**entry, "trace_id": f"run{number}", "session_id": "one"} for number, entry in enumerate(calls)]
    write_lines(jcp.study / "exports" / "calls.jsonl", traced)
    assert json.loads(jcp("run", "--json").stdout)["tasks"] == 1
    write_settings(jcp.study, task_is="trace")
    assert json.loads(jcp("run", "--json").stdout)["tasks"] == 3


def test_two_runs_at_once_take_turns_and_a_moved_study_works(imported, stub):
    runs = [imported.start("run", "--approve", "all") for _ in range(2)]
    assert [run.wait(600) for run in runs] == [0, 0]
    assert cases_asked(stub) == 300

    moved = shutil.move(imported.study, imported.folder / "elsewhere")
    imported("run", "--study", moved)
    assert cases_asked(stub) == 300
    assert "Hand over 2 of 2" in imported("report", "--study", moved).stdout
