"""Gates and cascades, from a log to a router, with stand-in models that give no probabilities."""

import asyncio
import json
import random
import shutil

import polars as pl
import pytest

from jc_pipeline import Router
from jc_pipeline.core.calls import ChatRequest, Message, ToolCall
from jc_pipeline.core.errors import InputError
from jc_pipeline.pipeline.forgetting import forget
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.router.decisions import answered_by
from jc_pipeline.router.exchange import request_in
from jc_pipeline.student.gate import arguments_found
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.student import FITTED_GATES, GATED_ANSWERS, SPLITS, STUDENTS
from jc_pipeline.study.schemas.verdicts import LOOKS, RECOMMENDATIONS, ROUTES, VERDICTS
from jc_pipeline.trials import testing
from jc_pipeline.trials.students.gates import fit_gates
from jc_pipeline.trials.whole_call import run_whole_call
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.stub_server import completion
from jc_pipeline_tests.student.tickets import TOPICS, add_calls, call, judge, new_study, request_for

TEAMS = list(TOPICS)
# It reads a ticket's team off its number, which no student can, and errs on a share of tickets.
MODEL = """
import random, re
def evaluate(request):
    number = int(re.search(r"ref (\\d+)", request["state"])[1])
    dice = random.Random(f"{name} {{number}}")
    team = {teams}[(random.Random(number).randrange(3) + (dice.random() < {wrong}) * dice.choice([1, 2])) % 3]
    answers = dict.fromkeys(request["questions"], {{"type": "choice", "choice": team}})
    return {{"answers": answers, "usage": {{"input_tokens": 100, "output_tokens": 0}}}}
"""


def ticket(number):
    """Six in ten name a topic."""
    dice = random.Random(number)
    team = TEAMS[dice.randrange(3)]
    topic = dice.choice(TOPICS[team]) if dice.random() < 0.6 else "thing"
    return f"Hello, my {topic} looks wrong (ref {number})", team


def log(count):
    return [call(number, *ticket(number)) | {"cost_usd": 0.001} for number in range(count)]


def write_models(study, wrong):
    """Each costs a tenth of the main model."""
    for name, share in wrong.items():
        (study.root / f"{name}.py").write_text(MODEL.format(name=name, teams=TEAMS, wrong=share))
    lines = (f"  {name}: {{api: python, path: {name}.py, price_in: 1, price_out: 0}}\n" for name in wrong)
    study.settings_file.write_text("task_partitions: 0\ncandidates:\n" + "".join(lines))
    return Study.open(study.root)


@pytest.fixture(scope="module")
def chained(tmp_path_factory):
    study = write_models(new_study(tmp_path_factory.mktemp("chained")), {"one": 0.15, "two": 0.15})
    add_calls(study, log(1200))
    judge(study)
    return study


@pytest.fixture
def copied(chained, tmp_path):
    return Study.open(shutil.copytree(chained.root, tmp_path / "copy"))


def recommended(study):
    return study.tables.read(RECOMMENDATIONS).row(0, named=True)


def test_a_cascade_is_judged_on_the_test_side_and_pays_for_the_steps_that_it_reaches(chained):
    swap = recommended(chained)
    assert (swap["verdict"], swap["chain"][0], set(swap["chain"][1:])) == ("swap", "student", {"one", "two"})
    assert chained.tables.read(VERDICTS)["model"].to_list() == ["one", "two"]
    assert swap["cases"] == len(chained.tables.read(SPLITS).filter(side="test"))
    assert swap["coverage"] > 0.8
    costs = chained.tables.read(GATED_ANSWERS).filter(model=swap["model"])["cost_usd"]
    assert set(costs.round(9)) == {0, 0.0001, 0.0002}  # the student alone, then one model, then both
    assert (costs == 0).mean() == pytest.approx(0.6, abs=0.06)
    assert swap["saving_per_1000"] == pytest.approx(swap["coverage"] - 1000 * costs.mean())


