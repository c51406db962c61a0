"""Agents on real frameworks, from recording to spared calls. Their task and their main model are synthetic."""

import json
import subprocess
from pathlib import Path

import pytest

import jc_pipeline
from jc_pipeline_tests.installed import environment, installed
from jc_pipeline_tests.live.main_model import KEY, MainModel, tickets
from jc_pipeline_tests.live.studies import approve_and_export, new_study, rows, share_as_the_main_model
from jc_pipeline_tests.proxy.proxying import shadowing

PROGRAMS = Path(__file__).parent / "programs"
RECORDED, LIVE = range(180), range(1000, 2500)
QUIET = {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true"}


@pytest.mark.parametrize("framework", ["langgraph", "agents-sdk", "node"])
def test_installed_framework_spares_what_was_promised(framework, jcp, record_property):
    def work(url, numbers, *policy):
        paths = {
            "NODE_PATH": str(installed("node/node_modules")),
            "PYTHONPATH": str(Path(jc_pipeline.__path__[0]).parent),
        }
        done = subprocess.run(
            list(map(str, (*command, f"{url}/v1", KEY, *policy))),
            input=json.dumps(tickets(numbers)),
            env=environment(jcp.folder, **QUIET, **paths),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def check(way, url, *policy):
        before = model.calls
        assert share_as_the_main_model(LIVE, work(url, LIVE, *policy)) > 0.85
        spared = 4 - (model.calls - before) / len(LIVE)
        record_property(way, f"{spared:.2f} calls a task spared, {promised:.2f} promised")
        assert (spared, model.refusals) == (pytest.approx(promised, rel=0.1), [])

    command = [installed("agents/bin/python"), PROGRAMS / "python_agent.py", framework]
    if framework == "node":
        command = ["node", PROGRAMS / "node_agent.cjs"]
    study = new_study(jcp)
    with MainModel() as model:
        with shadowing(jcp, "--upstream", model.url) as proxy:
            work(proxy.url, RECORDED)
            proxy.stop()
        assert {bool(body.get("stream")) for *_, body in model.requests} == {True, False}
        assert len(approve_and_export(study).rules) == 3
        promised, policy = rows(study, "savings")[0]["calls_per_1000_tasks"] / 1000, study.root / "policy"
        with shadowing(jcp, "--upstream", model.url, "--route", policy) as proxy:
            check("proxy", proxy.url)
        if framework != "node":
            check("wrap", model.url, policy)
