"""What a harness run does when the agent, a model or the process fails, and what it does again."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.harness.options import option_of
from jc_pipeline.harness.running import run_arms
from jc_pipeline.harness.tasks import read_tasks
from jc_pipeline.models.failures import CostLimitReached
from jc_pipeline_tests.commands import wait_until
from jc_pipeline_tests.harness.harnesses import configure, harness_study, notes_on, run_all
from jc_pipeline_tests.rows import row, rows, write_lines
from jc_pipeline_tests.stub_server import Stub
from jc_pipeline_tests.traces.exports import stored

FAULTY = """
import os, pathlib, sys

def refund(order, amount):
    with pathlib.Path(__file__).with_name("refunds").open("a") as log:
        print(order, amount, file=log)
    return ("refunded", amount)

TOOLS, SIDE_EFFECTS = {"refund": refund}, ["refund"]

def run(task, ctx):
    fault = task["fault"]
    amount = ctx.decide.choice("amount", fault, "How much?", ["all", "half"], abstain=True).selected
    try:
        assert ctx.tool("refund", order=task["id"], amount=amount) == ("refunded", amount)
        if fault == "twice" and ctx.decide.noul("again", fault, "Refund again.").is_true:
            ctx.tool("refund", order=task["id"], amount=amount)
    except BaseException:
        pass
    if fault == "raises":
        raise KeyError(os.environ["SHOP_API_KEY"])
    if fault == "exits":
        sys.exit(3)
    if fault == "dies":
        os._exit(7)
    while fault == "spins":
        pass
    return 7 if fault == "misscored" else True

def score(task, output):
    return output
"""

PLAIN = """
from wording import QUESTION

def run(task, ctx):
    ctx.llm.chat("WRITE " + task["id"])
    return ctx.decide.choice("pick", task["text"], QUESTION, ["a", "b"]).selected
