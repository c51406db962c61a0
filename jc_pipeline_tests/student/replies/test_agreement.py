"""What counts as agreeing, and which tools are proposed as look-ups."""

import pytest

from jc_pipeline.choices.detect.look_ups import is_look_up
from jc_pipeline.core.agreement import agrees
from jc_pipeline.core.calls import Message
from jc_pipeline_tests.student.replies.talks import calls, says

A, B, BOTH = calls("get", {"id": 1}), calls("get", {"id": 2}), calls("get", {"id": 2.0}, {"id": 1})
PAY, WORDS = calls("pay", {"id": 1}), says("Done.")


@pytest.mark.parametrize(
    ("proposed", "replies", "verdict"),
    [
        (A, [A], True),
        (A, [B, A], True),
        (A, [BOTH], True),
        (BOTH, [A, B], True),
        (BOTH, [A, WORDS, B], False),
        (A, [B, PAY, A], False),
        (A, [Message("assistant", tool_calls=PAY.tool_calls + A.tool_calls)], False),
        (A, [B], None),
        (A, [calls("get", {"id": True}), WORDS], False),
        (PAY, [PAY], True),
        (PAY, [A, PAY], False),
        (PAY, [calls("pay", {"id": 1}, {"id": 2})], False),
        (calls("pay", {"id": 2}, {"id": 1}), [calls("pay", {"id": 1}, {"id": 2})], False),
        (WORDS, [says("Done.\n")], True),
        (WORDS, [A, WORDS], False),
        (says('{"a": 1, "b": 2}'), [says('{"b":2,"a":1}')], True),
        (says("Action: get[x]"), [says("Thought: first y\nAction: get[y]"), says("Thought: so\nAction: get[x]")], True),
        (says("Action: get[x]"), [says("Action: finish[x]")], False),
    ],
)
def test_agreement(proposed, replies, verdict):
    assert agrees(proposed, replies, {"get"}) is verdict


def test_in_doubt_a_tool_writes():
    reads = "get_order getUserDetails calendar_search_events list_files check_status search visits_count get_email"
    writes = """check_in check_out check_guest_in get_refund search_and_replace get_or_create_user frobnicate
        send_email mark_read share_list email_list run_query delete_search get_lock set_status cash_check"""
    assert [name for name in reads.split() if not is_look_up(name)] == []
    assert [name for name in writes.split() if is_look_up(name)] == []


def test_hints_and_descriptions():
    assert is_look_up("weather", read_only_hint=True)
    assert is_look_up("weather", "Gets the forecast for a city.")
    assert not is_look_up("get_order", read_only_hint=False)
    assert not is_look_up("delete_order", read_only_hint=True)
    assert not is_look_up("get_message", "Gets the oldest message and removes it from the queue.")
