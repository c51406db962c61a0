"""On the synthetic shop agent, from its log to a live run."""

import subprocess
import sys

import numpy as np
import pytest

from jc_pipeline.core.agreement import agrees
from jc_pipeline.core.errors import InputError
from jc_pipeline.demo import shop
from jc_pipeline.demo.shop_model import main_model
from jc_pipeline.demo.shoppers import shoppers
from jc_pipeline.student.replies.examples import examples_in
from jc_pipeline.student.replies.fitting import fit
from jc_pipeline.student.replies.student import ReplyStudent
from jc_pipeline_tests.benchmarks.agent_runs import read_agent
from jc_pipeline_tests.traces.exports import lines


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "log.jsonl").write_text(lines(*shop.conversations(150)))
    examples, look_ups, _ = read_agent(folder / "log.jsonl", folder / "study")
    assert look_ups == shop.LOOK_UPS
    return fit(examples, look_ups)


def test_the_pilot_foretells_fresh_tasks(fitted):
    student, pilot = fitted
    visits = map(shop.serve, shoppers(100, seed=1))
    fresh = [example for visit in visits for example in examples_in("", visit.request, shop.LOOK_UPS)]
    answers = [(student.reply(example.request), example) for example in fresh]
    agreed = [
        bool(agrees(one.reply, asked.replies(), shop.LOOK_UPS)) for one, asked in answers if one.confidence > 0.85
    ]
    assert len(agreed) / len(fresh) > 0.4
    assert len(agreed) / len(fresh) == pytest.approx(np.mean(pilot.confidence > 0.85), abs=0.06)
    assert np.mean(agreed) > 0.95
    assert 0 < pilot.disagreed[pilot.confidence > 0.85].mean() < 0.05


def test_live_it_spares_calls_and_keeps_the_score(fitted):
    asked = []

    def main(request):
        asked.append(request)
        return main_model(request)

    def routed(request):
        answer = fitted.student.reply(request)
        return answer.reply if answer.confidence > 0.85 else main(request)

    before = [shop.serve(shopper, main).score for shopper in shoppers(100, seed=2)]
    calls_before = len(asked)
    after = [shop.serve(shopper, routed).score for shopper in shoppers(100, seed=2)]
    assert len(asked) - calls_before < 0.6 * calls_before
    assert np.mean(after) >= np.mean(before) - 0.03


def test_a_saved_student_is_the_same_and_needs_no_fitting_library(fitted, tmp_path):
    student, request = fitted.student, shop.Visit(shoppers(1, seed=3)[0]).request
    student.save(tmp_path)
    loaded = ReplyStudent.load(tmp_path)
    assert (loaded.version, loaded.reply(request).reply) == (student.version, student.reply(request).reply)
    script = (
        "import sys, pathlib; from jc_pipeline.student.replies.student import *;"
        "ReplyStudent.load(pathlib.Path(sys.argv[1])).reply(ChatRequest([Message('user', 'I am a@b.test')]));"
        "assert not {'scipy', 'sklearn', 'polars', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    listing = tmp_path / "replies.json"
    listing.write_text(listing.read_text().replace("get_order", "drop_order"))
    with pytest.raises(InputError, match="edited"):
        ReplyStudent.load(tmp_path)
    (tmp_path / "replies.npz").write_bytes(b"PK")
    with pytest.raises(InputError, match="damaged"):
        ReplyStudent.load(tmp_path)


def test_the_version_depends_on_the_examples_alone():
    script = (
        "from jc_pipeline_tests.benchmarks.bench_replies import *;"
        "print(fit(shop_examples(12), shop.LOOK_UPS).student.version)"
    )
    assert len({subprocess.check_output([sys.executable, "-c", script]) for _ in range(2)}) == 1
