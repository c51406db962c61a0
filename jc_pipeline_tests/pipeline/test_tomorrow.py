"""What the report promises on a synthetic log, against what the router then does with the traffic that follows."""

import json
import random
from collections import Counter

import pytest

from jc_pipeline import Router
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.router.live.trial import LIVE_SHARE
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.student import STUDENTS
from jc_pipeline.study.schemas.verdicts import ROUTES, SAVINGS, VERDICTS
from jc_pipeline_tests.call_logs import STUDENT, write_settings
from jc_pipeline_tests.choices.logs import tool
from jc_pipeline_tests.rows import write_lines
from jc_pipeline_tests.student.tickets import SYSTEM, add_calls, call, judge, new_study, request_for, ticket


def serve(router, calls, choice="triage"):
    def decide(logged):
        request = {key: logged[key] for key in ("model", "messages", "tools") if key in logged}
        return router.decide(choice, request=request, main=lambda: logged["output"], task_id=logged["task_id"])

    return list(map(decide, calls))


def test_a_swap_routes_the_next_day_and_ends_when_the_model_changes(jcp):
    def day(number, tasks, model="big-1"):
        system = f"Today's date is 2026-05-{number:02}.\n{SYSTEM}"
        return [call(n) | request_for(ticket(n)[0], system) | {"model": model} for n in tasks]

    write_settings(jcp.study, candidates=STUDENT, task_partitions=0)
    jcp("run", write_lines(jcp.folder / "1.jsonl", day(1, range(900))), "--approve", "all")
    jcp("export")
    (promised,) = jcp.sql("SELECT calls_per_1000_tasks AS calls FROM savings")
    with Router(jcp.study / "policy", seed=0) as router:
        spared = sum(each.spares_call for each in serve(router, day(2, range(1000, 2000))))
        assert spared == pytest.approx(promised["calls"], rel=0.1)
        assert {each.reason for each in serve(router, day(2, range(20), "big-2"))} == {"input_changed"}

    told = jcp("run", write_lines(jcp.folder / "3.jsonl", day(3, range(2000, 2030), "big-2"))).stdout
    assert "the main model is big-2, not big-1" in " ".join(told.split())
    assert "It was a swap, and no longer is" in " ".join(told.split())
    assert json.loads(jcp("export", "--json").stdout)["rules"] == []


def test_versions_side_by_side_are_routed_each_by_its_own_verdict(tmp_path):
    def logged(n):
        erratic = {"model": "big-2", "output": random.Random(-n).choice(["billing", "login"])}
        return call(n) | (erratic if n % 3 == 0 else {"model": "big-1"})

    study = new_study(tmp_path)
    add_calls(study, map(logged, range(1200)))
    judge(study)
    decisions = serve(Router(export_policy(study).folder, audit_rate=0), map(logged, range(3000, 3300)))
    assert {each.reason for each in decisions[::3]} == {"no_rule"}
    assert sum(each.routed for each in decisions) > 160


@pytest.mark.parametrize("seed", range(3))
def test_a_few_common_inputs_weigh_what_they_do_in_traffic(tmp_path, seed):
    def logged(n):
        dice = random.Random(n + seed / 10)
        if n % 2:
            return call(n)
        if n % 4:
            return call(n, f"Hello, my invoice looks wrong, {seed} times", "billing")
        return call(n, f"Hello, my thing worries me, {seed} times", dice.choice(["billing", "delivery", "login"]))

    study = new_study(tmp_path)
    add_calls(study, map(logged, range(seed * 5000, seed * 5000 + 1600)))
    judge(study)
    decisions = serve(Router(export_policy(study).folder, audit_rate=0), map(logged, range(50_000, 51_000)))
    promised = study.tables.read(SAVINGS)["calls_per_1000_tasks"].item() / LIVE_SHARE
    assert sum(each.spares_call for each in decisions) == pytest.approx(promised, rel=0.1)


def test_the_router_routes_just_what_the_study_did_and_only_where_that_spares_the_call(tmp_path):
    tools = [tool("bill", speed={"enum": ["fast", "slow"]}), tool("track", text={"type": "string"}), tool("reset")]

    def logged(n):
        text, team = ticket(n)
        name, given = {
            "billing": ("bill", {"speed": "fast" if "today" in text or "worries" in text else "slow"}),
            "delivery": ("track", {"text": text}),
            "login": ("reset", {}),
        }[team]
        called = {"id": "c", "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        reply = {"role": "assistant", "content": None, "tool_calls": [called]}
        return call(n) | request_for(text, "Deal with the ticket.") | {"tools": tools, "output": reply}

    study = new_study(tmp_path)
    add_calls(study, map(logged, range(1500)))
    judge(study)
    assert study.tables.read(VERDICTS)["together"].list.len().to_list() == [2, 2]
    routes = study.tables.read(ROUTES).filter(choice_id="triage.tool").join(study.tables.read(CASES), on="case_id")
    router = Router(export_policy(study).folder, audit_rate=0)
    decisions = serve(router, (logged(int(task_id[1:])) for task_id in routes["task_id"]), "triage.tool")
    assert [each.routed for each in decisions] == [each.spares_call for each in decisions] == routes["routed"].to_list()
    spared = Counter(tuple(each.answers.values()) for each in decisions if each.routed)
    assert spared.keys() == {("bill", "fast"), ("bill", "slow"), ("reset",)}
    assert "needs_reply" in {each.reason for each in decisions}


@pytest.mark.parametrize(("moved", "teaches"), [({}, True), ({"billing": "login", "login": "billing"}, False)])
def test_an_earlier_version_teaches_only_where_its_answers_still_hold(tmp_path, moved, teaches):
    def logged(n):
        team = ticket(n)[1]
        return call(n) | {"model": "big-1"} if n < 600 else call(n, team=moved.get(team, team)) | {"model": "big-2"}

    study = new_study(tmp_path)
    add_calls(study, map(logged, range(600)))
    judge(study)
    add_calls(study, map(logged, range(600, 680)))
    judge(study)
    (student,), (verdict,) = (study.tables.read(table).to_dicts() for table in (STUDENTS, VERDICTS))
    assert (student["cases"] > 80) is teaches
    assert verdict["cases"] < 80
