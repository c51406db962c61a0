"""A harness and an experiment.yaml in JevControl's formats, through the command line."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.harness.experiment import apply_experiment
from jc_pipeline.study.folder import Study
from jc_pipeline_tests.commands import Jcp
from jc_pipeline_tests.harness.harnesses import notes_on
from jc_pipeline_tests.rows import row, rows, write_lines
from jc_pipeline_tests.stub_server import Stub

MAIN_KEY, SMALL_KEY = "sk-main-0123456789", "sk-small-0123456789"

HARNESS = """
import json, pathlib, time
from desk_words import DESKS

META = {"name": "support", "description": "Routes a message", "sites": {"route": "which desk"}}
HERE = pathlib.Path(__file__).parent


def look_up(desk, ticket):
    with (HERE / "live-calls").open("a") as log:
        print(desk, ticket, file=log)
    time.sleep(0.05)
    return {"notes": [desk]}


TOOLS = {"look_up": look_up}


def run(task, ctx):
    print("a harness may print")
    route = ctx.decide.choice("route", task["text"], "Which desk?", DESKS)
    found = ctx.tool("look_up", desk=route.selected, ticket=ctx.task["id"])
    found["notes"].append("changed by this arm alone")
    assert len(found["notes"]) == 2
    scale = {0: "not", 1: "partly", 2: "very"}
    levels = [ctx.decide.score("fit", doc, "How useful?", scale, key=doc) for doc in ("d1", "d2")]
    rude = ctx.decide.noul(
        "rude", task, "The message is rude.", legacy=lambda llm: json.loads(llm.chat("LEGACY " + task["text"]))["rude"]
    )
    assert rude.selected == "false" and not rude.is_true and rude.p_true < 0.5 and 0 < rude.confidence <= 1
    assert all(1.5 < level.value <= 2 and level.latency_ms > 0 for level in levels)
    assert sum(route.probabilities.values()) > 0.99 and (route.source == "main" or not route.escalated)
    ctx.llm.chat([{"role": "user", "content": "WRITE " + task["text"]}], max_tokens=50)
    return route.selected
"""

EXPERIMENT = """
name: Support desk
harness: {{path: agent/harness.py}}
llm: {{name: big, base_url: "{main}", model: big, api_key: {main_key}, price_in_per_m: 10, price_out_per_m: 30}}
arms:
  - {{id: today, kind: baseline}}
  - id: menu
    kind: menu
    decider: &small
      base_url: "{small}"
      model: tiny
      api_key: {small_key}
      price_in_per_m: 0.1
      extra_body: {{chat_template_kwargs: {{enable_thinking: false}}}}
  - {{id: hybrid, label: Careful, kind: hybrid, decider: *small, tau: 0.8, tau_by_site: {{rude: 1.1}}}}
n_tasks: 6
seed: 1
bootstrap: 2000
margin: 0.1
scorer: exact
"""

ONE_PARTITION = """
import dagster as dg
from jc_pipeline.definitions import defs
from jc_pipeline.pipeline.instance import prepared_home
from jc_pipeline.study.folder import Study

