"""CLINC150's ten domains, with the people's labels standing in for a main model."""

import json
import random
import subprocess
import sys

import pytest

from jc_pipeline import Router
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.study.schemas.verdicts import VERDICTS
from jc_pipeline.trials.students import fitting
from jc_pipeline_tests.student.tickets import add_calls, judge, new_study


@pytest.fixture(scope="module")
def calls(samples):
    log = subprocess.check_output([sys.executable, samples / "labelled" / "as_call_log.py", "clinc-domains", "6500"])
    return [json.loads(line) for line in log.splitlines()]


def test_it_swaps_and_keeps_its_budget_on_rows_that_it_never_saw(calls, tmp_path, monkeypatch):
    study = new_study(tmp_path, "")
    add_calls(study, calls[:5000])
    judge(study)
    verdict = study.tables.read(VERDICTS).row(0, named=True)
    if "unavailable" in verdict["model_version"]:
        pytest.skip("the encoder cannot be downloaded")
    assert (verdict["verdict"], verdict["coverage"] >= 0.9) == ("swap", True)
    assert verdict["model_version"].startswith("tfidf+encoder-")

    with Router(export_policy(study).folder.rename(tmp_path / "shipped"), audit_rate=0) as router:
        decisions = [router.decide("router", request=each, main=str, task_id=None) for each in calls[5000:]]
        odd = calls[0] | {"messages": [calls[0]["messages"][0], {"role": "user", "content": "Где моя посылка?"}]}
        assert router.decide("router", request=odd, main=str, task_id=None).reason == "held_back"
    differed = [
        made.answer != each["output"] for made, each in zip(decisions, calls[5000:], strict=True) if made.routed
    ]
    assert len(differed) >= 0.9 * len(decisions)
    assert sum(differed) <= 0.05 * len(differed)

    monkeypatch.delattr(fitting, "install_encoder")
    assert fitting.fit_students(study).unchanged == 1


@pytest.mark.parametrize("flaw", ["shuffled", "copied"])
def test_it_never_swaps_on_shuffled_labels_or_copied_rows(calls, tmp_path, flaw):
    if flaw == "shuffled":
        labels = random.Random(0).sample([each["output"] for each in calls[:2000]], 2000)
        flawed = [each | {"output": label} for each, label in zip(calls, labels, strict=False)]
    else:
        flawed = [each | {"task_id": f"copy{number}"} for number, each in enumerate(calls[:40] * 50)]
    study = new_study(tmp_path)
    add_calls(study, flawed)
    judge(study)
    assert study.tables.read(VERDICTS)["verdict"].to_list() == ["keep" if flaw == "shuffled" else "not proven"]
