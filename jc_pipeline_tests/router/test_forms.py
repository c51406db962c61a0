"""A reply that is written from answers has the form of the main model's own, and nothing of any task's."""

import json

import pytest

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.review.reviewed import reviewed_choices
from jc_pipeline.core.calls import ChatRequest, Message, Tool, ToolCall
from jc_pipeline.policy.reply_forms import learn_form
from jc_pipeline.router.exchange import request_in
from jc_pipeline.router.forms import ReplyForm, Unwritable, meets, written
from jc_pipeline_tests.student.tickets import TOPICS, add_calls, new_study, request_for, ticket

TEAM = {"type": "string", "enum": list(TOPICS)}
HAND_OVER = {"type": "object", "properties": {"note": {"type": "string"}, "team": TEAM}, "required": ["note", "team"]}
TOOL = {"tools": [{"type": "function", "function": {"name": "hand_over", "parameters": HAND_OVER}}]}
FORMS = {
    "plain": lambda team, _why: team.upper(),
    "first": lambda team, why: f"{team.title()} - {why}",
    "last": lambda team, why: f"{why}\nSo it is **{team}**",
    "fenced": lambda team, why: f'```json\n{{"why": "{why}", "pick": {{"team": "{team.title()}"}}}}\n```',
    "tags": lambda team, why: f"<Why>{why}</Why>\n<Team>{team}</Team>",
    "lines": lambda team, why: f"Why: {why}\nTeam: {team.title()}",
    "argument": lambda team, why: {"tool_calls": [{"name": "hand_over", "arguments": {"note": why, "team": team}}]},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    def calls():
        for site, form in FORMS.items():
            for number in range(40):
                text, team = ticket(number)
                reply = form(team, f"The customer wrote that {text.lower()}, which settles the matter")
                more = TOOL | {"tool_choice": "required"} if site == "argument" else {}
                yield {"task_id": f"t{number}", "site": site, **request_for(text), **more, "output": reply}

    study = new_study(tmp_path_factory.mktemp("forms"))
    add_calls(study, calls())
    study.choices_file.write_text(
        study.choices_file.read_text().replace("\n    field:", "\n    rest_unused: true\n    field:")
    )
    build_cases(study)
    return study


@pytest.mark.parametrize("site", FORMS)
def test_the_form_is_the_main_models(study, site):
    choices = [choice for choice in reviewed_choices(study).values() if choice.site == site]
    form, request = learn_form(study, choices), request_in(request_for("Hello") | (TOOL if site == "argument" else {}))
    [choice] = choices
    option = next(option for option in choice.question.options if option.lower() == "login")
    reply, expected = written(form, [(choice, option)], request), FORMS[site]("login", "(not generated)")
    if site == "argument":
        assert [{"name": call.name, "arguments": call.arguments} for call in reply.tool_calls] == expected["tool_calls"]
    else:
        assert reply.content == expected.replace("So it is ", "")
    assert meets(request, reply)
    assert "customer" not in repr(form)


def test_an_option_whose_spelling_was_never_seen_is_not_guessed(study):
    choice = reviewed_choices(study)["plain"]
    first, second, _ = choice.question.options
    assert written(ReplyForm({"text": {first: first}}), [(choice, second)], ChatRequest()).content == second
    with pytest.raises(Unwritable):
        written(ReplyForm({"text": {first: f"{first}!"}}), [(choice, second)], ChatRequest())


def test_a_reply_that_the_provider_could_not_have_given_is_refused():
    def calling(name="hand_over", **arguments):
        return Message("assistant", tool_calls=[ToolCall(name, arguments)])

    tools, valid = [Tool("hand_over", "", HAND_OVER)], {"note": "", "team": "login"}
    assert meets(ChatRequest(tools=tools), calling(**valid))
    assert meets(ChatRequest(response_schema=HAND_OVER), Message("assistant", json.dumps(valid)))
    for request, reply in (
        (ChatRequest(tools=tools), calling(team="login")),
        (ChatRequest(tools=tools), calling("refund", **valid)),
        (ChatRequest(tools=tools, tool_choice="none"), calling(**valid)),
        (ChatRequest(tools=tools, tool_choice="required"), Message("assistant", "login")),
        (ChatRequest(response_schema=HAND_OVER), Message("assistant", '{"team": "login"}')),
        (ChatRequest(response_schema={}), Message("assistant", "login")),
    ):
        assert not meets(request, reply)
