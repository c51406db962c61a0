import pytest

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.detect.evidence import is_guess
from jc_pipeline.choices.inventory import load_inventory
from jc_pipeline.choices.review.reviewed import reviewed_choices, set_approval
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline_tests.choices.choosers import CHOOSERS, VARYING
from jc_pipeline_tests.choices.frameworks import FRAMEWORKS
from jc_pipeline_tests.choices.logs import imported
from jc_pipeline_tests.choices.writers import WRITERS

CALLS = 36
AGENTS = [*CHOOSERS, *FRAMEWORKS, *VARYING, *WRITERS]


def each(agents):
    return pytest.mark.parametrize("agent", agents, ids=lambda agent: agent.site)


def study_of(tmp_path_factory, calls):
    study = Study.open(tmp_path_factory.mktemp("agents") / "study")
    imported(study, calls)
    set_approval(study, ["all"], True)
    build_cases(study)
    return study, reviewed_choices(study)


@pytest.fixture(scope="module")
def many_calls(tmp_path_factory):
    return study_of(tmp_path_factory, [agent.call(number) for number in range(CALLS) for agent in AGENTS])


@pytest.fixture(scope="module")
def one_call(tmp_path_factory):
    return study_of(tmp_path_factory, [agent.call(0) for agent in AGENTS])


@pytest.fixture(scope="module")
def no_site_names(tmp_path_factory):
    calls = [
        agent.call(number, named=False) | {"task_id": f"{agent.site}/{number}"}
        for agent in AGENTS
        for number in range(CALLS)
    ]
    study, choices = study_of(tmp_path_factory, calls)
    sites = {}
    for task, site in study.tables.read(STEPS).filter(kind="llm").select("task_id", "site").iter_rows():
        sites.setdefault(task.split("/")[0], set()).add(site)
    return sites, choices


def found_at(site, choices):
    return {choice.field: choice.question.options for choice in choices.values() if choice.site == site}


@each([*CHOOSERS, *FRAMEWORKS, *WRITERS])
def test_a_site_yields_its_choices_and_no_others(agent, many_calls):
    study, choices = many_calls
    assert found_at(agent.site, choices) == agent.expected
    for choice in choices.values():
        if choice.site == agent.site:
            cases = study.tables.read(CASES).filter(choice_id=choice.id)
            assert len(cases) == CALLS
            assert set(cases["reference"]) <= set(choice.question.options)
            assert all("(ref 70" in state for state in cases["state"])


@each([*CHOOSERS, *FRAMEWORKS, *WRITERS])
def test_one_call_is_enough_where_options_are_declared(agent, one_call):
    found = found_at(agent.site, one_call[1])
    finds = [find for find in load_inventory(one_call[0]).found if find.choice.site == agent.site]
    guessed = {find.choice.field for find in finds if is_guess(find)}
    assert guessed <= agent.expected.keys()
    assert {field: found[field] for field in found.keys() - guessed} == (agent.expected if agent.declared else {})


@each(VARYING)
def test_each_case_has_the_options_of_its_own_call(agent, many_calls):
    study, choices = many_calls
    [(field, options_of)] = agent.expected.items()
    [choice] = [choice for choice in choices.values() if choice.site == agent.site]
    assert choice.field == field
    cases = study.tables.read(CASES).filter(choice_id=choice.id)
    assert len(cases) == CALLS
    for task, options, reference in cases.select("task_id", "options", "reference").iter_rows():
        assert list(options or choice.question.options) == options_of(int(task[1:]))
        assert reference in options_of(int(task[1:]))


@each(AGENTS)
def test_sites_are_told_apart_by_their_prompts(agent, no_site_names):
    sites, choices = no_site_names
    [site] = sites[agent.site]
    assert [name for name, others in sites.items() if site in others] == [agent.site]
    assert found_at(site, choices).keys() == agent.expected.keys()
