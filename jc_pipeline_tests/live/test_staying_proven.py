"""An agent that routes through the proxy, and its study. The agent and its main model are synthetic."""

import itertools
import json
import shutil
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from jc_pipeline import Router
from jc_pipeline.choices.review.reviewed import approved_ids
from jc_pipeline.core.dialects.sse import reply_body
from jc_pipeline.pipeline.forgetting import forget
from jc_pipeline.pipeline.graph import definitions_for
from jc_pipeline.pipeline.intake import import_traces
from jc_pipeline.pipeline.live_assets import live_traffic
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.policy.standing import export_if_due
from jc_pipeline.report.summary import summarize
from jc_pipeline.report.text import as_text
from jc_pipeline.router.policy import Policy
from jc_pipeline.study.folder import Study
from jc_pipeline_tests.commands import Jcp, wait_until
from jc_pipeline_tests.live.main_model import DESK, KEY, USD_PER_CALL, MainModel, ticket
from jc_pipeline_tests.live.studies import approve_and_export, new_study, rows, run
from jc_pipeline_tests.proxy.proxying import everything_in, shadowing
from jc_pipeline_tests.rows import write_lines

EDITED = "Send the ticket to the best team for it. Be brief. Reply with exactly one of: billing, delivery, login"


def request_of(number, system=DESK["triage"], model="desk-1", stream=False):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": ticket(number)[0]}]
    return {"model": model, "messages": messages, "stream": stream}


def ask(proxy, number, **request):
    headers = {"Authorization": f"Bearer {KEY}", "X-Jcp-Task": f"t{number}"}
    reply = proxy.post(request_of(number, **request), "/v1/chat/completions", headers)
    assert reply.status == 200
    return reply_body(reply.content, reply.getheader("Content-Type"))


def is_routed(reply):
    return reply["model"] == "jcp-routed-student"


@pytest.fixture(scope="module")
def proven(tmp_path_factory):
    jcp = Jcp(tmp_path_factory.mktemp("proven"))
    study = new_study(jcp)
    with MainModel() as model, shadowing(jcp, "--upstream", model.url) as proxy:
        for number in range(300):
            ask(proxy, number)
        proxy.stop()
    approve_and_export(study)
    return study


@pytest.fixture
def study(proven, jcp):
    shutil.copytree(proven.root, jcp.study)
    return Study.open(jcp.study)


def test_a_prompt_edit_a_new_model_and_a_silent_drift_each_stop_routing_and_are_proven_again(study, jcp):
    def share_routed(count):
        return sum(is_routed(ask(proxy, next(numbers), **request)) for _ in range(count)) / count

    def proven_again():
        before = proxy.settled()["policy"]
        run(study)
        assert export_if_due(study)
        wait_until(lambda: proxy.health()["policy"] != before, timeout=20)
        assert share_routed(100) > 0.5
        return " ".join(as_text(summarize(study)).split())

    numbers, request = itertools.count(1000), {}
    with MainModel() as model, shadowing(jcp, "--upstream", model.url, "--route", study.root / "policy") as proxy:
        assert share_routed(150) > 0.5
        proxy.settled()
        run(study)
        assert export_if_due(study) is None
        with study.editing_settings() as settings:
            settings["live"] = {"export_to": "policy"}

        request["system"] = EDITED
        assert share_routed(450) == 0
        assert "No call of the last 100 tasks" in proxy.log
        assert "The agent changed" in proven_again()

        request["model"] = "desk-2"
        assert share_routed(450) == 0
        assert "unlike those judged, in the model" in proxy.log
        assert "where the study promised" in proxy.log
        assert "on desk-2" in proven_again()

        model.drifted = request["stream"] = True
        wait_until(lambda: share_routed(20) == 0 and proxy.health()["switched_off"], interval=0)
        proxy.settled()
        run(study)
        assert "swap" not in {row["verdict"] for row in rows(study, "recommendations")}
        assert share_routed(450) == 0
        assert "the main model had drifted" in proven_again()
        billing = (number for number in numbers if "invoice" in ticket(number)[0])
        replies = [ask(proxy, next(billing), **request) for _ in range(20)]
        assert {each["content"] for each in replies if is_routed(each)} == {"Login."}
        assert proxy.stop()["faults"] == 0
    run(study)
    assert export_if_due(study) is None


def test_an_edit_withdraws_the_approval_of_a_choice_whose_reply_is_partly_unused(study, jcp):
    with MainModel() as model, shadowing(jcp, "--upstream", model.url, "--route", study.root / "policy") as proxy:
        for number in range(1000, 1160):
            ask(proxy, number, system=EDITED)
        proxy.stop()
    review = study.choices_file.read_text()
    study.choices_file.write_text(review.replace("\n    field:", "\n    rest_unused: true\n    field:"))
    run(study)
    assert approved_ids(study) == set()


def figures(study):
    run(study)
    [verdict], [saving] = rows(study, "verdicts"), rows(study, "savings")
    return verdict["coverage"], verdict["cases"], saving["calls_per_1000_tasks"], saving["task_change_high"]


def own_log(number, reply, dated=True):
    when = {"timestamp": (datetime.now(UTC) + timedelta(seconds=1)).isoformat()} if dated else {}
    return {"task_id": f"own{number}", **request_of(number), "output": reply, **when}


