"""The public traces, against their model-labelled choices."""

import json

import pytest

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.choices.review.reviewed import reviewed_choices, set_approval
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.traces.importing import import_exports

# Where the labelled open-writing sites share a file with choices, only these sites may have any.
_CHOOSING_SITES = {
    "langfuse/research-agent": {"classifier", "reviewer", "planner", "analyst"},
    "mlflow/research-agent": {"classifier", "reviewer", "planner", "analyst", "researcher"},
    "otel-spans/console": {"AgentExecutor"},
    "call-log/magentic-one": {"We are working to address"},
}


@pytest.fixture(scope="module")
def labelled(samples, tmp_path_factory):
    folder = samples / "traces"
    studies = []
    for labels in json.loads((folder / "decisions.json").read_text())["sets"]:
        study = Study.open(tmp_path_factory.mktemp("sample"))
        import_exports(study, [folder / file for file in labels["files"]])
        detect_choices(study)
        studies.append((labels, study, list(reviewed_choices(study).values())))
    return studies


def study_of(labelled, name):
    return next(entry for entry in labelled if entry[0]["files"][0].startswith(name))


def is_found(label, choice):
    wanted = {str(option).lower().replace("(no tool: reply)", "reply") for option in label["options"]}
    kind, _, name = label["answer_in"].rpartition(" ")
    field = {"reply": "text", "word": "first", "name": "tool"}.get(name) or (f"json:{name}" if kind == "JSON" else name)
    return choice.field.endswith(field) and wanted <= set(map(str.lower, choice.question.options))


def test_every_labelled_choice_is_found(labelled):
    missed = []
    for labels, _study, choices in labelled:
        left = list(choices)
        for label in (site for site in labels["sites"] if site["decision"]):
            match = next((choice for choice in left if is_found(label, choice)), None)
            left.remove(match) if match else missed.append(label["site"])
    assert missed == []


def test_no_open_writing_site_is_proposed(labelled):
    for labels, _study, choices in labelled:
        if not any(site["decision"] for site in labels["sites"]):
            assert choices == [], labels["files"]
    for name, sites in _CHOOSING_SITES.items():
        assert {choice.site for choice in study_of(labelled, name)[2]} == sites
    mixed = study_of(labelled, "call-log/openai_chat_mixed")[2]
    assert {choice.field for choice in mixed} == {"tool", "json:is_homework", "json:response"}  # 1.0 or 0.0


def cases_of(labelled, name):
    study = study_of(labelled, name)[1]
    set_approval(study, ["all"], True)
    build_cases(study)
    return study.tables.read(CASES)


def test_prompts_that_omit_turns_give_no_state(labelled):
    cases = cases_of(labelled, "call-log/magentic-one")
    assert len(cases) == 4 * 132
    assert cases["state"].count() == 0
    assert set(cases["call_choices"]) == {4}


def test_a_pick_that_shows_only_in_later_spans_is_recovered(labelled):
    cases = cases_of(labelled, "otel-spans/console")
    assert set(cases["reference"]) == {"parentheses", "addition + division", "addition", "is_result_correct"}
    assert cases["needs_rest"].all()


def test_tools_that_write_are_flagged(labelled):
    [tools] = [choice for choice in study_of(labelled, "langfuse/returns")[2] if choice.field == "tool"]
    assert tools.writes == ("issue_refund", "create_replacement")
