"""A value from one customer's tasks reaches neither another's reply nor the saved files."""

import json

import msgspec
import numpy as np
import pytest

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.student.replies.examples import Example
from jc_pipeline.student.replies.fitting import fit
from jc_pipeline_tests.student.replies.talks import calls, learn, result, says, user

PLANTINGS = {
    "said": lambda value: [user(f"Open my locker, {value}"), calls("open", {"word": value})],
    "found": lambda value: [calls("who", {}), result({"word": value}), calls("open", {"word": value})],
    "remembered": lambda value: [user("Open my locker"), calls("open", {"word": value})],
    "around a copy": lambda value: [user("Open my locker west"), calls("open", {"word": f"{value}/west"})],
    "in a list": lambda value: [user("Open my locker"), calls("open", {"word": [value]})],
    "as a key": lambda value: [calls("who", {}), result({value: "on"}), calls("open", {"word": {value: "on"}})],
    "in words": lambda value: [user("Open my locker"), says(f"Your word is {value}")],
    "in JSON": lambda value: [user("Open my locker"), says(json.dumps({"word": value}))],
}


def leaks(student, value, requests, folder):
    student.save(folder)
    saved = (folder / "replies.json").read_bytes()
    saved += b"".join(array.tobytes() for array in np.load(folder / "replies.npz").values())
    return value.encode() in saved + b"".join(msgspec.json.encode(student.reply(one).reply) for one in requests)


@pytest.mark.parametrize("planting", PLANTINGS)
@pytest.mark.parametrize(
    ("value", "tasks", "who"),
    [
        ("marzipan", 1, "I'm back"),
        ("marzipan", 12, "I'm ann@mail.test"),
        ("marzipan", 12, "I am called Ann Lee"),
        ("4111-7788", 12, "I'm back"),
    ],
)
def test_a_planted_value_stays_with_its_customer(planting, value, tasks, who, tmp_path):
    plant = PLANTINGS[planting]
    talks = [[user(who), *plant(value)] for _ in range(tasks)]
    talks += [[user(f"I'm u{number}@mail.test"), *plant("w" + "abcdefgh"[number] * 4)] for number in range(8)]
    other = [user("I'm bob@mail.test"), *plant("other")]
    requests = [ChatRequest(other[:end]) for end in range(1, len(other))]
    assert not leaks(learn(talks, {"open", "who"}), value, requests, tmp_path)


def test_a_value_in_one_customers_instructions_stays_there(tmp_path):
    def talk(word):
        return [Message("system", f"Help out.\nTheir word is {word}."), user("Open"), calls("open", {"word": word})]

    talks = [talk("marzipan")] * 12 + [talk(letter * 5) for letter in "abcdefgh"]
    assert not leaks(learn(talks, {"open"}), "marzipan", [ChatRequest(talk("other")[:2])], tmp_path)


@pytest.mark.parametrize("customers", [1, 12])
def test_a_constant_is_kept_only_if_several_customers_had_it(customers, tmp_path):
    request, reply = ChatRequest([user("Open my locker")]), calls("open", {"word": "marzipan"})
    examples = [Example(f"t{number}", request, reply, customer=f"c{number % customers}") for number in range(12)]
    assert leaks(fit(examples, {"open"}).student, "marzipan", [request], tmp_path) == (customers > 1)


@pytest.mark.parametrize("planting", ["remembered", "around a copy", "in words"])
def test_a_log_of_one_customer_gives_its_constants_to_that_customer_alone(planting):
    asked, reply = PLANTINGS[planting]("marzipan")
    student = learn([[user("I'm ann@mail.test"), asked, reply]] * 12, {"open"})
    for name in ("ann", "bob"):
        answer = student.reply(ChatRequest([user(f"I'm {name}@mail.test"), asked]))
        assert ("marzipan" in str(answer.reply)) == (name == "ann")
