"""From recorded traffic to a certified candidate, and from its policy to local answers. The models are stand-ins."""

import json
import shutil

import openai
import pytest
from typesafe_sdk import TypeSafeClient

from jc_pipeline.policy.exporting import current_policy
from jc_pipeline_tests.commands import Jcp, wait_until
from jc_pipeline_tests.proxy.proxying import TEAM, URGENT, decision, lines_in, shadowing
from jc_pipeline_tests.rows import write_lines
from jc_pipeline_tests.shadow.recorded import judge, record, team
from jc_pipeline_tests.stub_server import Stub

PLAIN = {"type": "choice", "instructions": "Which team?", "criteria": {"billing": None, "shipping": None}}


def sure_of_even_tickets(state, _question):
    number = json.loads(state)["ticket"] if isinstance(state, str) else state["ticket"]
    return ("shipping", 0.55) if number % 2 else ("billing", 0.99)


def asked(stub):
    return [body["state"]["ticket"] for body in stub.bodies if "ticket" in body["state"]]


@pytest.fixture(scope="module")
def kev():
    with Stub(sure_of_even_tickets, version="kev-2") as stub:
        yield stub


@pytest.fixture(scope="module")
def home(tmp_path_factory, kev):
    jcp = Jcp(tmp_path_factory.mktemp("replay"))
    said = [team(0.1 if number % 4 == 1 else 0.9) for number in range(500)]
    lines = [record(n, {"team": said[n]}, {"team": team(0.1)}, questions={"team": PLAIN}) for n in range(500)]
    with Stub() as star:
        config = {"star": {"url": star.root}, "doubles": [{"name": "kev", "url": kev.root}]}
        (jcp.folder / "stuntdouble.json").write_text(json.dumps(config))
        kev.fault = lambda _number, body: "nonsense" if body["state"] == {"ticket": 7} else None
        jcp("replay", write_lines(jcp.folder / "day.jsonl", lines), "--config", "stuntdouble.json")
        kev.fault = lambda *_: None
        jcp.first_asked = asked(kev)
        jcp("replay")
    assert star.calls == 0
    jcp.asked_again = asked(kev)[len(jcp.first_asked) :]
    jcp("export")
    return jcp


def test_a_replay_judges_the_new_checkpoint_and_resumes_with_what_failed(home):
    assert (sorted(home.first_asked), home.asked_again) == (list(range(500)), [7])
    [verdict] = home.sql("SELECT model_version, verdict, coverage FROM verdicts")
    assert verdict == {"model_version": "kev-2", "verdict": "swap", "coverage": 0.5}
    versions = home.sql("SELECT agreement FROM performance WHERE model = 'kev' ORDER BY model_version")
    assert versions == [{"agreement": 0.25}, {"agreement": 0.75}]


def test_a_suite_does_not_route_a_question_that_traffic_has_its_own_verdict_on(study, tmp_path):
    def lines(numbers, billing, **more):
        return [
            record(n, {"team": team(abs(n % 2 - 0.9))}, {"team": team(abs(n % 2 - billing))}, **more) for n in numbers
        ]

    with study.editing_settings() as document:
        document["candidates"] = {"kev": {"api": "systemone", "url": "http://127.0.0.1:1"}}
    judge(study, write_lines(tmp_path / "suite.jsonl", lines(range(300), 0.9, suite={"source": "easy"})))
    assert len(current_policy(study)[0].rules) == 1
    judge(study, write_lines(tmp_path / "day.jsonl", lines(range(300, 400), 0.1)))
    policy, notes = current_policy(study)
    assert (policy.rules, "recorded traffic" in notes[0]) == ({}, True)


def test_there_must_be_something_to_replay(jcp, study):
    assert "no records" in jcp("replay", code=2).stderr
    assert "does not exist" in jcp("replay", "absent.jsonl", code=2).stderr


def test_without_the_flag_nothing_is_answered_locally(home):
    with Stub() as upstream, shadowing(home, "--upstream", upstream.url) as proxy:
        assert proxy.post(decision({"ticket": 2}, team=PLAIN)).getheader("X-Jcp-Routed") is None
    assert upstream.calls == 1


