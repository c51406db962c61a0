import json
import math
import random

import pytest

from jc_pipeline.core.calls import ChatRequest, Message, Tool
from jc_pipeline.core.errors import InputError
from jc_pipeline.student.replies.drafting import NOT_ALLOWED
from jc_pipeline.student.replies.schemas import enum_at, is_valid
from jc_pipeline_tests.student.replies.talks import calls, learn, made, result, says, user


def order_talk(number, at_once):
    orders = [f"X{number}{at}77" for at in range(2 + number % 3)]
    talk = [user(f"I am u{number}@mail.test"), calls("find", {"email": f"u{number}@mail.test"}), result(orders)]
    if at_once:
        talk += [calls("get", *({"id": order} for order in orders)), *(result({"ok": True}) for _ in orders)]
    else:
        talk += [turn for order in orders for turn in (calls("get", {"id": order}), result({"ok": True}))]
    return [*talk, says(f"You have {orders}.")]


def test_a_list_is_walked_to_its_end_and_no_further():
    student = learn([order_talk(number, False) for number in range(10, 50)], {"find", "get"})
    talk = order_talk(902, False)
    for at in range(1, len(talk) - 1, 2):
        assert made(student, *talk[:at]) == [(call.name, call.arguments) for call in talk[at].tool_calls]
    assert not student.reply(ChatRequest(talk[:-1])).confidence > 0.5


def test_calls_are_made_at_once_where_the_main_model_does():
    student = learn([order_talk(number, True) for number in range(10, 50)], {"find", "get"})
    talk = order_talk(902, True)
    assert sorted(made(student, *talk[:3]), key=str) == [("get", call.arguments) for call in talk[3].tool_calls]


def test_values_are_rewritten_as_the_main_model_rewrites_them():
    def talk(number, day, month, name):
        arguments = {"ref": f"#B{number}", "on": f"{day:02}/{month:02}/2031", "guests": day % 5 + 2, "lang": "en-GB"}
        return [
            Message("system", "Today is 2031-01-09."),
            user(f"Booking b{number} is on {name} {day}th, for {day % 5 + 2} people"),
            calls("look", arguments),
        ]

    student = learn([talk(7000 + day, day, 3, "March") for day in range(4, 30)], {"look"})
    *asked, wanted = talk(9313, 17, 11, "November")
    assert made(student, *asked) == [("look", wanted.tool_calls[0].arguments)]


def test_a_json_reply_gets_its_label_and_its_id():
    def talk(number):
        wish, label = [("money back for", "refund"), ("whereabouts of", "tracking")][number % 2]
        return [
            user(f"I want the {wish} R{number}."),
            says(json.dumps({"label": label, "about": {"id": f"R{number}"}})),
        ]

    student = learn(map(talk, range(5000, 5040)))
    for asked, wanted in map(talk, (8000, 8001)):
        answer = student.reply(ChatRequest([asked]))
        assert json.loads(answer.reply.content) == json.loads(wanted.content)
        assert answer.confidence > 0.8


@pytest.mark.parametrize("form", ["Action: search[{}]", "Action: search\nAction Input: {}"])
def test_react_actions_are_written_as_text(form):
    def talk(number):
        return [
            user(f'Who directed "Film no {number}"?'),
            says(f"Thought: hm, {number}.\n" + form.format(f"Film no {number}")),
            user(f"Observation: see entry E{number}9"),
            says("Thought: on.\n" + form.format(f"E{number}9")),
        ]

    student = learn(map(talk, range(30)), {"search"})
    assert student.reply(ChatRequest(talk(777)[:1])).reply.content == form.format("Film no 777")
    assert student.reply(ChatRequest(talk(777)[:3])).reply.content == form.format("E7779")


CANCELS = [[user(f"Cancel K{number}"), calls("cancel", {"id": f"K{number}"})] for number in range(1000, 1020)]