def test_the_router_does_with_every_test_case_what_the_study_did(copied, tmp_path):
    routes = copied.tables.read(ROUTES).join(copied.tables.read(CASES), on="case_id")
    routes = routes.join(copied.tables.read(GATED_ANSWERS).select("case_id", "model", "cost_usd"), ["case_id", "model"])
    folder = export_policy(copied, tmp_path / "shipped").folder
    shutil.rmtree(copied.root)
    assert not list(folder.rglob("left_out.npz"))
    asked = [{"request": request_for(state), "main": lambda: "login", "task_id": None} for state in routes["state"]]

    async def awaited():
        async with Router(folder, audit_rate=0) as router:
            return [await router.adecide("triage", **each) for each in asked[:30]]

    with Router(folder, audit_rate=0) as router:
        decisions = [router.decide("triage", **each) for each in asked]
    assert [each.routed for each in decisions] == routes["routed"].to_list()
    assert [each.confidence for each in decisions] == pytest.approx(routes["confidence"].to_list(), abs=1e-9)
    assert [each.usage.cost_usd for each in decisions] == pytest.approx(routes["cost_usd"].to_list())
    assert [each.answer for each in decisions if each.routed] == routes.filter("routed")["answer"].to_list()
    assert [each.confidence for each in asyncio.run(awaited())] == [each.confidence for each in decisions[:30]]

    (folder / "models" / "two.py").write_text(MODEL.format(name="new", teams=TEAMS, wrong=0))
    with Router(folder, audit_rate=0) as router:
        reasons = {router.decide("triage", **each).reason for each in asked[:30]}
    assert reasons == {"routed", "low_confidence", "model_changed"}


def test_a_reply_names_the_model_of_the_chain_that_gave_it(copied):
    with Router(export_policy(copied).folder, audit_rate=0) as router:
        names = [
            answered_by(router.decider.propose_call(["triage"], request_in(request_for(text)), text))
            for text in ("Hello, my invoice looks wrong (ref 1)", "Hello, my thing looks wrong (ref 2)")
        ]
        assert names == router.policy.rules["triage"].chain[:2] == ["student", recommended(copied)["model"]]


def test_a_gate_learns_nothing_from_the_test_side(chained, copied):
    tested = pl.col("task_id").is_in(copied.tables.read(SPLITS).filter(side="test")["task_id"].implode())
    cases = copied.tables.read(CASES)
    for table in (CASES, FITTED_GATES, STUDENTS):
        copied.tables.remove(table)
    copied.tables.write(
        CASES, cases.with_columns(reference=pl.when(tested).then(pl.lit("login")).otherwise("reference"))
    )
    judge(copied)
    assert copied.tables.read(FITTED_GATES)["definition"].equals(chained.tables.read(FITTED_GATES)["definition"])
    assert recommended(copied)["verdict"] != "swap"


def test_running_again_spends_nothing(chained, copied):
    judge(copied)
    for table in (FITTED_GATES, LOOKS, VERDICTS):
        assert copied.tables.read(table).equals(chained.tables.read(table))


def test_a_swap_goes_with_the_answers_of_any_model_in_its_chain(copied):
    partner = recommended(copied)["chain"][-1]
    settings = copied.settings_file.read_text()
    copied.settings_file.write_text(settings.replace(f"{partner}.py,", f"{partner}.py, temperature: 2,"))
    edited = Study.open(copied.root)
    with pytest.raises(InputError, match=f"settings of {partner} have changed"):
        export_policy(edited)
    testing.discard_outdated_answers(edited)
    compute_verdicts(edited)
    assert recommended(edited)["verdict"] != "swap"


def test_a_gate_is_forgotten_with_a_task_that_it_learnt_from(copied):
    forget(copied, [copied.tables.read(SPLITS).filter(side="fit")["task_id"][0]])
    assert copied.tables.count(FITTED_GATES) == copied.tables.count(GATED_ANSWERS) == 0
    assert recommended(copied)["gate"] is None


