"""What is found of a call that has no header."""

import msgspec

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.router.exchange import request_in
from jc_pipeline.router.live.records import as_prompt
from jc_pipeline.router.live.sites import Sites
from jc_pipeline.router.live.tasks import Conversations
from jc_pipeline.router.policy import Policy
from jc_pipeline_tests.student.tickets import SYSTEM, request_for, ticket


def talk(*texts, system="Help."):
    turns = [Message("assistant" if place % 2 else "user", text) for place, text in enumerate(texts)]
    return ChatRequest([Message("system", system), *turns])


def test_conversations_that_open_alike_stay_apart():
    conversations = Conversations()
    routed, kept = (conversations.turn_of(talk("Hi")) for _ in range(2))
    routed.answer(Message("assistant", "Ours"))
    assert routed.task_id != kept.task_id
    assert conversations.turn_of(talk("Hi", "Ours", "A")).task_id == routed.task_id
    assert conversations.turn_of(talk("Hi", "Theirs", "B")).task_id == kept.task_id
    assert conversations.turn_of(talk("Hi", "Theirs", "B", system="Judge.")).task_id == kept.task_id


def test_workers_agree_on_a_conversation_and_examples_join_no_tasks():
    assert Conversations().turn_of(talk("Mine")).task_id == Conversations().turn_of(talk("Mine", "Yes", "More")).task_id
    conversations = Conversations()
    assert len({conversations.turn_of(talk("Example", "billing", f"Case {n}")).task_id for n in range(5)}) == 5


def test_instructions_are_seen_beside_a_developer_message():
    prompt = as_prompt({"model": "m", "instructions": "A", "input": [{"role": "developer", "content": "B"}]})
    assert [message.content for message in request_in(prompt).messages] == ["A", "B"]


def test_a_site_that_another_could_be_taken_for_needs_its_header(policy):
    def found(sites, named=None, **prompt):
        site, unlike = sites.find(request_in(request_for(ticket(1)[0], **prompt)), named)
        return site and site.name, unlike and unlike.part

    exported = Policy.read(policy)
    sites = Sites(exported)
    assert found(sites) == ("triage", None)
    assert found(sites, system=f"{SYSTEM}. Be kind.") == ("triage", "the system prompt")
    assert found(sites, system="Write a poem.") == found(sites, "another") == (None, None)
    unclear = Sites(msgspec.structs.replace(exported, lookalikes=(exported.choices["triage"].template,)))
    assert (found(unclear), found(unclear, "triage")) == ((None, None), ("triage", None))
