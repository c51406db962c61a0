"""The wheel, installed outside the checkout with the newest libraries, on $JCP_PACKAGE_PYTHON or else this Python."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from jc_pipeline_tests.commands import free_port, wait_until
from jc_pipeline_tests.pipeline.test_ui import graphql

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed")
def test_the_wheel_runs_the_demo_and_the_ui(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run("uv", "build", "-q", "--wheel", ROOT, "--out-dir", "dist")
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    sources = (path for path in (ROOT / "jc_pipeline").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert {path.relative_to(ROOT).as_posix() for path in sources} <= set(zipfile.ZipFile(wheel).namelist())

    run("uv", "venv", "-q", "--python", os.environ.get("JCP_PACKAGE_PYTHON", sys.executable), "venv")
    run("uv", "pip", "install", "-q", "--python", "venv", wheel)
    jcp, port = shutil.which("jcp", path=tmp_path / "venv" / "bin"), free_port()
    assert "Hand over" in run(jcp, "demo", "--study", "study")

    server = subprocess.Popen([jcp, "ui", "--study", "study", "--port", str(port)], cwd=tmp_path)
    try:
        query = '{assetNodeOrError(assetKey:{path:["report"]}){...on AssetNode{assetMaterializations{runId}}}}'
        wait_until(
            lambda: (graphql(port, query) or {}).get("assetNodeOrError", {}).get("assetMaterializations"), 300, 1
        )
    finally:
        server.terminate()
        server.wait(120)
