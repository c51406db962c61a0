"""Real models from the command line to a verdict, on CLINC150's domains as people labelled them."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from jc_pipeline_tests.commands import free_port

CASES = 40


def test_a_served_model_takes_four_prompts_of_3000_tokens_at_once(jcp, tmp_path):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not installed")
    from jc_pipeline_tests.models.tiny_gguf import convert

    convert(tmp_path / "one-layer.gguf", layers=1)
    home = {"JCP_HOME": str(tmp_path / "home")}
    served = jcp("models", "serve", "one-layer.gguf", "--port", free_port(), "--json", "--", "--threads", 1, env=home)

    def ask(animal):
        body = {"messages": [{"role": "user", "content": f"The {animal} sat down. " * 600}], "max_tokens": 8}
        url = f"{json.loads(served.stdout)['url']}/chat/completions"
        return httpx.post(url, json=body | {"ignore_eos": True}, timeout=300, trust_env=False).raise_for_status().json()

    try:
        with ThreadPoolExecutor(4) as threads:
            assert all(
                reply["usage"]["prompt_tokens"] > 3000 for reply in threads.map(ask, ["cat", "dog", "cow", "hen"])
            )
    finally:
        jcp("models", "stop", env=home)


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
    one_core = ("--", "--threads", 1)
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
