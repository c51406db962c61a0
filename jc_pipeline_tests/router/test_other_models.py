"""Policies whose model is a stand-in server or a Python file."""

import asyncio
import json
import shutil

import pytest

from jc_pipeline import Router
from jc_pipeline.core.calls import Message, ToolCall
from jc_pipeline.core.errors import InputError
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.study.folder import Study
from jc_pipeline.trials.whole_call import run_whole_call
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.stub_server import SECRET, Stub, completion
from jc_pipeline_tests.student.tickets import TOPICS, add_calls, call, judge, new_study, request_for, ticket

EASY = request_for("Hello, my invoice looks wrong (ref 17)")
KEY = "key-that-must-not-leak"


def team_in(text, _question=None):
    named = [team for team, topics in TOPICS.items() if any(topic in text for topic in topics)]
    return (named[0], 0.97) if named else ("login", 0.4)


def decide(router, request=EASY):
    return router.decide("triage", request=request, main=lambda: "login", task_id=None)


def chat_study(folder, stub, more=""):
    return new_study(folder, f"candidates: {{small: {{api: chat, url: '{stub.url}', model: small{more}}}}}")


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.setenv("JCP_KEY_SMALL", KEY)
    with Stub(team_in, key=KEY) as stub:
        study = chat_study(tmp_path, stub)
        add_calls(study, map(call, range(250)))
        judge(study)
        stub.bodies.clear()
        yield stub, study, export_policy(study).folder


def test_the_policy_holds_the_exact_prompt_and_no_key_and_a_new_version_is_not_used(served, caplog):
    stub, study, folder = served
    assert stub.bodies == []
    assert not any(KEY in file.read_text() for file in folder.rglob("*.*"))
    with Router(folder, audit_rate=0) as router:
        assert decide(router).answer == "billing"
        prompt = json.dumps(router.policy.rules["triage"].prompt[0])
        assert json.loads(prompt.replace("{{ state }}", EASY["messages"][1]["content"])) == stub.bodies[-1]
        stub.version = "stub-2"
        assert decide(router).reason == "model_changed"
    assert "which was not certified" in caplog.text

    study.settings_file.write_text(
        study.settings_file.read_text().replace("model: small", "model: small, temperature: 2")
    )
    with pytest.raises(InputError, match="settings of small have changed"):
        export_policy(Study.open(study.root))


def test_what_the_study_could_not_have_read_is_not_routed(served):
    system, user = EASY["messages"]
    photo = [{"type": "text", "text": user["content"]}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    with Router(served[2], audit_rate=0) as router:
        assert decide(router).routed
        for request in ({"messages": [system, user | {"content": photo}]}, EASY | {"previous_response_id": "r1"}):
            assert (decide(router, request).reason, decide(router, request).answer) == ("input_changed", "login")


def test_a_failing_server_never_raises_and_is_soon_left_alone(served, caplog):
    stub, _, folder = served

    async def decide_many():
        async with Router(folder, audit_rate=0) as router:
            asked = (router.adecide("triage", request=EASY, main=lambda: "login", task_id=n) for n in range(20))
            return await asyncio.gather(*asked)

    assert all(each.routed for each in asyncio.run(decide_many()))
    for fault in (500, 401, "hang", "drop", "nonsense", "throttle"):
        with Router(folder, audit_rate=0, timeout_s=0.2 if fault == "hang" else 10) as router:
            stub.fault, before = lambda *_, fault=fault: fault, stub.calls
            assert {(each.answer, each.reason) for each in map(decide, [router] * 12)} == {("login", "model_error")}
            assert stub.calls - before <= 6
    assert SECRET not in caplog.text
    assert KEY not in caplog.text


def test_a_whole_call_is_routed_and_audited_with_its_arguments(tmp_path):
    def reply(text, reference=None):
        team = team_in(text)[0]
        return {"tool_calls": [{"function": {"name": team, "arguments": json.dumps({"ref": reference or text[-6:]})}}]}

    def small(body):
        text = body["messages"][-1]["content"]
        return Message("assistant", "", [ToolCall(team_in(text)[0], {"ref": text[-6:]})]), 0.95

    schema = {"type": "object", "properties": {"ref": {"type": "string"}}}
    tools = {"tools": [{"type": "function", "function": {"name": team, "parameters": schema}} for team in TOPICS]}
    with Stub(reply=small) as stub:
        study = chat_study(tmp_path, stub, ", whole_call: true")
        add_calls(
            study,
            (
                call(number) | tools | {"output": completion({"role": "assistant"} | reply(ticket(number)[0]))}
                for number in range(150)
            ),
        )
        run_whole_call(study, "small")
        compute_verdicts(study)
        export = export_policy(study)
        (choice,) = export.policy.rules
        text = EASY["messages"][1]["content"]
        with Router(export.folder, audit_rate=0) as router:
            decision = router.decide(choice, request=EASY | tools, main=pytest.fail, task_id=None)
            assert router.decide(choice, request=EASY, main=lambda: "login", task_id=None).reason == "input_changed"
        assert decision.answer == "billing"
        assert json.loads(decision.reply["tool_calls"][0]["function"]["arguments"]) == {"ref": "ef 17)"}
        with Router(export.folder, audit_rate=1) as router:
            for said in (reply(text), reply(text, "another"), "billing"):
                router.decide(choice, request=EASY | tools, main=lambda said=said: said, task_id=None)
            assert router.status()[choice][:3] == (False, 3, 1)


def test_a_python_model_travels_with_the_modules_that_it_imports(tmp_path):
    study = new_study(tmp_path, "candidates: {rules: {api: python, path: rules.py}}")
    (study.root / "desk_topics.py").write_text(f"TOPICS = {TOPICS!r}\n")
    (study.root / "rules.py").write_text(
        "from desk_topics import TOPICS\n"
        "def evaluate(request):\n"
        "    hits = {team: 1 + 99 * any(it in request['state'] for it in topics) for team, topics in TOPICS.items()}\n"
        "    shares = {team: hit / sum(hits.values()) for team, hit in hits.items()}\n"
        "    answer = {'type': 'choice', 'choice': max(shares, key=shares.get), 'probabilities': shares}\n"
        "    return {'answers': dict.fromkeys(request['questions'], answer)}\n"
    )
    add_calls(study, map(call, range(250)))
    judge(study)
    folder = export_policy(study, tmp_path / "out").folder
    shutil.rmtree(study.root)
    with Router(folder, audit_rate=0) as router:
        assert decide(router).answer == "billing"
    (folder / "models" / "desk_topics.py").write_text(f"TOPICS = {TOPICS!r}  # edited\n")
    with Router(folder, audit_rate=0) as router:
        assert decide(router).reason == "model_changed"