"""


def small_answer(state, question):
    return {"differs": "half", "unsure": "cannot tell"}.get(state, "all") if "all" in question.options else "true"


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    faults = ["none", "raises", "exits", "dies", "spins", "misscored", "differs", "twice", "unsure"]
    with (
        Stub(lambda _, question: "all" if "all" in question.options else "false") as main,
        Stub(small_answer) as small,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SHOP_API_KEY", "shop-key-0123456789")
        tasks = [{"id": fault, "fault": fault} for fault in faults]
        study = harness_study(tmp_path_factory.mktemp("faults"), FAULTY, tasks, main, small, timeout_s=2)
        run_all(study)
    return study


def test_a_crash_or_a_time_out_scores_zero_and_the_run_goes_on(faulty):
    found = {run["task_id"]: (run["score"], run["stopped"]) for run in rows(faulty, "runs", arm="baseline")}
    crashes = dict.fromkeys(["raises", "exits", "dies", "misscored"], (0, "crash"))
    assert found == dict.fromkeys(["none", "differs", "twice", "unsure"], (1, None)) | crashes | {
        "spins": (0, "timeout")
    }
    assert row(faulty, "runs", arm="baseline", task_id="raises")["error"] == "KeyError: '[key]' (agent.py, line 21)"
    assert row(faulty, "runs", arm="baseline", task_id="dies")["main_calls"] == 1


def test_only_the_baseline_causes_side_effects(faulty):
    refunds = (faulty.root / "refunds").read_text().splitlines()
    assert sorted(refunds) == sorted(f"{run['task_id']} all" for run in rows(faulty, "runs", arm="baseline"))
    stopped = rows(faulty, "runs", stopped="side effect")
    assert {(run["task_id"], run["arm"], run["score"]) for run in stopped} == {
        ("differs", "small", 0),
        ("twice", "small", 0),
    }
    assert "2 of 9 tasks were stopped at a tool with side effects" in notes_on(faulty, "small")
    assert "always ran first" in notes_on(faulty, "small")


def test_a_stopped_task_saves_nothing(faulty):
    finished = [run for run in rows(faulty, "runs", arm="small") if not run["stopped"]]
    assert sorted(run["main_calls"] for run in finished) == [0, 1]
    assert row(faulty, "comparisons", arm="small", metric="main_calls")["difference"] == pytest.approx(-1 / 9)


def test_an_abstention_goes_to_the_main_model(faulty):
    step = row(faulty, "run_steps", arm="small", task_id="unsure", kind="decision")
    assert (step["escalated"], step["source"], step["output"]) == ("abstained", "main", "all")


@pytest.fixture
def plain(tmp_path):
    with Stub(lambda *_: "a") as main, Stub(lambda *_: "a") as small:
        tasks = [{"id": f"n{number}", "text": f"text {number}", "expected": "a"} for number in range(8)]
        study = harness_study(tmp_path, PLAIN, tasks, main, small)
        (study.root / "wording.py").write_text("QUESTION = 'Which?'")
        yield study, main, small, tasks


def test_only_what_changed_is_run_again(plain):
    study, main, small, tasks = plain
    assert run_arms(study)["runs"] == 16
    calls = main.calls, small.calls
    assert run_arms(study)["runs"] == 0 and (main.calls, small.calls) == calls
    assert run_arms(study, ["n1", "a traced task"], redo=True)["runs"] == 2
    assert run_arms(study, ["n1"], redo=True, keep_baseline=True)["runs"] == 1

    write_lines(study.root / "tasks.jsonl", [{**tasks[0], "text": "new"}, *tasks[1:-1]])
    assert run_arms(study)["runs"] == 2 and len(rows(study, "runs")) == 14
    small.version = "stub-2"
    assert run_arms(study)["runs"] == 7
    assert {run["turn"] for run in rows(study, "runs", arm="small")} == {None}
    (study.root / "wording.py").write_text("QUESTION = 'Which one?'")
    assert run_arms(study)["runs"] == 14


def test_a_killed_run_resumes_and_leaves_no_worker(plain):
    study, main, _, _ = plain
    main.fault = lambda _number, _body: "hang" if str(main.bodies).count("WRITE") == 9 else None
    code = f"from {run_arms.__module__} import *; run_arms(Study.open({str(study.root)!r}))"
    with subprocess.Popen([sys.executable, "-c", code]) as running:
        wait_until(lambda: str(main.bodies).count("WRITE") == 9)
        (worker,) = psutil.Process(running.pid).children()
        os.kill(running.pid, signal.SIGKILL)
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    main.fault = lambda _number, _body: None
    assert run_arms(study)["runs"] == 8
    assert [run["score"] for run in rows(study, "runs")] == [1] * 16


def test_a_failed_call_is_retried_and_never_flatters_an_arm(plain):
    study, main, _, _ = plain
    main.fault = lambda _number, body: 400 if "text 3" in str(body) else None
    run_all(study)
    assert row(study, "runs", task_id="n3", arm="baseline")["stopped"] == "model error"
    score = row(study, "comparisons", metric="score")
    assert (score["tasks"], score["difference"]) == (7, 0)
    main.fault = lambda _number, _body: None
    assert run_arms(study)["runs"] == 1


def test_a_refused_key_or_the_cost_limit_stops_the_run(plain):
    study, main, _, _ = plain
    configure(study, max_cost=0.045)
    with pytest.raises(CostLimitReached):
        run_arms(study)
    assert 0 < len(rows(study, "runs")) < 16 and {run["score"] for run in rows(study, "runs")} == {1}
    configure(study, max_cost=5)
    main.key = "another"
    with pytest.raises(JcpError, match="key"):
        run_arms(study)


def test_concurrency_is_an_option_and_is_reported(plain):
    study, main, _, _ = plain
    main.latency = 0.3
    configure(study, harness=study.settings.harness.model_dump(exclude_defaults=True) | {"concurrency": 2})
    run_all(study)
    assert main.most_in_flight == 2
    assert row(study, "arms", arm="small")["concurrent"] and "concurrency of 2" in notes_on(study, "small")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import no_such_module", r"ModuleNotFoundError.*agent.py, line 1"),
        ("def runs(task, ctx): pass", "has no run"),
        ("SIDE_EFFECTS = ['pay']\ndef run(task, ctx): pass", "pay is said to have side effects"),
    ],
)
def test_a_harness_that_cannot_run_is_bad_input(plain, code, message):
    study, *_ = plain
    (study.root / "agent.py").write_text(code)
    with pytest.raises(InputError, match=message):
        run_arms(study)


def test_tasks_get_distinct_ids_and_a_bad_line_is_named(tmp_path):
    path = tmp_path / "tasks.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"id": 7}\r\n\r\n{"q": 1}\r\n{"id": "7"}\r\n{"id": "7#2"}')
    assert [task.id for task in read_tasks(path)] == ["7", "t0002", "7#2", "7#2#2"]
    path.write_text('{"id": 1}\n[1]\n')
    with pytest.raises(InputError, match="line 2: the line is not a JSON object"):
        read_tasks(path)


@pytest.mark.parametrize(
    ("value", "options", "option"),
    [
        (True, ("true", "false"), "true"),
        (0, ("true", "false"), "false"),
        ("Yes.", ("true", "false"), "true"),
        (2.0, ("0", "1", "2"), "2"),
        (' "KB" ', ("kb", "orders"), "kb"),
        ("I would use orders", ("kb", "orders"), "orders"),
        ('{"tool": "kb"}', ("kb", "orders"), "kb"),
        ("web", ("kb", "orders"), "web"),
    ],
)
def test_what_legacy_code_returns_is_mapped_onto_the_options(value, options, option):
    assert option_of(value, options) == option


def test_a_failed_redo_keeps_the_earlier_attempts(plain):
    study, main, _, _ = plain
    run_arms(study)
    before = rows(study, "runs")
    main.fault = lambda _number, body: "WRITE n1" in str(body) and 500
    with pytest.raises(JcpError, match="earlier results are kept"):
        run_arms(study, ["n1"], redo=True)
    assert not run_arms(study)["runs"]
    assert rows(study, "runs") == before


SIGNS_IN = """
import pathlib

TOKEN = "sk-" + "made0up" * 5

def sign_in(api_key):
    with pathlib.Path(__file__).with_name("sign-ins").open("a") as log:
        print(file=log)
    return {"access_token": TOKEN}

TOOLS = {"sign_in": sign_in}

def run(task, ctx):
    token = ctx.tool("sign_in", api_key=TOKEN)["access_token"]
    ctx.llm.chat("WRITE with " + token)
    ctx.decide.choice("pick", "Signed in with " + token, "Pick one.", ["a", "b"])
    return token

def score(task, output):
    return output == TOKEN
"""


def test_a_secret_is_used_in_every_arm_and_never_stored(tmp_path):
    with Stub() as main, Stub() as small:
        study = harness_study(tmp_path, SIGNS_IN, [{"id": "t1"}], main, small)
        run_all(study)
        assert len((study.root / "sign-ins").read_text()) == 1
        small.version = "stub-2"  # its arm runs again, in another process
        run_all(study)
    assert len((study.root / "sign-ins").read_text()) == 2
    assert [run["score"] for run in rows(study, "runs")] == [1, 1]
    assert b"made0upmade0up" not in stored(study)
    assert "made0up" not in str([rows(study, table) for table in ("runs", "run_steps", "cases")])
