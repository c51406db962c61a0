"""An agent whose prompts hold secrets, from recording to routing. The agent, its model and every secret are made up."""

import json
import re
from types import SimpleNamespace

import openai
import pytest

from jc_pipeline import Router
from jc_pipeline.pipeline.results import upgrade
from jc_pipeline.traces import span_store
from jc_pipeline.trials.whole_call import run_whole_call
from jc_pipeline_tests.commands import Jcp, wait_until
from jc_pipeline_tests.live.main_model import DESK, KEY, MainModel, ticket
from jc_pipeline_tests.live.studies import approve_and_export, new_study, rows, run
from jc_pipeline_tests.proxy.proxying import TEAM, decision, everything_in, lines_in, shadowing
from jc_pipeline_tests.stub_server import Stub
from jc_pipeline_tests.traces.test_secrets import MARK, SECRET, SETTINGS, TEXTS, leaks


def triage(number, secret=f"{MARK}12"):
    system = f"{DESK['triage']}\nThe shop is at postgres://app:{secret}@db/shop"
    text = ticket(number)[0] + (f" My key is sk-{MARK}{number:020}" if number % 3 else "")
    return {"model": "desk-1", "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}]}


def client_at(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)


def test_the_proxy_records_none_and_changes_no_call(jcp):
    study = new_study(jcp)
    question = TEAM | {"instructions": TEXTS[0], "criteria": {"password": "Cannot log in", "shipping": TEXTS[-1]}}
    with (
        Stub(reply=lambda body: body["messages"][0]["content"][-100:]) as upstream,
        Stub() as candidate,
        shadowing(jcp, "--upstream", upstream.root, "--candidate", f"kev={candidate.url},stub-1") as proxy,
    ):
        for text in (*TEXTS, "filler " * 30_000 + TEXTS[-1]):
            body = {"model": "m", "messages": [{"role": "user", "content": text}], **SETTINGS[-1]}
            assert SECRET.encode() in proxy.post(body, "/v1/chat/completions").content
            assert upstream.bodies[-1] == body
            assert proxy.post(decision({"note": text, "password": SECRET}, team=question)).status == 200
        wait_until(lambda: proxy.settled()["candidates"]["kev"]["answered"] == len(TEXTS) + 1)
        counts = proxy.stop()
    assert (counts["chat_calls"], counts["recorded"]) == (len(TEXTS) + 1, len(TEXTS) + 1)
    assert leaks(study) == []
    assert MARK not in json.dumps(candidate.bodies)
    assert lines_in(study.records)[0]["questions"]["team"]["descriptions"]["password"] == "Cannot log in"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    jcp = Jcp(tmp_path_factory.mktemp("secrets"))
    study = new_study(jcp)
    with MainModel() as model:
        with shadowing(jcp, "--upstream", model.url) as proxy:
            for number in range(200):
                proxy.post(triage(number), "/v1/chat/completions", {"Authorization": f"Bearer {KEY}"})
            proxy.stop()
        approve_and_export(study)
        yield SimpleNamespace(study=study, model=model, policy=study.root / "policy")


@pytest.mark.parametrize("secret", [f"{MARK}12", SECRET], ids=["as recorded", "rotated"])
def test_a_prompt_with_a_secret_is_routed_and_no_log_or_policy_holds_it(desk, secret):
    with Router(desk.policy, audit_rate=0.2, holdout=0.2, seed=0) as router:
        client = router.wrap(client_at(desk.model.url))
        for number in range(1000, 1030):
            client.chat.completions.create(**triage(number, secret), extra_headers={"X-Jcp-Task": f"t{number}"})
        [(name, status)] = router.status().items()
        assert status.reasons["routed"] > 10
        for number in range(2000, 2030):
            router.decide(name, request=triage(number, secret), main=lambda: "Billing.", task_id=number)
    assert lines_in(desk.policy / "audit")
    assert lines_in(desk.policy / "audit/held-out")
    assert leaks(desk.study) == []


def test_a_turn_with_a_secret_is_routed_only_if_it_need_not_be_stored(desk, tmp_path):
    with Router(desk.policy, audit_rate=0, holdout=0, audit_folder=tmp_path) as router:
        create = router.wrap(client_at(desk.model.url)).responses.create
        models = [
            create(model="desk-1", input=triage(1)["messages"], store=store).model for store in (True, True, False)
        ]
    assert models == ["desk-1", "desk-1", "jcp-routed-student"]
    assert MARK.encode() not in everything_in(tmp_path)


def test_an_upgrade_takes_them_out_and_keeps_the_approval_the_policy_and_what_was_paid_for(jcp, monkeypatch):
    def team(asked, _question=None):
        return ticket(int(re.search(r"ref (\d+)", str(asked))[1]))[1]

    def routed():
        with Router(study.root / "policy", audit_rate=0) as router:
            decisions = (router.decide("triage", request=triage(n), main=str, task_id=n) for n in range(1000, 1020))
            return sum(each.spares_call for each in decisions)

    with Stub(team, reply=team) as stub:
        served = f"api: chat, url: '{stub.url}', model: stub-1, price_in: 0, price_out: 0"
        study = new_study(jcp, f"  menu: {{{served}}}\n  whole: {{{served}, whole_call: true}}\n")
        calls = ({"task_id": n, "site": "triage", "request": triage(n), "response": ticket(n)[1]} for n in range(120))
        (study.exports / "shadow").mkdir(parents=True)
        (study.exports / "shadow/1.jsonl").write_text("".join(json.dumps(call) + "\n" for call in calls))
        with monkeypatch.context() as as_released:
            as_released.setattr(span_store, "screened", lambda frame, _payloads: frame)
            approve_and_export(study)
            run_whole_call(study, "whole")
        (study.root / "tables/FORMAT").write_text("1\n")
        assert MARK in (study.root / "policy/policy.json").read_text()
        assert routed() > 15

        upgrade(study)
        assert leaks(study) == []
        assert routed() > 15
        paid = len(stub.bodies)
        run(study)
        run_whole_call(study, "whole")
        assert [body for body in stub.bodies[paid:] if "(ref " in str(body)] == []
    assert [sum(row["model"] == name for row in rows(study, "answers")) for name in ("menu", "whole")] == [120, 120]
