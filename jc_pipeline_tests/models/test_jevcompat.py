"""System One against jevcompat's reference server, with each of its faults."""

import pytest
from jevcompat import mock

from jc_pipeline.core.questions import NOUL_OPTIONS, Question, Request
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.failures import ModelStopped
from jc_pipeline.models.naming import model_named
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline_tests.models.examples import ALL_TYPES, tickets

AWKWARD = Request(
    [{"role": "user", "content": "Un café, s'il vous plaît"}],
    {
        "drink/1": Question("choice", {"ask": "Which drink?"}, ("Café", "Thé", "Eau"), {"Café": {"hot": True}}),
        "polite": Question("noul", None, NOUL_OPTIONS, {"true": "They said please"}),
        "thirst": Question("score", "How thirsty?", tuple("0123456"), {str(n): f"level {n}" for n in range(7)}),
        "table": Question("choice", "Which table?", tuple(f"table {n}" for n in range(70))),
    },
)
# The questions whose answers cannot be trusted under a fault. Under any other, all are answered.
UNANSWERED = {
    "noul-range": {"polite"},
    "choice-sum": {"drink/1", "table"},
    "choice-second": {"drink/1"},
    "score-keys-1-based": {"thirst"},
    "score-sum": {"thirst"},
}
UNUSABLE = {"xssi-200", "reject-jev-latest"}
# These change the question that is sent, or the mock's made-up probabilities.
OTHER_NUMBERS = {
    *("reject-array-state", "strict-ids", "string-only-text", "noul-two-sided", "noul-needs-instructions"),
    *("no-null-description", "cap-64", "cap-5-levels", "id-leaks", "batch-leaks", "order-leaks", "choice-second"),
}


@pytest.fixture(scope="module")
def server():
    with mock.Running() as running:
        yield running


@pytest.fixture
def config(server):
    server.server.RequestHandlerClass.cfg = config = mock.MockConfig()
    return config


def answers_from(server, tmp_path):
    name, settings = model_named(f"jev={server.url},jev-latest")
    with Evaluator(name, settings, root=tmp_path) as evaluator:
        return evaluator.evaluate_one(AWKWARD)


def test_answers_are_the_mocks_own(server, config, tmp_path):
    response = answers_from(server, tmp_path)
    asked = {"type": "noul", "criteria": {"true": "They said please"}}
    assert (
        response.answers["polite"].probabilities["true"] == mock.answer(config, AWKWARD.state, "", asked, 0, 1)["noul"]
    )
    assert response.version == "jevcompat-mock-0.1"
    assert response.usage.output_tokens == 8


@pytest.mark.parametrize("fault", mock.FAULTS)
def test_a_fault_gives_the_right_answer_or_none(server, config, tmp_path, fault):
    clean = answers_from(server, tmp_path).answers
    config.faults = frozenset([fault])
    if fault in UNUSABLE:
        with pytest.raises(ModelStopped, match="no API answered"):
            answers_from(server, tmp_path)
        return
    answers = answers_from(server, tmp_path).answers
    assert {name for name, answer in answers.items() if answer.error} == UNANSWERED.get(fault, set())
    if fault not in OTHER_NUMBERS:
        assert all(answer == clean[name] for name, answer in answers.items() if not answer.error)


def test_a_busy_server_with_a_key(server, config, tmp_path, monkeypatch):
    config.key, config.busy_every = "k", 3
    monkeypatch.setenv("JCP_KEY_JEV", "k")
    name, settings = model_named(f"jev={server.url}")
    assert (settings.api, settings.model, settings.key_env) == ("systemone", "jev-latest", "JCP_KEY_JEV")
    with Evaluator(name, settings, root=tmp_path) as evaluator:
        responses = list(evaluator.evaluate_all(tickets(30, ALL_TYPES)))
    assert not [answer for response in responses for answer in response.answers.values() if answer.error]


def test_a_key_in_another_header(server, config, tmp_path, monkeypatch):
    config.key, config.faults = "k", frozenset(["auth-x-api-key"])
    monkeypatch.setenv("GATEWAY_KEY", "k")
    settings = ModelSettings(api="systemone", url=server.url, headers={"x-api-key": "${GATEWAY_KEY}"})
    with Evaluator("jev", settings, root=tmp_path) as evaluator:
        assert evaluator.evaluate_one(AWKWARD).answers["polite"].answer
