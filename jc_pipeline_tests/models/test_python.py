import asyncio
import threading

import numpy as np
import pytest

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Question, Request
from jc_pipeline_tests.models.examples import ALL_TYPES, teams, ticket, tickets

MODEL = """
from lib.weights import PICK

{prefix}def evaluate(request):
    if request["state"] == "ticket 1":
        raise KeyError("a-secret")
    return {{"answers": {{"team": {{"type": "choice", "choice": PICK}}}}}}

def chat(request):
    return request["messages"][-1]["content"].upper()
"""


def write_model(folder, pick, prefix=""):
    (folder / "lib").mkdir(parents=True, exist_ok=True)
    (folder / "model.py").write_text(MODEL.format(prefix=prefix))
    (folder / "lib" / "weights.py").write_text(f"PICK = {pick!r}\n")


class Client:
    def __init__(self, most_questions=400):
        self.requests, self.threads = [], set()
        self.most_questions = most_questions

    def evaluate(self, request):
        if len(request["questions"]) > self.most_questions:
            raise ValueError("max_tokens_exceeded")
        self.requests.append(request)
        self.threads.add(threading.current_thread())
        yes = np.float32(7 if request["state"] == "ticket 0" else 0.25)
        return {"model": "mine-1", "answers": {name: {"type": "noul", "noul": yes} for name in request["questions"]}}


@pytest.mark.parametrize("prefix", ["", "async "])
def test_a_file_is_cached_and_its_exceptions_fail_one_case(connect, tmp_path, prefix):
    write_model(tmp_path, "other", prefix)
    responses = list(connect("python", path="model.py").evaluate_all(tickets(3)))
    assert teams(responses) == ["other", None, "other"]
    assert responses[1].answers["team"].error == "evaluate raised KeyError at line 6"
    again = connect("python", path="model.py")
    assert [response.cached for response in again.evaluate_all(tickets(3))] == [True, False, True]
    assert again.current_version() == responses[0].version
    assert again.evaluate_one(ChatRequest([Message("user", "hi")])).message.content == "HI"


def test_its_version_follows_what_it_imports_and_not_where_it_is(connect, tmp_path):
    for name, pick in (("one", "other"), ("two", "billing"), ("copy", "other")):
        write_model(tmp_path / name, pick)
    (tmp_path / "copy" / "unrelated.py").write_text("")
    one, two, copy = (
        connect("python", path=f"{name}/model.py").evaluate_one(ticket(2)) for name in ("one", "two", "copy")
    )
    assert teams([one, two, copy]) == ["other", "billing", "other"]
    assert one.version == copy.version != two.version
    watcher = connect("python", path="one/model.py")
    write_model(tmp_path / "one", "shipping")
    assert watcher.current_version() != one.version
    assert teams([watcher.evaluate_one(ticket(2))]) == ["shipping"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (None, "does not exist"),
        ("def evaluate(:", "SyntaxError at line 1"),
        ("x = 1", r"no function evaluate\(request\)"),
    ],
)
def test_a_file_that_cannot_work(connect, tmp_path, code, cause):
    if code:
        (tmp_path / "model.py").write_text(code)
    with pytest.raises(InputError, match=cause):
        connect("python", path="model.py").evaluate_one(ticket(1))


def test_a_client_gets_the_wire_request_on_the_callers_thread(connect):
    client, questions = Client(), {"field/0": ALL_TYPES["urgent"]}
    invalid, valid = connect("python", client=client, model="m").evaluate_all(tickets(2, questions))
    assert invalid.answers["field/0"].error
    assert (valid.answers["field/0"].confidence, valid.version) == (0.75, "mine-1")
    wire = {"type": "noul", "instructions": "Is it urgent?", "criteria": {"true": "It cannot wait"}}
    assert client.requests[1] == {"model": "m", "state": "ticket 1", "questions": {"field/0": wire}}
    assert client.threads == {threading.current_thread()}
    assert connect("python", client=Client(), model="m").evaluate_one(ticket(1, questions)).cached


def test_a_client_is_batched_and_can_be_awaited_or_run_in_threads(connect):
    client = Client(most_questions=2)
    questions = {str(number): Question("noul", str(number), ("true", "false")) for number in range(4)}
    response = asyncio.run(connect("python", client=client).evaluate(Request("x", questions)))
    assert [answer.answer for answer in response.answers.values()] == ["false"] * 4
    assert len(client.requests) == 2

    meeting = threading.Barrier(3, timeout=60)
    evaluate = client.evaluate
    client.evaluate = lambda request: (meeting.wait(), evaluate(request))[1]
    requests = tickets(4, {"0": questions["0"]})[1:]
    assert all(r.answers["0"].answer for r in connect("python", client=client, concurrency=3).evaluate_all(requests))
