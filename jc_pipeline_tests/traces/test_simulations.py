"""Results files of tau2-bench."""

import json

import pytest

from jc_pipeline.study.schemas.traces import SCORES
from jc_pipeline.traces.importing import import_exports
from jc_pipeline_tests.traces.exports import add, exchanges, problems, steps


def test_the_policy_tokens_cost_and_reward_are_read(study, samples):
    import_exports(study, [samples / "faults/imports/tau2-results.json"])
    rows = steps(study, "task_id", "model", "input_tokens", "output_tokens", "cost_usd", kind="llm")
    assert sorted(rows) == [(task, "gpt-4.1", 900, 20, 0.002) for task in "12"]
    assert [prompt[0] for prompt, _ in exchanges(study)] == [("system", "Help with orders.")] * 2
    assert study.tables.read(SCORES)["value"].to_list() == [1, 1]


@pytest.mark.parametrize("agent", ["llm_agent", "llm_agent_solo"])
def test_a_prompt_holds_only_what_the_agent_saw(study, agent):
    messages = [
        {"role": "assistant", "tool_calls": [{"id": "a", "name": "look", "arguments": {}}]},
        {"role": "tool", "id": "a", "content": "seen", "requestor": "assistant"},
        {"role": "user", "tool_calls": [{"id": "b", "name": "reboot", "arguments": {}}]},
        {"role": "tool", "id": "b", "content": "unseen", "requestor": "user"},
        {"role": "assistant", "content": "Done"},
    ]
    results = {
        "info": {"agent_info": {"implementation": agent}, "environment_info": {"policy": "Help."}},
        "tasks": [{"id": "1", "ticket": "No signal", "evaluation_criteria": "the answer"}],
        "simulations": [{"task_id": "1", "messages": messages}, {"task_id": "2", "messages": []}],
    }
    add(study, json.dumps(results))
    ticket = [("user", "No signal")] * agent.endswith("solo")
    assert exchanges(study)[1] == ([("system", "Help."), *ticket, ("assistant", ""), ("tool", "seen")], "Done")
    assert any("simulation 2" in message for _, message in problems(study))
