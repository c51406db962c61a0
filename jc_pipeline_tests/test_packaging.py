"""The wheels, installed outside the checkout.

The newest libraries go on $JCP_PACKAGE_PYTHON and the router's oldest on $JCP_ROUTER_PYTHON, or else on this Python.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from jc_pipeline.policy.exporting import export_policy
from jc_pipeline_tests.commands import free_port, wait_until
from jc_pipeline_tests.pipeline.served import graphql
from jc_pipeline_tests.student.tickets import add_calls, call, judge, new_study

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed")

AGENT = """
import json, sys
from jc_pipeline import Router
router, reasons = Router(sys.argv[1], audit_rate=0.2, seed=0), []
for call in json.load(open("calls.json")):
    decision = router.decide("triage", request=call["messages"], main=lambda: call["output"], task_id=call["task_id"])
    reasons.append([decision.routed, decision.answer == call["output"]])
print(json.dumps({"decisions": reasons, "audited": router.status()["triage"].audited}))
"""
INSTALL_LINE = """
from pathlib import Path
from jc_pipeline.router.policy import Policy
from jc_pipeline.router.requirements import install_line
print(install_line(Policy(), Path()))
"""


@pytest.fixture
def run(tmp_path):
    def outside(*command, check=True):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert (done.returncode == 0) == check, done.stderr
        return done.stdout if check else done.stderr

    return outside


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(["uv", "build", "-q", "--all-packages", "--wheel", "--out-dir", folder], cwd=ROOT, check=True)
    return sorted(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    study = new_study(tmp_path_factory.mktemp("desk"))
    add_calls(study, map(call, range(600)))
    judge(study)
    return export_policy(study).folder


@pytest.mark.parametrize("python", ["JCP_PACKAGE_PYTHON", "JCP_ROUTER_PYTHON"])
def test_the_router_alone_routes_and_audits(tmp_path, run, wheels, policy, python):
    project = tomllib.loads((ROOT / ".packaging/jc-router/pyproject.toml").read_text())["project"]
    oldest = ["--resolution", "lowest-direct", *project["dependencies"]] if python == "JCP_ROUTER_PYTHON" else []
    run("uv", "venv", "-q", "--python", os.environ.get(python) or sys.executable, "venv")
    run("uv", "pip", "install", "-q", "--python", "venv", wheels[1], *oldest)
    assert len(list(tmp_path.glob("venv/lib/*/site-packages/*.dist-info"))) <= 12
    assert sum(file.stat().st_size for file in tmp_path.glob("venv/lib/**/*")) < 100e6

    shutil.copytree(policy, tmp_path / "policy")
    (tmp_path / "calls.json").write_text(json.dumps([call(number) for number in range(1000, 1200)]))
    outcome = json.loads(run("venv/bin/python", "-c", AGENT, "policy"))
    routed = [right for was_routed, right in outcome["decisions"] if was_routed]
    assert len(routed) > 120
    assert sum(routed) > 0.95 * len(routed)
    assert outcome["audited"] > 20
    assert any(file.stat().st_size for file in (tmp_path / "policy" / "audit").glob("*.jsonl"))
    assert "only jc-router" in run("venv/bin/python", "-c", "from jc_pipeline import scan", check=False)


def test_the_wheel_runs_the_demo_and_the_ui(tmp_path, run, wheels):
    wheel, router = wheels
    assert wheel.name.replace("jc_pipeline", "jc_router") == router.name
    sources = (path for path in (ROOT / "jc_pipeline").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert {path.relative_to(ROOT).as_posix() for path in sources} <= set(zipfile.ZipFile(wheel).namelist())

    run("uv", "venv", "-q", "--python", os.environ.get("JCP_PACKAGE_PYTHON", sys.executable), "venv")
    run("uv", "pip", "install", "-q", "--python", "venv", wheel)
    jcp, port = shutil.which("jcp", path=tmp_path / "venv" / "bin"), free_port()
    assert "Hand over" in run(jcp, "demo", "--study", "study")
    assert run("venv/bin/python", "-c", INSTALL_LINE) == f'pip install "jc-router @ {router.as_uri()}"\n'

    server = subprocess.Popen([jcp, "ui", "--study", "study", "--port", str(port)], cwd=tmp_path)
    try:
        query = '{assetNodeOrError(assetKey:{path:["report"]}){...on AssetNode{assetMaterializations{runId}}}}'
        wait_until(
            lambda: (graphql(port, query) or {}).get("assetNodeOrError", {}).get("assetMaterializations"), 300, 1
        )
    finally:
        server.terminate()
        server.wait(120)
