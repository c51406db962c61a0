"""The README's commands, on a synthetic agent with a stand-in main model."""

import json
from urllib.request import urlopen

import openai

from jc_pipeline_tests.commands import wait_until
from jc_pipeline_tests.guides import ROOT, Shell, blocks
from jc_pipeline_tests.live.main_model import DESK, KEY, MainModel, ticket
from jc_pipeline_tests.student.tickets import call, request_for

START, FROM_TRACES, FROM_AN_AGENT, FROM_DAGSTER = blocks("README.md", "sh")


def test_the_first_commands(tmp_path):
    _install, tests, demo = START.splitlines()
    assert tests.partition("#")[0].strip().removeprefix("uv run ") in (ROOT / ".ci/run").read_text()
    assert "Hand over" in Shell(tmp_path)(demo).stdout
    assert (tmp_path / "study/report.html").exists()


def test_from_traces_and_then_in_the_browser(tmp_path):
    (tmp_path / "traces").mkdir()
    (tmp_path / "traces/calls.jsonl").write_text("\n".join(json.dumps(call(number)) for number in range(600)))
    shell = Shell(tmp_path)
    shell(FROM_TRACES)
    assert list(json.loads((tmp_path / "study/policy/policy.json").read_text())["rules"]) == ["triage"]
    with shell.serving(FROM_DAGSTER, 3000) as address:
        assert "triage" in wait_until(lambda: urlopen(address).read().decode())


def test_from_a_running_agent(tmp_path):
    def serve(address, numbers):
        client = openai.OpenAI(base_url=f"{address}/v1", api_key=KEY)
        requests = (request_for(ticket(number)[0], DESK["triage"]) for number in numbers)
        return [client.chat.completions.create(model="desk-1", **each).choices[0].message.content for each in requests]

    record, prove, route = FROM_AN_AGENT.splitlines()
    with MainModel() as model:
        shell = Shell(tmp_path, PROVIDER=model.url)
        with shell.serving(record, 8010) as address:
            serve(address, range(500))
        shell(prove)
        with shell.serving(route, 8010) as address:
            replies = serve(address, range(500, 700))
    assert model.calls - 500 < 100
    assert sum(reply != f"{ticket(500 + at)[1].capitalize()}." for at, reply in enumerate(replies)) <= 12