def test_certified_questions_are_answered_locally_in_the_upstreams_format(home, kev, jcp):
    def routed(body):
        reply = proxy.post(body)
        assert json.loads(reply.content)["model"] == ("kev-2" if reply.getheader("X-Jcp-Routed") else "jev-1.13.0")
        return reply.getheader("X-Jcp-Routed")

    route = ("--route", home.study / "policy", "--audit-rate", 0)
    with (
        Stub(version="jev-1.13.0") as upstream,
        shadowing(jcp, "--upstream", upstream.url, *route, "--route-timeout", 3) as proxy,
    ):
        typesafe = TypeSafeClient(base_url=proxy.url, api_key="k")
        _first, reply = (typesafe.system_one(state={"ticket": 2}, questions={"team": PLAIN}) for _ in range(2))
        assert (reply.answers["team"].choice, reply.answers["team"].confidence) == ("billing", pytest.approx(0.98))
        assert reply.request_id
        question = {**PLAIN, "name": "team", "choices": [{"value": option} for option in PLAIN["criteria"]]}
        client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="k", _strict_response_validation=True)
        assert (
            client.decisions.create(model="jev-latest", input='{"ticket": 4}', questions=[question]).answers[0].choice
            == "billing"
        )
        assert upstream.calls == 1

        assert routed(decision({"ticket": 6}, team=PLAIN)) is None  # a caller that the upstream has not yet seen
        assert routed(decision({"ticket": 6}, team=PLAIN)) == "kev"
        assert routed(decision({"ticket": 6}, team=PLAIN) | {"model": "another"}) is None
        assert routed(decision({"ticket": 7}, team=PLAIN)) is None
        assert routed(decision({"ticket": 6}, team=TEAM)) is None
        assert routed(decision({"ticket": 6}, team=PLAIN, urgent=URGENT)) is None
        for name, value in (("version", "kev-3"), ("fault", lambda *_: "hang")):
            with pytest.MonkeyPatch.context() as changed:
                changed.setattr(kev, name, value)
                assert routed(decision({"ticket": 8}, team=PLAIN)) is None
        counts = proxy.stop()
    assert (counts["routed"], counts["escalated"], counts["recorded"]) == (3, 1, 7)


def test_the_audit_stops_routing_after_a_drift_and_a_restart_remembers(home, jcp):
    def routed(number):
        return proxy.post(decision({"ticket": 2 * number}, team=PLAIN)).getheader("X-Jcp-Routed")

    tickets = iter(range(10_000))
    options = ("--route", home.study / "policy", "--audit-rate", 0.5)
    with Stub(lambda *_: "billing") as upstream:
        with shadowing(jcp, "--upstream", upstream.url, *options) as proxy:
            local = sum(bool(routed(next(tickets))) for _ in range(100))
            assert 20 < local == 100 - upstream.calls < 80
            assert proxy.settled()["switched_off"] == []
            assert len(lines_in(jcp.study / "records")) == upstream.calls
            upstream.answer = lambda *_: "shipping"
            wait_until(lambda: not routed(next(tickets)) and proxy.health()["switched_off"], interval=0.01)
            assert not any(routed(next(tickets)) for _ in range(30))
            assert len(proxy.stop()["switched_off"]) == 1
        with shadowing(jcp, "--upstream", upstream.url, *options) as proxy:
            assert not any(routed(next(tickets)) for _ in range(30))


def test_requests_that_name_their_task_are_in_the_live_trial(home, jcp):
    def routed(number):
        reply = proxy.post(decision({"ticket": 2 * number}, team=PLAIN), headers={"X-Jcp-Task": f"t{number}"})
        return bool(reply.getheader("X-Jcp-Routed"))

    shutil.copytree(home.study, jcp.study, ignore=shutil.ignore_patterns("audit"))
    route = ("--route", jcp.study / "policy", "--audit-rate", 0, "--holdout", 0.4)
    with Stub(lambda *_: "billing") as upstream, shadowing(jcp, "--upstream", upstream.url, *route) as proxy:
        local = [routed(number) for number in range(200)]
        assert proxy.settled()["recorded"] == upstream.calls == local.count(False)
        scores = [{"task_id": f"t{number}", "score": int(not each)} for number, each in enumerate(local)]
        assert "routing is worse" in jcp("attach", write_lines(jcp.folder / "outcomes.jsonl", scores)).stdout
        wait_until(lambda: proxy.health()["switched_off"], timeout=20)
        assert not any(map(routed, range(300, 310)))
    [trial] = jcp.sql("SELECT * FROM live_trials")
    assert (trial["spared_calls"], trial["routed_tasks"] + trial["held_out_tasks"]) == (sum(local), 200)
    assert jcp.sql("SELECT promised FROM live_comparisons WHERE metric = 'main_calls'") == [
        {"promised": pytest.approx(-0.49)}
    ]
