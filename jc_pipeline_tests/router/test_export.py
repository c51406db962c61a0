import ast
import json
import shutil
import subprocess
import sys
from functools import partial

import msgspec
import pytest

from jc_pipeline import Router
from jc_pipeline.choices.review.file import read_review, write_review
from jc_pipeline.choices.review.reviewed import set_approval
from jc_pipeline.core.errors import InputError
from jc_pipeline.policy.exporting import export_policy, forget_in_policy
from jc_pipeline.policy.snippet import code_names, snippet_of
from jc_pipeline.router.policy import Policy
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.verdicts import ROUTES
from jc_pipeline.trials.students.fitting import fit_students, forget_students
from jc_pipeline_tests.stub_server import completion
from jc_pipeline_tests.student.tickets import add_calls, call, judge, new_study, request_for, ticket

AGENT = """
import json, sys, snippet
made = [snippet.triage(request, lambda request: said, task) for task, request, said in json.load(sys.stdin)]
assert not {"dagster", "polars", "scipy", "sklearn", "duckdb"} & sys.modules.keys()
print(json.dumps([(each.reason, each.answer, each.confidence) for each in made]))
"""


@pytest.fixture
def study(desk, jcp):
    return Study.open(shutil.copytree(desk.root, jcp.study))


def test_the_snippet_gives_the_studys_answers_from_a_moved_folder(study, jcp):
    shown = jcp("export", "out").stdout
    assert "5% of routed" in shown
    shipped = (jcp.folder / "out").rename(jcp.folder / "shipped")
    routes = study.tables.read(ROUTES).join(study.tables.read(CASES), on="case_id").to_dicts()
    shutil.rmtree(study.root)
    assert "billing, delivery, login" in (shipped / "prompts" / "triage.txt").read_text()
    assert not list(shipped.rglob("lesson.json"))

    requests = json.dumps([(row["task_id"], request_for(row["state"]), row["reference"]) for row in routes])
    made = json.loads(subprocess.check_output([sys.executable, "-c", AGENT], input=requests, text=True, cwd=shipped))
    assert 0 < sum(row["routed"] for row in routes) < len(routes)
    for row, (reason, answer, confidence) in zip(routes, made, strict=True):
        assert confidence == row["confidence"]
        assert (reason in ("routed", "audit")) == row["routed"]
        assert answer == row["answer" if reason == "routed" else "reference"]


def test_json_says_what_was_proven(study, jcp):
    (rule,) = json.loads(jcp("export", "--json").stdout)["rules"]
    assert (rule["model"], rule["cases_per_task"], rule["proof"]["budget"]) == ("student", 1, 0.05)


def test_a_study_with_no_verdicts_is_refused(jcp):
    Study.open(jcp.study)
    assert "run `jcp run` first" in jcp("export", code=2).stderr
    assert not (jcp.study / "policy").exists()


def test_a_folder_of_other_files_is_left_alone(study, tmp_path):
    (tmp_path / "app" / "models").mkdir(parents=True)
    with pytest.raises(InputError, match="holds other files"):
        export_policy(study, tmp_path / "app")
    (tmp_path / "app" / "policy.json").write_text('{"Statement": []}')
    with pytest.raises(InputError, match="not a policy that can be replaced"):
        export_policy(study, tmp_path / "app")
    assert (tmp_path / "app" / "models").is_dir()


def test_a_withdrawn_choice_loses_its_rule_and_the_agents_code_still_works(study):
    set_approval(study, ["triage"], False)
    export = export_policy(study)
    assert export.notes == ["triage is left out, because it is no longer approved."]
    assert not list(export.folder.glob("students/*"))
    decision = Router(export.folder).decide(
        "triage", request=request_for("x"), main=lambda: completion("Login"), task_id=1
    )
    assert (decision.answer, decision.reason) == ("login", "no_rule")


@pytest.mark.parametrize(("key", "value"), [("question", "Which team is least suited?"), ("never_route", ["login"])])
def test_an_edit_since_the_verdict_is_refused(study, key, value):
    document, _ = read_review(study)
    document["choices"]["triage"][key] = value
    write_review(study, document)
    with pytest.raises(InputError, match="out of date"):
        export_policy(study)


def test_a_student_refitted_since_the_verdict_is_refused(study):
    add_calls(study, map(call, range(600, 900)))
    fit_students(study)
    with pytest.raises(InputError, match="refitted"):
        export_policy(study)


def test_a_forgotten_student_leaves_the_studys_policy(study):
    tasks = [f"t{number}" for number in range(20)]
    forget_students(study, tasks)
    forget_in_policy(study, tasks)
    assert not list(study.root.rglob("weights.npz"))


def test_the_choices_of_one_reply_are_decided_together(tmp_path):
    def reply(number):
        text, team = ticket(number)
        return json.dumps({"team": team, "greeted": text.startswith("Hello")})

    study = new_study(tmp_path)
    add_calls(study, (call(number) | {"output": reply(number)} for number in range(600)))
    judge(study)
    folder = export_policy(study).folder
    snippet = {"__file__": tmp_path / "agent.py", "partial": partial}  # as if pasted into another folder
    exec((folder / "snippet.py").read_text().replace("= Router(", "= partial(Router, audit_rate=0)("), snippet)
    calls = []

    def main(request):
        calls.append(request)
        return completion('{"team": "login", "greeted": false}')

    easy, hard = (
        snippet["triage"](request_for(text), main, None) for text in ("Hello, my parcel is missing (ref 4)", "Где?")
    )
    assert (easy.routed, sorted(easy.answers.values())) == (True, ["delivery", "true"])
    assert (len(calls), sorted(hard.answers.values())) == (1, ["false", "login"])


def test_hostile_names_stay_text_in_the_snippet(policy):
    rule = Policy.read(policy).rules["triage"]
    names = ["x\"'\nraise SystemExit #", "class", "router", "1st", "日本", "a_async", "a", "A", "{name}"]
    rules = {name: msgspec.structs.replace(rule, choice_id=name, together=(name,), model=names[0]) for name in names}
    tree = ast.parse(snippet_of(Policy(rules=rules), policy))
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    assert len(set(functions)) == 2 * len(names) == len(tree.body) - 4
    assert "router" not in code_names(names)
