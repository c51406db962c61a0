"""Coding agents' logs and other trajectories. All are synthetic, in the shapes that those programs write."""

import json

import pytest

from jc_pipeline.study.schemas.traces import SCORES
from jc_pipeline.traces import importing
from jc_pipeline.traces.payloads import logged_calls
from jc_pipeline_tests.traces.exports import add, exchanges, lines, problems, steps, stored

ASK, RESULT, DONE = "Count the tests", "12 tests", "There are 12."
WHEN = "2026-03-01T09:00:00Z"
USE = {"type": "tool_use", "id": "c1", "name": "shell", "input": {"cmd": "ls"}}
CALL = {"id": "c1", "type": "function", "function": {"name": "shell", "arguments": '{"cmd": "ls"}'}}
CHAT = [
    {"role": "user", "content": ASK},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": RESULT},
    {"role": "assistant", "content": DONE},
]
ITEMS = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": ASK}]},
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c1", **CALL["function"]},
    {"type": "function_call_output", "call_id": "c1", "output": RESULT},
    {"type": "reasoning", "summary": []},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]},
]


def claude(role, content, reply=None, tokens=0, **more):
    usage = {
        "input_tokens": 3,
        "cache_read_input_tokens": 90,
        "cache_creation_input_tokens": 7,
        "output_tokens": tokens,
    }
    facts = {"id": reply, "type": "message", "model": "claude-sonnet-4-5", "usage": usage} if reply else {}
    message = {"role": role, "content": content, **facts}
    return {"type": role, "sessionId": "s", "timestamp": WHEN, "message": message, **more}


def codex(kind, payload):
    return {"timestamp": WHEN, "type": kind, "payload": payload}


def counted(total, tokens):
    usage = {"input_tokens": 100, "cached_input_tokens": 90, "cache_write_input_tokens": 7, "output_tokens": tokens}
    return codex("event_msg", {"type": "token_count", "info": {"total_token_usage": total, "last_token_usage": usage}})


