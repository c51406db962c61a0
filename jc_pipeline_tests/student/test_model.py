import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jc_pipeline.core.questions import Question
from jc_pipeline.models.failures import ModelUnavailable
from jc_pipeline.student.model import UNFAMILIAR, Student, stored_version
from jc_pipeline.student.ridge import solve
from jc_pipeline.student.training import Example, Unfittable, train
from jc_pipeline_tests.student.tickets import TOPICS, ticket

TEAMS = Question("choice", "Which team?", tuple(TOPICS))
YES_NO = Question("noul", "Go on?", ("true", "false"))


def trained(question, pairs):
    examples = [Example(f"t{number}", *pair) for number, pair in enumerate(pairs)]
    return train(question, examples, lambda: None, "encoder-off")


def agreement(student, question, pairs):
    return np.mean([student.answer(state, question).answer == reference for state, reference in pairs])


@pytest.fixture(scope="module")
def student():
    return trained(TEAMS, map(ticket, range(300))).student


def test_it_is_sure_where_the_topic_is_named_and_not_where_it_is_a_guess(student):
    tickets = list(map(ticket, range(1000, 1400)))
    named = [(text, team) for text, team in tickets if "thing" not in text]
    assert agreement(student, TEAMS, named) == 1
    assert np.mean([student.answer(text, TEAMS).confidence for text, _ in named]) > 0.95
    assert np.mean([student.answer(text, TEAMS).confidence for text, _ in tickets if "thing" in text]) < 0.6


@pytest.mark.parametrize("state", ["", "Где моя посылка?", "SELECT * FROM users WHERE 1=1", {"size": 3}])
def test_unfamiliar_input_is_held_back(student, state):
    assert student.answer(state, TEAMS).held_back == UNFAMILIAR


def test_tomorrows_ticket_numbers_are_not_unfamiliar():
    student = trained(TEAMS, map(ticket, range(100_000, 100_300))).student
    assert sum(student.answer(ticket(n)[0], TEAMS).held_back is not None for n in range(987_000, 987_300)) <= 3
    assert student.answer("Wo ist meine Bestellung geblieben (ref 987000)", TEAMS).held_back == UNFAMILIAR


def test_it_answers_among_the_options_on_offer(student):
    text = "Hello, my invoice looks wrong (ref 7)"
    answer = student.answer(text, TEAMS.offering(["login", "sales", "delivery"]))
    assert list(answer.probabilities) == ["login", "sales", "delivery"]
    assert answer.probabilities["sales"] == 0
    assert student.answer(text, TEAMS.offering(["login"])).probabilities == {"login": 1.0}
    assert student.answer(text, TEAMS.offering(["sales"])).error


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=20),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["role", "content", "tool_calls", "name", "x"]), inner, max_size=4)
    ),
    max_leaves=12,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(JSON)
def test_any_state_gets_a_proper_answer(student, state):
    answer = student.answer(state, TEAMS)
    assert sum(answer.probabilities.values()) == pytest.approx(1)
    assert answer.confidence == max(answer.probabilities.values())


def test_a_conversation_is_read_by_its_last_turns_and_its_structure():
    def conversation(number):
        dice = random.Random(number)
        tool, status = dice.choice(["search", "book"]), dice.choice(["found it", "nothing here"])
        noise = [{"role": "user", "content": dice.choice(["found it", "nothing here"])} for _ in range(4)]
        turns = [
            *noise,
            {"role": "assistant", "content": f'{tool}({{"id":{number}}})'},
            {"role": "tool", "content": status},
        ]
        return turns, str(tool == "search" and status == "nothing here").lower()

    student = trained(YES_NO, map(conversation, range(200))).student
    assert agreement(student, YES_NO, map(conversation, range(500, 600))) == 1


def test_a_record_is_read_by_field_and_by_size_in_any_order_of_keys():
    def order(number):
        dice = random.Random(number)
        amount, cities = round(2 ** dice.uniform(2, 12), 2), dice.sample(["Oslo", "Lima", "Pune"], 2)
        return {"from": cities[0], "to": cities[1], "amount": amount}, str(amount > 255 or cities[1] == "Oslo").lower()

    student = trained(YES_NO, map(order, range(400))).student
    assert agreement(student, YES_NO, map(order, range(500, 700))) > 0.95
    state, _ = order(1)
    assert student.answer(state, YES_NO) == student.answer(dict(reversed(state.items())), YES_NO)


def test_left_out_scores_equal_those_of_a_fit_without_the_task():
    dice = np.random.default_rng(0)
    points, targets = dice.normal(size=(30, 8)).astype("f"), dice.normal(size=(30, 3)).astype("f")
    kernel, tasks = points @ points.T, np.split(dice.permutation(30), [1, 2, 7, 20])
    _, scores = solve(kernel.copy(), 0.5, targets, tasks)
    for rows in tasks:
        rest = np.setdiff1d(np.arange(30), rows)
        weights = np.linalg.solve(kernel[np.ix_(rest, rest)] + 0.5 * np.eye(len(rest)), targets[rest])
        assert scores[rows] == pytest.approx(kernel[np.ix_(rows, rest)] @ weights, abs=1e-3)


def test_a_task_does_not_vouch_for_itself():
    dice = random.Random(0)
    teams = [dice.choice(TEAMS.options) for _ in range(60)]
    examples = [
        Example(f"t{task}", f"word{task}x{task} turn {turn}", teams[task]) for task in range(60) for turn in range(5)
    ]
    assert train(TEAMS, examples, lambda: None, "").disagreed.mean() > 0.3


def test_answers_off_the_menu_lower_its_confidence():
    pairs = [(text, "(unreadable)" if "parcel" in text else team) for text, team in map(ticket, range(500))]
    student = trained(TEAMS, pairs).student
    assert student.answer("About the parcel is missing (ref 9)", TEAMS).confidence < 0.6
    assert student.answer("About the courier is missing (ref 9)", TEAMS).confidence > 0.9


@pytest.mark.parametrize(
    ("pairs", "reason"),
    [
        ([], "has 0"),
        ([("a", "login"), ("b", "billing")], "has 2"),
        ([(f"text {n}", "login") for n in range(9)], "only the answer 'login'"),
        ([(f"text {n}", "other") for n in range(9)], "no answer that is among the options"),
    ],
)
def test_data_that_teach_nothing_give_a_reason(pairs, reason):
    with pytest.raises(Unfittable, match=reason):
        trained(TEAMS, pairs)


def test_it_is_saved_without_pickle_and_answers_without_scipy(student, tmp_path):
    student.save(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["student.json", "weights.npz"]
    loaded = Student.load(tmp_path)
    assert loaded.version == student.version == stored_version(tmp_path)
    assert all(loaded.answer(text, TEAMS) == student.answer(text, TEAMS) for text, _ in map(ticket, range(900, 950)))
    code = "import sys, jc_pipeline.student.model; print(sorted({'scipy', 'sklearn'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"

    arrays = dict(np.load(tmp_path / "weights.npz"))
    np.savez(tmp_path / "weights.npz", **arrays | {"blend": arrays["blend"] * 2})
    assert stored_version(tmp_path) not in (None, student.version)
    np.savez(tmp_path / "weights.npz", **arrays | {"blend": np.array([{}], dtype=object)})
    with pytest.raises(ModelUnavailable, match="no readable student"):
        Student.load(tmp_path)
