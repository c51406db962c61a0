"""A chat candidate that takes the original request and writes the whole reply."""

import json
import re

import pytest

from jc_pipeline.choices.review.reviewed import set_approval
from jc_pipeline.core.calls import Message, ToolCall
from jc_pipeline.study.yaml_file import read_yaml, write_yaml
from jc_pipeline.trials.whole_call import run_whole_call
from jc_pipeline_tests.harness.harnesses import configure, imported, run_all
from jc_pipeline_tests.rows import row, rows, write_lines
from jc_pipeline_tests.stub_server import Stub

PARAMETERS = {"type": "object", "properties": {"order": {"type": "integer"}, "note": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in ("track", "refund")]


def tool_log(count):
    for number in range(count):
        name = "refund" if number % 2 else "track"
        arguments = json.dumps({"order": number, "note": f"The customer wants us to {name} order {number} today."})
        call = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
        yield {
            "task_id": f"task-{number}",
            "site": "act",
            "request": {"messages": [{"role": "user", "content": f"Please {name} order {number}."}], "tools": TOOLS},
            "response": {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}}]},
            "usage": {"prompt_tokens": 1000, "completion_tokens": 30},
        }


def small_reply(body):
    """The right tool in its own words. For one order in ten it gets the number wrong, and is unsure."""
    if not (asked := re.search(r"Please (\w+) order (\d+)", body["messages"][-1]["content"])):
        return "OK"
    wrong = int(asked[2]) % 10 == 0
    arguments = {"note": "Will do", "order": int(asked[2]) + wrong}
    return Message("assistant", tool_calls=[ToolCall(asked[1], arguments)]), 0.4 if wrong else 0.95


def test_a_whole_call_is_certified_and_saved_while_its_prose_is_marked(study, tmp_path):
    configure(study, price_in=10, price_out=10)
    imported(study, write_lines(tmp_path / "calls.jsonl", tool_log(300)), approve=["all"])
    with Stub(reply=small_reply) as small:
        candidate = {"api": "chat", "url": small.url, "model": "small", "price_in": 0, "price_out": 0}
        configure(study, candidates={"whole": candidate})
        review = read_yaml(study.choices_file)
        assert review["choices"]["act.tool"].pop("prose") == ["refund.note", "track.note"]
        write_yaml(study.choices_file, review)
        run_all(study)
        verdict = row(study, "verdicts")
        assert (verdict["verdict"], verdict["agreement"]) == ("keep", 0)
        assert [tool["function"]["name"] for tool in small.bodies[-1]["tools"]] == ["track", "refund"]

        review["choices"][verdict["choice_id"]]["prose"] = ["note"]
        write_yaml(study.choices_file, review)
        small.bodies.clear()
        run_all(study)
        assert "Please" not in str(small.bodies)
        set_approval(study, [verdict["choice_id"]], False)
        assert not run_whole_call(study, "whole", redo=True) and "Please" not in str(small.bodies)

    verdict = row(study, "verdicts")
    assert (verdict["verdict"], verdict["whole_call"], verdict["agreement"]) == ("swap", True, 0.9)
    assert (verdict["coverage"], verdict["saving_per_1000"]) == (0.9, pytest.approx(0.9 * 10.3))
    assert sum(run["main_calls"] for run in rows(study, "runs", arm="recommended")) == 30
