"""The steps of `jcp run` without Dagster, where candidates write whole replies."""

from jc_pipeline.pipeline.results import write_results
from jc_pipeline.study.yaml_file import read_yaml, write_yaml
from jc_pipeline.trials import testing
from jc_pipeline.trials.students.fitting import fit_students
from jc_pipeline.trials.whole_call import run_whole_call


def judge(study):
    summary = fit_students(study)
    testing.test_candidates(study)
    for name in study.settings.tested:
        run_whole_call(study, name)
    write_results(study)
    return summary


def review(study, choice_id, **keys):
    document = read_yaml(study.choices_file)
    document["choices"][choice_id].update(keys)
    write_yaml(study.choices_file, document)
