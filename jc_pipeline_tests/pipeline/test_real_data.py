import json
import random
import subprocess
import sys

import pytest

from jc_pipeline import Router
from jc_pipeline_tests.call_logs import STUDENT, write_settings
from jc_pipeline_tests.rows import write_lines


@pytest.fixture(scope="module")
def clinc(samples):
    """CLINC150's messages (Larson et al., 2019) as a router's log. People's labels stand in for a model's replies."""
    script = samples / "labelled" / "as_call_log.py"
    log = subprocess.run([sys.executable, script, "clinc-domains", "7000"], capture_output=True, check=True).stdout
    return [json.loads(line) for line in log.splitlines()]


def verdict_on(jcp, calls):
    jcp("run", write_lines(jcp.folder / "calls.jsonl", calls), "--approve", "all")
    (verdict,) = jcp.sql("FROM verdicts")
    return verdict


def test_the_student_takes_clinc_domains_and_keeps_its_budget_on_unseen_rows(jcp, clinc):
    verdict = verdict_on(jcp, clinc[:5000])
    assert verdict["verdict"] == "swap"
    assert verdict["coverage"] >= 0.9

    jcp("export")
    with Router(jcp.study / "policy", audit_rate=0) as router:
        decisions = [
            router.decide("router", request=call["messages"], main=lambda: None, task_id=call["task_id"])
            for call in clinc[5000:]
        ]
    pairs = zip(decisions, clinc[5000:], strict=True)
    differed = [decision.answer != call["output"] for decision, call in pairs if decision.routed]
    assert len(differed) >= 0.9 * len(decisions)
    assert sum(differed) <= 0.05 * len(differed)


def test_shuffled_labels_are_never_a_swap(jcp, clinc):
    write_settings(jcp.study, candidates=STUDENT, task_partitions=0)
    labels = random.Random(0).sample([call["output"] for call in clinc[:2000]], 2000)
    shuffled = [{**call, "output": label} for call, label in zip(clinc, labels, strict=False)]
    assert verdict_on(jcp, shuffled)["verdict"] == "keep"


def test_forty_rows_copied_fifty_times_are_forty_tasks(jcp, clinc):
    write_settings(jcp.study, candidates=STUDENT, task_partitions=0)
    verdict = verdict_on(jcp, [{**call, "task_id": f"copy{number}"} for number, call in enumerate(clinc[:40] * 50)])
    assert verdict["verdict"] != "swap"
    assert verdict["tasks"] < 40


@pytest.mark.parametrize("export", ["trajectory/tau_airline_gpt4o.json.gz", "langfuse/research-agent"])
def test_small_real_exports_get_an_explained_verdict(jcp, samples, export):
    write_settings(jcp.study, candidates=STUDENT, task_partitions=0)
    summary = json.loads(jcp("run", samples / "traces" / export, "--approve", "all", "--json").stdout)
    assert {advice["verdict"] for advice in summary["advice"]} in ({"keep"}, {"not proven"}, {"keep", "not proven"})
    assert all(advice["finding"] and advice["next_step"] for advice in summary["advice"])
    assert (jcp.study / "report.html").exists()
