import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jc_pipeline.core.dialects.sse import reply_body

STREAM = "text/event-stream"


def stream_of(deltas, ended=True):
    events = [{"id": "c", "usage": None, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events += [{"choices": [{"index": 1, "delta": {"content": "another alternative"}}]}]
    events += [{"choices": [{"index": 0, "finish_reason": "stop"}]}, {"choices": [], "usage": {"x": 7}}] * ended
    return ": ping\n\n" + "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.text(min_size=1), max_size=5), st.lists(st.lists(st.text(), max_size=4), max_size=3), st.booleans())
def test_a_streamed_completion_is_put_back_together(words, calls, windows):
    deltas = [{"role": "assistant", "content": word} for word in words] or [{"role": "assistant", "content": None}]
    for index, pieces in enumerate(calls):
        deltas.append({"tool_calls": [{"index": index, "id": f"c{index}", "function": {"name": "f", "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "id": None, "function": {"arguments": piece}}]} for piece in pieces]
    body = reply_body(
        (stream_of(deltas) + "data: [DONE]\n\n").replace("\n", "\r\n" if windows else "\n").encode(), STREAM
    )
    assert (body["id"], body["content"], body["usage"]) == ("c", "".join(words), {"x": 7})
    assert [call["arguments"] or "" for call in body["tool_calls"]] == list(map("".join, calls))


def test_calls_that_share_an_index_are_told_apart_by_their_ids():
    deltas = [
        {"tool_calls": [{"index": 0, "id": name, "function": {"name": name, "arguments": "{}"}}]} for name in "ab"
    ]
    calls = reply_body(stream_of(deltas).encode(), STREAM)["tool_calls"]
    assert [(call["name"], call["arguments"]) for call in calls] == [("a", "{}"), ("b", "{}")]


@pytest.mark.parametrize(
    ("content", "media_type"),
    [
        (stream_of([{"content": "bil"}], ended=False), STREAM),
        ('data: {"error": {"message": "overloaded"}}\n\ndata: [DONE]\n\n', STREAM),
        ('data: {"type": "message_start", "message": {}}\n\n', STREAM),
        ("", STREAM),
        ('{"error": {"message": "no"}}', "application/json"),
        ("[]", "application/json"),
    ],
)
def test_an_error_or_half_a_reply_is_no_reply(content, media_type):
    with pytest.raises(ValueError):
        reply_body(content.encode(), media_type)
