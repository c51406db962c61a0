"""The steps of `jcp run` without Dagster, on what a proxy has recorded."""

import json
import re

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.review.reviewed import set_approval
from jc_pipeline.pipeline.intake import find_choices, import_traces
from jc_pipeline.pipeline.results import write_results
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas import TABLES
from jc_pipeline.trials import testing
from jc_pipeline.trials.students.fitting import fit_students
from jc_pipeline_tests.live.main_model import SETTINGS, TOOL_OF, is_urgent, ticket


def new_study(jcp, more=""):
    Study.open(jcp.study).settings_file.write_text(SETTINGS + more)
    return Study.open(jcp.study)


def run(study, approve=False):
    import_traces(study, [])
    find_choices(study)
    if approve:
        set_approval(study, ["all"], True)
        review = study.choices_file.read_text()
        study.choices_file.write_text(re.sub(r"( +)field: .*urgent.*\n", r"\g<0>\1rest_unused: [reason]\n", review))
    build_cases(study)
    fit_students(study)
    testing.test_candidates(study)
    write_results(study)


def approve_and_export(study):
    run(study, approve=True)
    return export_policy(study).policy


def rows(study, table):
    return study.tables.read(TABLES[table]).to_dicts()


def share_as_the_main_model(numbers, results):
    """Of the tasks, those whose label, tool and JSON were just what the main model writes."""

    def expected(number):
        text, team = ticket(number)
        return f"{team.capitalize()}.", TOOL_OF[team], is_urgent(text)

    assert all(answer.startswith("Thank you") for _, _, answer, _ in results), json.dumps(results)
    got = [(team, tool, urgency["urgent"]) for team, tool, _, urgency in results]
    return sum(each == expected(number) for number, each in zip(numbers, got, strict=True)) / len(got)