CLAUDE = [
    {"type": "summary", "summary": "Tests"},
    claude("user", ASK),
    claude("assistant", [{"type": "thinking", "thinking": "Hm."}], "m1", 1),
    claude("assistant", [USE], "m1", 20),
    {"type": "progress", "data": {"type": "hook"}},
    claude("user", [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}]),
    claude("assistant", [{"type": "text", "text": DONE}], "m2", 5),
]
CODEX = [
    codex("session_meta", {"id": "s"}),
    codex("turn_context", {"model": "gpt-5"}),
    *(codex("response_item", item) for item in ITEMS[:4]),
    counted(1, 20),
    *(codex("response_item", item) for item in ITEMS[4:]),
    counted(1, 20),
    counted(2, 5),
]
ABOUT = {"tool_call_id": "c1", "model_response": {"id": "r1", "choices": [{"message": CHAT[1]}]}}
ATIF_CALL = {"tool_call_id": "c1", "function_name": "shell", "arguments": {"cmd": "ls"}}
WRITTEN = json.dumps({"name": "shell", "arguments": {"cmd": "ls"}})
SHAPES = {
    "claude": CLAUDE,
    "codex": CODEX,
    "a message a line": CHAT,
    "items": [{"messages": ITEMS}],
    "under history": [{"trajectory": [{"action": "ls", "observation": RESULT}], "history": CHAT}],
    "nested": [{"run": {"prompts": [CHAT[:2], CHAT]}}],
    "listed events": [{"lines": CLAUDE}],
    "copilot": [
        {"type": "session.start", "data": {"sessionId": "s"}},
        {"type": "user.message", "data": {"content": ASK}},
        {
            "type": "assistant.message",
            "data": {"content": "", "toolRequests": [{"toolCallId": "c1", **CALL["function"]}]},
        },
        {"type": "tool.execution_complete", "data": {"toolCallId": "c1", "result": {"content": RESULT}}},
        {"type": "assistant.message", "data": {"content": DONE}},
    ],
    "openhands": [
        {"source": "user", "action": "message", "args": {"content": ASK}},
        {"source": "environment", "observation": "agent_state_changed", "content": ""},
        {"source": "agent", "action": "run", "tool_call_metadata": ABOUT},
        {"source": "agent", "observation": "run", "content": RESULT, "tool_call_metadata": ABOUT},
        {"source": "agent", "action": "message", "args": {"content": DONE}},
    ],
    "gemini": [
        {
            "messages": [
                {"type": "user", "content": ASK},
                {"type": "info", "content": "Signed in"},
                {
                    "type": "gemini",
                    "content": "",
                    "toolCalls": [{"name": "shell", "args": {"cmd": "ls"}, "result": RESULT}],
                },
                {"type": "gemini", "content": DONE},
            ]
        }
    ],
    "atif": [
        {
            "schema_version": "ATIF-v1.5",
            "agent": {"model_name": "m"},
            "steps": [
                {"source": "user", "message": ASK},
                {"source": "agent", "tool_calls": [ATIF_CALL], "observation": {"results": [{"content": RESULT}]}},
                {"source": "agent", "message": DONE},
            ],
        }
    ],
    "sharegpt": [
        {
            "conversations": [
                {"from": role, "value": value}
                for role, value in (("human", ASK), ("function_call", WRITTEN), ("observation", RESULT), ("gpt", DONE))
            ]
        }
    ],
    "typed values": [
        {
            "messages": [
                {
                    "role": turn["role"],
                    "content": [
                        {"type": "text" if turn["content"] else "tool_call", "value": turn["content"] or WRITTEN}
                    ],
                }
                for turn in CHAT
            ]
        }
    ],
    "result with no role": [{"messages": [*CHAT[:2], {"content": RESULT, "additional_kwargs": {}}, CHAT[3]]}],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_two_calls(study, shape):
    assert add(study, lines(*SHAPES[shape])).tasks == 1
    assert exchanges(study) == [([("user", ASK)], ""), ([("user", ASK), ("assistant", ""), ("tool", RESULT)], DONE)]
    [asked] = next(logged_calls(study)).reply.tool_calls
    assert (asked.name, asked.arguments) == ("shell", {"cmd": "ls"})
    assert steps(study, "name", kind="tool") == [("shell",)]
    assert not any("skipped" in message for _line, message in problems(study))


@pytest.mark.parametrize(("log", "model"), [(CLAUDE, "claude-sonnet-4-5"), (CODEX, "gpt-5")])
def test_usage_that_is_logged_again_counts_once(study, log, model):
    add(study, lines(*log))
    used = steps(study, "model", "input_tokens", "cached_tokens", "output_tokens", kind="llm")
    assert used == [(model, 100, 90, 20), (model, 100, 90, 5)]


def test_a_growing_log_adds_its_new_calls_and_a_subagent_has_its_own_prompts(study):
    add(study, lines(*CLAUDE[:4]))
    aside = [claude("user", "Look", agentId="a"), claude("assistant", "Seen", "m9", agentId="a")]
    summary = add(study, lines(*CLAUDE[:4], *aside, *CLAUDE[4:]))
    assert (summary.calls, summary.traces, summary.tasks) == (3, 2, 1)
    assert ([("user", "Look")], "Seen") in exchanges(study)


def test_a_long_log_is_not_cut_between_batches(study, monkeypatch):
    monkeypatch.setattr(importing, "BATCH_BYTES", 1)
    padding = [{"type": "progress", "data": "x" * 2**20}] * 10
    add(study, lines(*CLAUDE[:4], *padding, *CLAUDE[4:]))
    assert [len(prompt) for prompt, _reply in exchanges(study)] == [1, 3]


def test_conversations_with_one_id_are_one_task_only_if_they_open_alike(study):
    def chat(opening, reply, **ids):
        return {**ids, "messages": [{"role": "user", "content": opening}, {"role": "assistant", "content": reply}]}

    assert add(study, lines(chat("a", "x", id="root"), chat("b", "x", id="root"), chat("a", "y", id="root"))).tasks == 2
    assert add(study, lines(chat("c", "x", id="root")), "more").tasks == 3
    assert add(study, lines(chat("d", "x", task_id="t"), chat("e", "x", task_id="t")), "named").tasks == 4


def test_turns_of_an_unknown_role_are_reported(study):
    add(study, lines({"messages": [CHAT[0], {"role": "Surfer", "content": "I clicked."}, CHAT[3]]}))
    assert "unknown role 'Surfer'" in problems(study)[0][1]


def test_a_sample_of_inspect_gives_its_calls_and_score_but_not_its_target(study):
    reply = {
        "model": "m",
        "choices": [{"message": CHAT[3]}],
        "usage": {"input_tokens": 4, "output_tokens": 2, "input_tokens_cache_read": 6, "total_tokens": 12},
    }
    events = [{"event": "model", "input": [{"role": "user", "content": "attachment://1"}], "output": reply}]
    sample = {"id": 1, "epoch": 1, "target": "walrus", "events": events, "attachments": {"1": ASK}}
    add(study, lines({"eval": {}, "samples": [sample | {"scores": {"match": {"value": "C"}}}]}))
    assert exchanges(study) == [([("user", ASK)], DONE)]
    assert steps(study, "input_tokens", "cached_tokens") == [(10, 6)]
    assert study.tables.read(SCORES)["value"].to_list() == [1.0]
    assert b"walrus" not in stored(study)


def test_a_file_of_replies_alone_is_no_conversation(study):
    reply = {"type": "message", "role": "assistant", "stop_reason": "end_turn", "model": "m"}
    assert add(study, lines(*(reply | {"content": [{"type": "text", "text": text}]} for text in "ab"))).tasks == 2
    assert exchanges(study) == [([], "a"), ([], "b")]