@pytest.mark.parametrize("dated", [True, False])
def test_the_agents_own_traces_of_marked_replies_and_hard_cases_change_no_figure(study, jcp, dated):
    before, policy = figures(study), study.root / "policy/policy.json"
    policy.write_text(policy.read_text().replace('"never_route": []', '"never_route": ["login"]'))
    route = ("--route", study.root / "policy", "--holdout", 0, "--audit-rate", 0)
    with MainModel() as model, shadowing(jcp, "--upstream", model.url, *route) as proxy:
        ask(proxy, 999)
        lines = [own_log(number, ask(proxy, number), dated) for number in range(1000, 1100)]
        proxy.stop()
    assert 0 < sum(not is_routed(line["output"]) for line in lines) < 50
    write_lines(study.exports / "own.jsonl", lines)
    assert "Tasks set aside: 100." in " ".join(import_traces(study, []).notes)
    assert figures(study) == before


def test_with_decide_the_audit_log_has_whole_tasks_and_outranks_the_agents_own_traces(study):
    def decide(number):
        def main():
            own.append(own_log(number, answer := f"{ticket(number)[1].capitalize()}."))
            return answer

        return router.decide(choice, request=request_of(number), main=main, task_id=number // 2)

    own, policy = [], study.root / "policy"
    text = (policy / "policy.json").read_text()
    (policy / "policy.json").write_text(text.replace('"cases_per_task": 1', '"cases_per_task": 2'))
    with Router(policy, audit_rate=0.3, seed=1) as router:
        [choice] = router.policy.rules
        assert {"routed", "audit", "held_out"} <= {decide(number).reason for number in range(1000, 1200)}
    write_lines(study.exports / "own.jsonl", own[3:])
    assert import_traces(study, []).calls == 300
    import_traces(study, [policy / "audit"])
    calls = [step["task_id"] for step in rows(study, "steps") if step["kind"] == "llm" and step["task_id"][0] != "t"]
    assert 20 < len(set(calls)) == len(calls) / 2 < 45
    assert not any(task.startswith("own") for task in calls)


def test_the_trial_measures_the_saving_and_a_worse_outcome_stops_routing(study, jcp):
    route = ("--route", study.root / "policy", "--holdout", 0.4, "--audit-rate", 0)
    with MainModel() as model, shadowing(jcp, "--upstream", model.url, *route) as proxy:
        replies = {number: ask(proxy, number) for number in range(1000, 1300)}
        main_calls = model.calls
        for wrong in ({"task_id": "t1"}, {"score": 1}, {"task_id": "t1", "score": 2}, []):
            assert proxy.post(wrong, "/jcp/outcomes").status == 400
        for number in range(1000, 1006):
            outcome = {"task_id": replies[number]["id"], "score": not is_routed(replies[number])}
            assert proxy.post(outcome, "/jcp/outcomes").status == 202
        proxy.settled()
        with study.editing_settings() as settings:
            settings["live"] = {"export_to": "../shipped"}
        printed = " ".join(jcp("run").stdout.split())
        assert Policy.read(jcp.folder / "shipped").rules
        assert f"{300 - main_calls} of 300 calls" in printed
        assert "routing is not proven" in printed
        assert 'id="live"' in study.report.read_text()
        [trial], found = rows(study, "live_trials"), {row["metric"]: row for row in rows(study, "live_comparisons")}
        assert 90 < trial["held_out_tasks"] == len(rows(study, "cases")) - 300 < 150
        calls, cost = found["main_calls"], found["cost_usd"]
        assert calls["low"] < calls["promised"] < calls["high"] < 0
        assert cost["difference"] == pytest.approx(calls["difference"] * USD_PER_CALL)
        assert (found["score"]["tasks"], found["duration_ms"]["tasks"]) == (6, 300)

        defs, instance = definitions_for(str(study.root)), dg.DagsterInstance.ephemeral()
        context = dg.build_sensor_context(instance=instance, definitions=defs, resources=defs.resources)
        assert (type(live_traffic(context)), type(live_traffic(context))) == (dg.RunRequest, dg.SkipReason)
        proxy.post({"task_id": "t1006", "score": 1}, "/jcp/outcomes")
        proxy.settled()
        request = live_traffic(context)
        defs.resolve_job_def(live_traffic.job_name).execute_in_process(request.run_config, instance=instance)
        assert sum(task["score"] is not None for task in rows(study, "live_tasks")) == 7

        scores = [{"task_id": f"t{number}", "score": int(not is_routed(reply))} for number, reply in replies.items()]
        assert "routing is worse" in jcp("attach", write_lines(jcp.folder / "outcomes.jsonl", scores)).stdout
        wait_until(lambda: proxy.health()["switched_off"], timeout=20)
        assert not any(is_routed(ask(proxy, number)) for number in range(2000, 2020))
        proxy.stop()
    assert export_policy(study).policy.rules == {}
    with shadowing(jcp, "--upstream", "http://127.0.0.1:1", *route) as restarted:
        assert "has lost its swaps" in restarted.log
    forget(study, ["t1000", "t1001", "t1002", "t1003"])
    assert b'"t1001"' not in everything_in(study.root)
    assert len(rows(study, "live_tasks")) == 296


def test_a_policy_that_the_proxy_cannot_use_is_refused_and_a_broken_export_is_passed_over(study, jcp, caplog):
    folder = study.root / "policy"
    router, [choice] = Router(folder, audit_rate=0), Policy.read(folder).rules
    policy = json.loads((folder / "policy.json").read_text())

    def reason():
        return router.decide(choice, request=request_of(1001), main=lambda: "login", task_id=None).reason

    (folder / "policy.json").write_text("{")
    wait_until(lambda: reason() == "routed" and "the earlier one stays" in caplog.text, timeout=20)
    (folder / "policy.json").write_text(json.dumps(policy | {"forms": {}}))
    refusal = jcp("shadow", "--upstream", "http://127.0.0.1:1", "--route", folder, code=2).stderr
    assert "`jcp export` again" in refusal
    (folder / "policy.json").write_text(json.dumps(policy | {"rules": {}}))
    wait_until(lambda: reason() == "no_rule", timeout=20)
