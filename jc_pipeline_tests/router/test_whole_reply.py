"""Reading a whole reply: its answer, its confidence, and whether it differs from the logged one."""

import math

import pytest

from jc_pipeline.core.calls import ChatRequest, Message, ToolCall
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.questions import Question, Response, TokenLogprob
from jc_pipeline.core.secrets import REMOVED
from jc_pipeline.router.whole_reply import replies_differ, whole_answer


def choice_at(field, *options, **marks):
    question = Question("choice", "", options)
    return Choice(id=field, site="s", field=field, question=question, options_from="schema", approved=True, **marks)


def calling(*calls, text=""):
    return Message("assistant", text, [ToolCall(*call) for call in calls])


@pytest.mark.parametrize(
    ("reply", "differs"),
    [
        (calling(("book", {"why": "other words", "to": " Oslo", "seats": [1, 2.0]}), text="Booking now."), False),
        (calling(("book", {"why": "cheap", "to": "oslo", "seats": [1, 2]})), True),
        (calling(("book", {"why": "cheap", "to": "Oslo", "seats": [True, 2]})), True),
        (calling(("book", {"why": "cheap", "to": "Oslo", "seats": [1, 2], "class": "first"})), True),
        (calling(("book", {"to": "Oslo", "seats": [1, 2]})), True),
        (calling(*[("book", {"why": "cheap", "to": "Oslo", "seats": [1, 2]})] * 2), True),
        (calling(text="I would rather not."), True),
    ],
)
def test_arguments_count_and_prose_need_only_be_there(reply, differs):
    logged = calling(("book", {"to": "Oslo", "seats": [1, 2], "why": "cheap"}))
    assert replies_differ([choice_at("tool", "book", "reply", prose=("why",))], ChatRequest(), logged, reply) == differs


def test_a_written_reply_is_not_routed_unless_text_is_marked_as_prose():
    result = Response(message=calling(text="Your flight leaves at nine."))
    for prose, held_back in (((), True), (("text",), False)):
        choice = choice_at("tool", "book", "reply", prose=prose)
        answer = whole_answer(choice, [choice], ChatRequest(), result)
        assert (answer.answer, bool(answer.held_back)) == ("reply", held_back)


def test_a_reply_that_would_have_to_hold_a_secret_is_held_back():
    result = Response(message=calling(("book", {"to": "Oslo", "access_token": REMOVED})))
    choice = choice_at("tool", "book", "reply")
    assert "secret" in whole_answer(choice, [choice], ChatRequest(), result).held_back


def test_never_route_on_an_argument_holds_back_the_whole_call():
    site = [
        choice_at("tool", "book", "reply"),
        choice_at("argument:book.cabin", "first", "coach", never_route=("first",)),
    ]
    for cabin, held_back in (("coach", False), ("first", True)):
        answer = whole_answer(site[0], site, ChatRequest(), Response(message=calling(("book", {"cabin": cabin}))))
        assert (answer.answer, bool(answer.held_back)) == ("book", held_back)


def test_confidence_covers_what_is_compared_and_is_never_invented():
    choice = choice_at("json:next", "stop", "go", prose=("why",))
    pieces = {'{"why": "': 1, "it is ": 0.1, "late": 0.1, '", "next": "': 1, "stop": 0.8, '", "n": ': 1, "3}": 0.5}
    tokens = [TokenLogprob(token, math.log(share)) for token, share in pieces.items()]
    reply = calling(text="".join(pieces))
    assert whole_answer(
        choice, [choice], ChatRequest(), Response(message=reply, logprobs=tokens)
    ).confidence == pytest.approx(0.4)
    assert whole_answer(choice, [choice], ChatRequest(), Response(message=reply, finish_reason="length")).error

    tool = choice_at("tool", "book", "reply")
    remark_only = Response(message=calling(("book", {}), text="Sure"), logprobs=[TokenLogprob("Sure", 0)])
    assert whole_answer(tool, [tool], ChatRequest(), remark_only).confidence is None
    assert (
        whole_answer(tool, [tool], ChatRequest(), Response(message=calling(("book", {})), confidence=0.7)).confidence
        == 0.7
    )
