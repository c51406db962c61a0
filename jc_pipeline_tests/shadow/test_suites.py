"""Suites in each format, with synthetic items and stand-in models."""

import json

import pytest

from jc_pipeline.core.errors import InputError
from jc_pipeline.shadow.suites.loading import import_suites
from jc_pipeline_tests.proxy.proxying import RISK, TEAM, URGENT
from jc_pipeline_tests.rows import rows, write_lines
from jc_pipeline_tests.shadow.recorded import record, team
from jc_pipeline_tests.shadow.test_actions import needs_node
from jc_pipeline_tests.stub_server import Stub

JEVBENCH = [
    {"id": "j1", "family": "tone", "group": "g", "state": "now!", "question": URGENT, "expected": "yes"},
    {"id": "j2", "family": "tone", "group": "g", "state": "later", "question": URGENT, "expected": "no"},
    {"id": "j3", "group": None, "state": {"a": 1}, "question": RISK, "expected": 0, "distribution": {"0": 1}},
]
SEMIF = [{"id": "s1", "state": "x", "question": "Which?", "options": [{"id": "a"}, {"id": "b", "description": "B"}]}]
STUNTDOUBLE = [{"id": "d1", "request": {"state": "y", "questions": {"team": TEAM}}, "label": {"team": "billing"}}]
EXAMPLE = """
export default {
  id: "06-invoice",
  preflight: (state) => (state.attempts > 3 ? { action: "stop" } : undefined),
  questions: (_state, item) => ({ safe: { type: "noul", instructions: item.wording ?? "Is a retry safe?" } }),
  decide: (_state, answers) => ({ action: answers.safe.noul >= 0.9 ? "retry" : "reconcile", reason: "", waitS: 2 }),
  cases: [
    { id: "read", state: { write: false }, expected: "retry", expectedDetails: { waitS: 2 } },
    { id: "write", state: { write: true }, expected: "reconcile", wording: "May it be repeated?" },
    { id: "spent", state: { attempts: 9 }, expected: "stop" },
  ],
};
"""


def test_each_format_is_known_by_its_content_and_groups_are_tasks(study, tmp_path):
    (tmp_path / "array.json").write_text(json.dumps(SEMIF, indent=2), encoding="utf-8-sig")
    paths = [
        write_lines(tmp_path / "a.jsonl", JEVBENCH),
        tmp_path / "array.json",
        write_lines(tmp_path / "c.jsonl", STUNTDOUBLE),
    ]
    for _ in range(2):
        import_suites(study, list(map(str, paths)), None)
    found = [(case["task_id"], case["truth"], case["slice"]) for case in rows(study, "cases")]
    expected = [
        ("g", "true", "tone"),
        ("g", "false", "tone"),
        ("j3", "0", None),
        ("s1", None, None),
        ("d1", "billing", None),
    ]
    assert sorted(found, key=str) == sorted(expected, key=str)


def test_a_suite_is_not_pooled_with_traffic_that_asks_the_same_question(study, tmp_path):
    write_lines(study.records / "day.jsonl", [record(0, {"team": team(0.9)})])
    assert import_suites(study, [str(write_lines(tmp_path / "a.jsonl", STUNTDOUBLE))], None).choices == 2


def test_a_sample_takes_whole_tasks(study, tmp_path):
    items = [{**JEVBENCH[0], "id": f"i{number}", "group": f"g{number // 3}", "state": number} for number in range(30)]
    held = import_suites(study, [str(write_lines(tmp_path / "a.jsonl", items))], 4)
    assert (held.tasks, held.requests) == (4, 12)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{oops", "not valid JSON"),
        ('{"text": 1}', "not an item"),
        (json.dumps({**JEVBENCH[0], "expected": "maybe"}), "label"),
    ],
)
def test_a_bad_item_is_named_and_nothing_is_added(study, tmp_path, line, cause):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(JEVBENCH[1])}\n\n{line}\n")
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        import_suites(study, [str(tmp_path / "a.jsonl")], None)
    assert not study.records.exists()


def test_kev_labels_give_accuracy_and_never_reach_the_model(jcp, samples):
    path = samples / "suites" / "kev-hard-v1-sample.jsonl"
    questions = [
        question for line in path.read_text().splitlines() for question in json.loads(line)["questions"].values()
    ]
    held = json.loads(jcp("suite", "import", "kev", path, "--json").stdout)
    assert (held["tasks"], held["cases"]) == (4, len(questions))
    with Stub(lambda _state, question: question.options[0]) as first_option:
        said = jcp("suite", "run", "--candidate", f"first={first_option.url}").stdout
    assert "Its accuracy is" in said and "No main model was asked" in said
    assert not any(key in json.dumps(first_option.bodies) for key in ('"label"', '"src"', '"_meta"'))
    right = [question["label"] in (True, next(iter(question.get("criteria") or [None]))) for question in questions]
    [row] = jcp.sql("SELECT labelled, accuracy FROM agreements WHERE scope = 'all'")
    assert row == {"labelled": len(right), "accuracy": pytest.approx(sum(right) / len(right))}


@needs_node
def test_a_jev_by_example_folder_shows_the_retry_that_should_have_been_a_reconcile(jcp):
    module = jcp.folder / "jbe" / "examples" / "06-invoice" / "example.mjs"
    module.parent.mkdir(parents=True)
    module.write_text(EXAMPLE)
    with (
        Stub(lambda state, _: ("true", 0.7 if state["write"] else 0.95)) as jev,
        Stub(lambda *_: ("true", 0.95)) as kev,
    ):
        done = jcp("suite", "run", "jbe:jbe", "--star", f"jev={jev.url}", "--double", f"kev={kev.url}")
    assert "preflight" in done.stderr
    assert 'acted differently on 1 of 2: retry {"waitS":2} in place of reconcile' in " ".join(done.stdout.split())
    jcp("report", "--redact")
    assert "waitS" not in (jcp.study / "report.html").read_text()
    changed = jcp.sql("SELECT task_id, reference_action, action FROM actions WHERE changed")
    assert changed == [
        {"task_id": "06-invoice/write", "reference_action": 'reconcile {"waitS":2}', "action": 'retry {"waitS":2}'}
    ]
    assert jcp.sql("SELECT agreement FROM agreements WHERE model = 'kev' AND scope = 'all'") == [{"agreement": 1}]
    assert [row["action_accuracy"] for row in jcp.sql("FROM traffic ORDER BY model")] == [1, 0.5]