@pytest.mark.parametrize(("wrong", "may_fit"), [(0, True), (1, True), (0.15, False)])
def test_nothing_is_fitted_where_it_cannot_help_or_is_barred(tmp_path, wrong, may_fit):
    study = write_models(new_study(tmp_path), {"one": wrong})
    add_calls(study, (call(number, *ticket(number)) for number in range(500)))
    if not may_fit:
        choices = study.root / "choices.yaml"
        choices.write_text(choices.read_text().replace("approve: true", "approve: true\n    may_fit: false"))
        add_calls(study, [call(500, *ticket(500))])
    judge(study)
    assert study.tables.count(STUDENTS) == study.tables.count(FITTED_GATES) == 0
    assert recommended(study)["verdict"] == ("keep" if wrong else "swap")
    assert (study.tables.read(LOOKS)["set_aside"].sum() > 0) == may_fit


WRITER = """
import json, re
def chat(request):
    text = request["messages"][-1]["content"]
    number = int(re.search(r"ref (\\d+)", text)[1])
    team = next(team for team, topics in {topics}.items() if any(topic in text for topic in topics))
    arguments = json.dumps(dict(ref=str(number) if number % 4 else "made up"))
    calls = [dict(id="c", type="function", function=dict(name=team, arguments=arguments))]
    return dict(choices=[dict(message=dict(role="assistant", tool_calls=calls), finish_reason="tool_calls")])
"""


def test_a_whole_call_is_gated_on_whether_its_arguments_are_in_the_conversation(tmp_path):
    schema = {"type": "object", "properties": {"ref": {"type": "string"}}}
    tools = {"tools": [{"type": "function", "function": {"name": team, "parameters": schema}} for team in TEAMS]}

    def text(number):
        return f"Hello, my {TOPICS[TEAMS[number % 3]][number % 5]} looks wrong (ref {number})"

    def logged(number):
        function = {"name": TEAMS[number % 3], "arguments": json.dumps({"ref": str(number)})}
        reply = completion({"role": "assistant", "tool_calls": [{"function": function}]})
        return call(number, text(number)) | tools | {"output": reply}

    study = new_study(tmp_path, "candidates: {writer: {api: python, path: writer.py, whole_call: true}}")
    (study.root / "writer.py").write_text(WRITER.format(topics=TOPICS))
    add_calls(study, map(logged, range(400)))
    run_whole_call(study, "writer")
    fit_gates(study)
    compute_verdicts(study)
    swap = recommended(study)
    assert (swap["chain"], swap["disagreement"] < 0.03) == (["writer"], True)
    assert swap["calls_saved"] == pytest.approx(0.75, abs=0.08)
    with Router(export_policy(study).folder, audit_rate=0) as router:
        found, invented = (
            router.decide(swap["choice_id"], request=request_for(text(n)) | tools, main=lambda: "login", task_id=None)
            for n in (401, 404)
        )
    assert json.loads(found.reply["tool_calls"][0]["function"]["arguments"]) == {"ref": "401"}
    assert invented.reason == "low_confidence"


def test_arguments_are_sought_in_turns_and_earlier_calls():
    earlier = Message("assistant", tool_calls=[ToolCall("find", {"ids": ["W7"]})])
    request = ChatRequest([Message("user", "I am Ada, order 12"), earlier])

    def found(arguments):
        return arguments_found(request, Message("assistant", tool_calls=[ToolCall("get", arguments)]))

    assert found({}) == found({"who": {"name": "ada"}, "ids": [12, "W7"], "rush": True}) == 1
    assert found({"name": "Ada", "id": 13}) == 0.5


def test_one_named_candidate_gets_a_gate_from_the_command_line(jcp, study):
    write_models(study, {"one": 0.15})
    (jcp.folder / "calls.jsonl").write_text("".join(json.dumps(each) + "\n" for each in log(600)))
    assert "fitted gate" in " ".join(jcp("run", "calls.jsonl", "--approve", "all").stdout.split())
    jcp("export")
    with Router(study.root / "policy", audit_rate=0) as router:
        tickets = list(map(ticket, range(600, 700)))
        fresh = [router.decide("triage", request=request_for(text), main=str, task_id=None) for text, _ in tickets]
    agreed = [each.answer == team for each, (_, team) in zip(fresh, tickets, strict=True) if each.routed]
    assert len(agreed) > 40
    assert sum(agreed) > 0.9 * len(agreed)
