"""`jcp report` shows study.yaml as it is now, and commands that only read leave no study behind."""

import json

import pytest

from jc_pipeline.pipeline import freshness
from jc_pipeline.pipeline.freshness import EVERY_TASK, IMPORT, exports_stamp, is_done
from jc_pipeline.pipeline.results import catch_up, write_results
from jc_pipeline.report.summary import summarize
from jc_pipeline.router.live.trial import LIVE_SHARE
from jc_pipeline.shadow.actions import use_actions
from jc_pipeline.study.folder import Study
from jc_pipeline.verdicts.edits import record_settings
from jc_pipeline_tests.call_logs import right_answer, stub_candidate, write_log, write_settings
from jc_pipeline_tests.rows import row, rows, write_lines
from jc_pipeline_tests.shadow.recorded import judge, record, team
from jc_pipeline_tests.stub_server import Stub
from jc_pipeline_tests.verdicts.studies import add_answers, add_choice, configure


def figures(summary):
    return [figure["value"] for figure in summary["figures"]]


def test_volume_prices_and_budget_are_applied_with_no_model_call(jcp):
    with Stub(right_answer) as stub:
        settings = {"candidates": stub_candidate(stub.url), "task_partitions": 0, "price_in": 1, "price_out": 0}
        write_settings(jcp.study, **settings, monthly_tasks=100_000)
        first = json.loads(
            jcp("run", write_log(jcp.folder / "log.jsonl", range(200)), "--approve", "all", "--json").stdout
        )
        assert (figures(first)[1], figures(first)[-1]) == ("$0.37", "$37.24")  # of $0.40, after audits
        asked, study = len(stub.bodies), Study.open(jcp.study)
        looks, stamp = rows(study, "looks"), freshness.tests_stamp(study)
        assert is_done(study, IMPORT, exports_stamp(study)) and is_done(study, EVERY_TASK, stamp)

        write_settings(jcp.study, **settings | {"price_in": 2}, monthly_tasks=1_000_000)
        edited = json.loads(jcp("report", "--json").stdout)
        assert (figures(edited)[1], figures(edited)[-1], edited["warnings"]) == ("$0.74", "$745", [])
        assert jcp.sql("SELECT usd_per_month FROM savings") == [{"usd_per_month": pytest.approx(800 * LIVE_SHARE)}]
        assert row(study, "comparisons", arm="recommended", metric="cost_usd")["baseline"] == pytest.approx(0.0008)

        write_settings(jcp.study, **settings, budget=0.001)
        catch_up(study := Study.open(jcp.study))
        assert summarize(study).headline.startswith("Nothing is proven")
        assert (len(stub.bodies), rows(study, "looks")) == (asked, looks)

    # With the edits undone, a run must not take the results to be the ones that it left.
    write_settings(jcp.study, **settings, monthly_tasks=100_000)
    assert not is_done(study, IMPORT, exports_stamp(study)) and not is_done(study, EVERY_TASK, stamp)


def judged(study):
    add_choice(study, "route", 300)
    add_answers(study, "route", 300)
    write_results(study)
    record_settings(study)


def test_an_edit_that_needs_a_run_is_named_and_not_applied(study):
    judged(study)
    configure(study, task_is="trace", margin=0.1)
    catch_up(study)
    assert "a change to margin, task_is in study.yaml" in summarize(study).warnings[0]


def test_answers_that_no_run_has_judged_are_left_to_one(study):
    judged(study)
    add_choice(study, "route", 600)
    add_answers(study, "route", 600)
    configure(study, budget=0.1)
    catch_up(study)
    summary = summarize(study)
    assert (row(study, "verdicts")["cases"], summary.figures, summary.advice[0].standing) == (300, [], "out of date")


def test_a_new_price_keeps_what_the_apps_code_said_without_running_it(study, tmp_path):
    (code := tmp_path / "app.py").write_text("def decide(state, answers):\n    return 'queue'\n")
    use_actions(study, code)
    lines = (record(n, {"team": team(0.9 if n % 2 else 0.1)}, {"team": team(0.9)}) for n in range(100))
    judge(study, write_lines(tmp_path / "day.jsonl", lines))
    record_settings(study)
    code.unlink()
    configure(study, price_in=10)
    catch_up(study)
    verdict = row(study, "verdicts", model="kev")
    assert (verdict["on_actions"], verdict["agreement"]) == (True, 1)
    assert row(study, "traffic", model="baseline")["cost_per_1000"] == pytest.approx(5)


@pytest.mark.parametrize(
    "command", ["show", "sql 1", "report", "review list", "export", "forget t1", "approve", "label", "replay"]
)
def test_a_command_with_nothing_to_read_says_so_and_makes_no_study(jcp, command):
    assert f"no study in {jcp.study}" in jcp(*command.split(), code=2).stderr
    assert not jcp.study.exists()


def test_preview_and_a_comparison_of_printed_scans_need_no_study(jcp, tmp_path):
    (table := tmp_path / "towns.csv").write_text("id,town\n1,Oslo\n")
    assert "Oslo" in jcp("preview", table).stdout
    with Stub(lambda _state, question: (question.options[0], 0.9)) as stub:
        printed = jcp("scan", table, "--model", f"m={stub.url}", "--study", tmp_path / "other").stdout
    (results := tmp_path / "scan.jsonl").write_text(printed)
    jcp("compare", results, results)
    jcp("compare", "missing.csv", table, code=2)
    assert not jcp.study.exists()
