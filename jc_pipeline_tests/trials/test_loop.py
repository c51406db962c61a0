"""What is asked again, for menus, whole calls and replays alike."""

import shutil

import polars as pl
import pytest

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import JcpError
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.trials import testing
from jc_pipeline.trials.assignments import assignments
from jc_pipeline.trials.baseline import run_baseline
from jc_pipeline.trials.whole_call import run_whole_call
from jc_pipeline_tests.harness.harnesses import configure, imported, run_all
from jc_pipeline_tests.rows import write_lines
from jc_pipeline_tests.stub_server import Stub
from jc_pipeline_tests.trials.logs import support_log, topic_of
from jc_pipeline_tests.trials.test_whole_call import tool_log

RUNS = {
    "menu": lambda study, **how: testing.test_candidates(study, **how),
    "whole": lambda study, **how: run_whole_call(study, "small", **how),
    "replay": lambda study, **how: run_baseline(study, **how),
}


@pytest.fixture
def stub():
    with Stub(lambda state, _: topic_of(state), reply=lambda body: topic_of(body["messages"][-1]["content"])) as server:
        yield server


def use(study, stub, kind, **more):
    model = {"api": "chat", "url": stub.url, "model": "stub-1", "price_in": 1, "price_out": 1, "retries": 0} | more
    configure(study, baseline=model) if kind == "replay" else configure(
        study, candidates={"small": model | {"whole_call": kind == "whole"}}
    )


def routing_log(study, tmp_path, tasks):
    calls = (call for call in support_log(range(tasks)) if call["site"] == "route")
    imported(study, write_lines(tmp_path / "calls.jsonl", calls), approve=["all"])


def answers(study):
    return study.tables.read(ANSWERS).sort("case_id")


@pytest.mark.parametrize("kind", RUNS)
def test_a_failed_redo_keeps_the_good_answers_and_fails_the_run(study, stub, tmp_path, kind):
    routing_log(study, tmp_path, 30)
    use(study, stub, kind)
    RUNS[kind](study)
    before = answers(study)
    stub.fault = lambda _number, body: "order" in str(body) and 500
    with pytest.raises(JcpError, match=r"failed on 2 .* earlier answers"):
        RUNS[kind](study, task_ids=["task-1", "task-2"], redo=True)
    assert answers(study).equals(before) and before["answer"].count() == 30


@pytest.mark.parametrize("kind", RUNS)
def test_only_a_setting_that_shapes_answers_has_them_asked_again(study, stub, tmp_path, kind):
    routing_log(study, tmp_path, 30)
    use(study, stub, kind)
    RUNS[kind](study)
    cost, stub.bodies = answers(study)["cost_usd"].sum(), []
    use(study, stub, kind, timeout_s=5, requests_per_minute=1e6)
    assert not +RUNS[kind](study)
    use(study, stub, kind, price_in=2, price_out=2)
    RUNS[kind](study)
    assert answers(study)["cost_usd"].sum() == pytest.approx(2 * cost) and "order" not in str(stub.bodies)
    use(study, stub, kind, extra_body={"seed": 1})
    RUNS[kind](study)
    assert sum("order" in str(body) for body in stub.bodies) == 30


def test_answers_stamped_by_the_first_release_stand_and_are_exported(study, stub, tmp_path):
    routing_log(study, tmp_path, 200)
    use(study, stub, "menu")
    run_all(study)
    (assignment,) = assignments(study)
    (question,) = assignment.questions.values()
    wording = pl.lit(digest(question, assignment.settings.model_dump(exclude_defaults=True)))
    earlier = pl.concat_str(wording, "state", separator="\0").hash().cast(pl.String)
    stamps = study.tables.read(CASES).select("case_id", asked=earlier)
    study.tables.write(ANSWERS, answers(study).drop("asked").join(stamps, on="case_id"), "test-00000")
    shutil.rmtree(study.cache)
    assert not testing.test_candidates(study)["asked"]
    assert export_policy(study)


@pytest.mark.parametrize("kind", ["whole", "replay"])
def test_a_logged_body_is_sent_as_it_was_but_for_its_keys(study, stub, tmp_path, kind):
    shaping = {"stop": ["END"], "top_p": 0.5, "parallel_tool_calls": False, "reasoning_effort": "low", "seed": 0}
    calls = list(tool_log(20))
    for call in calls:
        tools = [tool | {"function": tool["function"] | {"strict": True}} for tool in call["request"]["tools"]]
        call["request"] |= shaping | {
            "tools": tools,
            "api_key": "hunter2",
            "extra_headers": {"x": "hunter2"},
            "stream": True,
        }
    imported(study, write_lines(tmp_path / "calls.jsonl", calls), approve=["all"])
    use(study, stub, kind)
    RUNS[kind](study)
    sent = [body for body in stub.bodies if "Please" in str(body)]
    assert len(sent) == 20 and all(shaping.items() <= body.items() and "stream" not in body for body in sent)
    assert [tool["function"]["strict"] for tool in sent[0]["tools"]] == [True, True]
    assert "hunter2" not in str([stub.bodies, stub.headers])