instance = dg.DagsterInstance.from_config(str(prepared_home(Study.open())))
defs.resolve_job_def("test_choices").execute_in_process(instance=instance, partition_key="t0002")
"""


def decide(state, question, small):
    if "billing" in question.options:
        if small and "odd" in state:
            return "shipping", 0.6
        return "billing" if "charge" in state else "shipping"
    return "2" if "2" in question.options else "false"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    agent = folder / "agent"
    agent.mkdir()
    (agent / "harness.py").write_text(HARNESS)
    (agent / "desk_words.py").write_text('DESKS = {"billing": "money", "shipping": "parcels"}')
    texts = ["a charge", "my parcel", "an odd charge", "charge again", "late parcel", "lost parcel", "left out"]
    desks = ["billing" if "charge" in text else "shipping" for text in texts]
    truths = ({"route": desk, "fit": {"d1": 2}, "rude": False} for desk in desks)
    write_lines(
        agent / "tasks.jsonl",
        ({"text": t, "expected": d, "truth": r} for t, d, r in zip(texts, desks, truths, strict=True)),
    )
    with (
        Stub(lambda *asked: decide(*asked, False), reply=lambda _: '{"rude": false}', key=MAIN_KEY) as main,
        Stub(lambda *asked: decide(*asked, True), key=SMALL_KEY) as small,
    ):
        text = EXPERIMENT.format(main=main.url, small=small.url, main_key=MAIN_KEY, small_key=SMALL_KEY)
        (folder / "experiment.yaml").write_text(text)
        jcp = Jcp(folder)
        done = jcp("run", "experiment.yaml")
        live = (agent / "live-calls").read_text().splitlines()
        yield SimpleNamespace(jcp=jcp, done=done, study=Study.open(jcp.study), main=main, small=small, live=live)


def test_each_arm_runs_each_task(ran):
    found = ran.jcp.sql(
        "SELECT arm, count(*) n, sum(score) score, sum(main_calls) calls FROM runs GROUP BY 1 ORDER BY 1"
    )
    assert [tuple(each.values()) for each in found] == [("baseline", 6, 6, 30), ("hybrid", 6, 6, 13), ("menu", 6, 5, 6)]
    assert "a harness may print" not in ran.done.stdout


def test_tools_are_live_once_and_replays_are_charged_their_time(ran):
    assert len(ran.live) == len(set(ran.live)) == 7
    new = row(ran.study, "run_steps", kind="tool", changed=True)
    assert (new["task_id"], new["arm"], new["source"]) == ("t0003", "menu", "live")
    assert len(rows(ran.study, "run_steps", source="replayed")) == 11
    assert min(run["duration_ms"] for run in rows(ran.study, "runs")) >= 50


def test_arms_take_turns_one_call_at_a_time(ran):
    assert sorted(run["turn"] for run in rows(ran.study, "runs", arm="baseline")) == [0, 0, 1, 1, 2, 2]
    assert ran.main.most_in_flight == ran.small.most_in_flight == 1
    arm = row(ran.study, "arms", arm="hybrid")
    assert (arm["alternated"], arm["concurrent"], arm["label"], arm["model"]) == (True, False, "Careful", "tiny")
    assert "because it chose differently: 1." in notes_on(ran.study, "menu")


def test_a_hybrid_escalates_below_tau_and_pays_for_both(ran):
    step = row(ran.study, "run_steps", arm="hybrid", task_id="t0003", name="route")
    assert (step["proposed"], step["output"], step["escalated"]) == ("shipping", "billing", "below the threshold")
    assert step["cost_usd"] > row(ran.study, "run_steps", arm="baseline", task_id="t0003", name="route")["cost_usd"]


def test_decisions_get_verdicts_with_their_truth(ran):
    verdict = row(ran.study, "verdicts", choice_id="harness.route.choice", model="tiny")
    assert (verdict["verdict"], verdict["cases"], verdict["agreement"]) == ("not proven", 6, pytest.approx(5 / 6))
    assert {case["state"]: case["truth"] for case in rows(ran.study, "cases", choice_id="harness.fit.score")} == {
        "d1": "2",
        "d2": None,
    }
    score = row(ran.study, "comparisons", arm="hybrid", metric="score")
    assert (score["verdict"], score["margin"]) == ("not proven", 0.1) and score["more_tasks"] > 0


def test_a_decider_sees_no_right_answer_and_no_legacy_prompt(ran):
    sent = str(ran.small.bodies)
    assert "an odd charge" in sent and "enable_thinking" in sent
    assert not any(word in sent for word in ("expected", "truth", "LEGACY", "WRITE"))


def test_keys_and_uncaptured_prompts_are_not_stored(ran):
    for path in filter(lambda path: path.is_file(), ran.study.root.rglob("*")):
        assert not any(secret.encode() in path.read_bytes() for secret in (MAIN_KEY, SMALL_KEY, "WRITE ")), path
    assert {step["input"] for step in rows(ran.study, "run_steps", kind="llm")} == {None}


def test_one_partition_is_run_again_as_the_ui_does_it(ran):
    """In a process that was never given the keys."""
    before, seen = rows(ran.study, "runs"), len(ran.main.bodies)
    subprocess.run([sys.executable, "-c", ONE_PARTITION], env=ran.jcp.environment(), check=True, capture_output=True)
    changed = {run["task_id"] for run in rows(ran.study, "runs") if run not in before}
    assert changed == {"t0002"} and len(rows(ran.study, "answers")) == len(rows(ran.study, "cases")) == 24
    assert str(ran.main.bodies[seen:]).count("WRITE my parcel") == str(ran.main.bodies[seen:]).count("WRITE") == 3


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ("[{id: a, kind: menu}]", "line 3: arms.0: a menu arm needs a `decider`"),
        ("[{id: a, kind: baseline}, {id: a, kind: baseline}]", "two arms have the same id"),
        ("[{id: a, decider: {base_url: 'http://u:sk-secret@127.0.0.1/v1'}}]", "the URL holds a login"),
        ("[{id: a, kind: baseline}]", "missing.py does not exist"),
    ],
)
def test_a_bad_experiment_changes_nothing(study, tmp_path, arms, message):
    (tmp_path / "e.yaml").write_text(f"harness: {{path: missing.py}}\nllm: {{model: m}}\narms: {arms}\n")
    with pytest.raises(InputError, match=message) as raised:
        apply_experiment(study, tmp_path / "e.yaml")
    assert "sk-secret" not in str(raised.value) and Study.open(study.root).settings.harness is None


def test_each_kind_of_endpoint_becomes_a_candidate(study, tmp_path):
    (tmp_path / "h.py").touch()
    with Stub(apis=("systemone",)) as gateway:
        (tmp_path / "e.yaml").write_text(
            f"harness: {{path: h.py}}\nllm: {{model: m, api_key: EMPTY}}\narms:\n"
            f"- {{id: a, kind: menu, decider: {{model: s, base_url: '{gateway.url}', kind: jev}}}}\n"
            f"- {{id: b, kind: menu, decider: {{model: s, kind: openai-text}}, temperatures: {{noul: 1.5}}}}\n"
        )
        apply_experiment(study, tmp_path / "e.yaml")
    found = {name: (each.api, each.logprobs, each.temperatures) for name, each in study.settings.candidates.items()}
    assert found == {"s": ("systemone", True, {}), "s-b": ("chat", False, {"noul": 1.5})}
    assert study.settings.harness.llm.key_env is None
