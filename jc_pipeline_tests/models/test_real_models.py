"""Real models from the command line to a verdict, on CLINC150's domains as people labelled them."""

import json
import shutil
import subprocess
import sys

import pytest

from jc_pipeline_tests.commands import free_port

CASES = 40


def test_llama_cpp_and_a_local_encoder_reach_a_verdict(jcp, study, samples, tmp_path):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not installed")
    from jc_pipeline_tests.models.tiny_gguf import convert

    convert(tmp_path / "smollm2.gguf")
    with (tmp_path / "calls.jsonl").open("w") as log:
        script = samples / "labelled" / "as_call_log.py"
        subprocess.run([sys.executable, script, "clinc-domains", str(CASES)], stdout=log, check=True)
    study.settings_file.write_text("task_partitions: 0\n")
    home = {"JCP_HOME": str(tmp_path / "home")}
    one_core = ("--", "--threads", 1, "--parallel", 1)
    served = jcp(
        "models", "serve", "smollm2.gguf", "--port", free_port(), "--context", 512, "--json", *one_core, env=home
    )
    url = json.loads(served.stdout)["url"]
    try:
        probe = json.loads(jcp("probe", url, "--json").stdout)
        assert (probe["api"], probe["logprobs"], probe["price_in"]) == ("chat", True, 0)
        assert probe["label_mass"] > 0.5
        candidates = ("--candidate", f"smol={url}", "--candidate", "minilm=local:Xenova/all-MiniLM-L6-v2")
        jcp("run", "calls.jsonl", "--approve", "all", *candidates)
        too_long = jcp("ask", "Is it English?", "-m", "smol", "--json", stdin="The cat sat on the mat. " * 200)
        assert json.loads(too_long.stdout)["shortened"]
    finally:
        jcp("models", "stop", env=home)

    minilm, smol = jcp.sql(
        "SELECT model, verdict, cases, agreement, "
        "(SELECT count(confidence) FROM answers WHERE answers.model = verdicts.model) AS with_confidence "
        "FROM verdicts ORDER BY model"
    )
    print(minilm, smol)
    assert minilm["cases"] == smol["cases"] == minilm["with_confidence"] == CASES
    assert smol["with_confidence"] >= CASES * 0.8
    assert minilm["agreement"] > 0.2  # chance is 0.1
    assert {minilm["verdict"], smol["verdict"]} <= {"keep", "not proven"}