def test_a_write_gets_arguments_only_where_it_is_allowed():
    answer = learn(CANCELS).reply(ChatRequest([user("Cancel K4242")]))
    assert (answer.reply, math.isnan(answer.confidence), answer.held_back) == (None, True, NOT_ALLOWED)
    assert made(learn(CANCELS, allowed={"cancel"}), user("Cancel K4242")) == [("cancel", {"id": "K4242"})]


def test_the_request_decides_what_may_be_called():
    student, asked = learn(CANCELS, allowed={"cancel"}), user("Cancel K4242")

    def tools(**schema):
        return [Tool("cancel", parameters=schema)]

    assert made(student, asked, tools=tools(required=["id"]))
    assert not made(student, asked, tools=tools(required=["id", "why"]))
    assert not made(student, asked, tools=tools(properties={"id": {"type": "integer"}}))
    assert not made(student, asked, tools=[Tool("other")])
    assert not made(student, asked, tool_choice="none")


def test_confidence_ranks_a_sure_tool_above_a_coin_toss():
    chance = random.Random(0)
    talks = [[user(f"Show S{number}"), calls("show", {"id": f"S{number}"})] for number in range(1000, 1060)]
    talks += [[user("Surprise me"), calls(chance.choice(["joke", "poem"]), {})] for _ in range(60)]
    student = learn(talks, {"show", "joke", "poem"})
    sure, unsure = (student.reply(ChatRequest([user(text)])).confidence for text in ("Show S9999", "Surprise me"))
    assert sure > 0.9 > 0.7 > unsure


def test_too_little_to_learn_from():
    with pytest.raises(InputError, match="two tasks"):
        learn(CANCELS[:1])
    chat = learn([[user(f"Hi {number}"), says(f"Words of my own, {number * 7919}")] for number in range(3)])
    assert chat.reply(ChatRequest([user("Hi")])).reply is None


@pytest.mark.parametrize(
    "messages",
    [
        [],
        [result({"a": 1})],
        [user("Cancel K1 on February 31 or 99/99/2020 \ud83d")],
        [user("[" * 5000), calls("cancel", "not json"), Message("tool", "[" * 5000)],
        [user("x"), calls("cancel", [1, {"a": None}]), result([[], {}, None, 1e300])],
        [user("A" * 200_000 + " 1" * 200_000)],
    ],
)
def test_odd_requests_get_an_answer_or_a_reason(messages):
    answer = learn(CANCELS[:6], allowed={"cancel"}).reply(ChatRequest(messages))
    assert (answer.reply is None) == (answer.held_back is not None) == math.isnan(answer.confidence)


SCHEMA = {
    "type": "object",
    "$defs": {"size": {"enum": ["s", "m"]}},
    "properties": {
        "size": {"anyOf": [{"$ref": "#/$defs/size"}, {"type": "null"}]},
        "count": {"type": "integer", "minimum": 1},
        "tags": {"type": "array", "items": {"type": "string", "pattern": "^#"}, "maxItems": 2},
        "odd": {"not": {"type": "string"}},
    },
    "additionalProperties": False,
}


def test_schemas():
    assert enum_at(("size",), SCHEMA) == ["s", "m", None]
    assert enum_at(("count",), SCHEMA) == []
    assert is_valid({"size": None, "count": 2, "tags": ["#a"]}, SCHEMA)
    wrong = [{"size": "l"}, {"count": 0}, {"count": True}, {"tags": ["a"]}, {"tags": ["#"] * 3}, {"odd": 1}, {"x": 1}]
    assert not any(is_valid(value, SCHEMA) for value in wrong)
    assert not is_valid({}, {"$ref": "#"})


@pytest.mark.parametrize("allowed", [(), ("cancel",)])
def test_a_write_spelt_as_json_needs_leave_too(allowed):
    talks = [[asked, says(json.dumps({"tool": "cancel", "args": it.tool_calls[0].arguments}))] for asked, it in CANCELS]
    reply = learn(talks, allowed=allowed).reply(ChatRequest([user("Cancel K4242")])).reply
    assert (reply is not None and "K4242" in reply.content) == bool(allowed)
