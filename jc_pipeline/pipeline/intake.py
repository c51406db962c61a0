"""Bringing files and projects into a study. It needs no orchestration, so `jcp import` calls it without Dagster."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.figures import counted
from jc_pipeline.core.paths import located
from jc_pipeline.core.progress import note
from jc_pipeline.models.settings_section import cause_of
from jc_pipeline.router.audits import HELD_OUT_FOLDER
from jc_pipeline.shadow.records import record_files
from jc_pipeline.study.folder import Study
from jc_pipeline.study.model_names import models_in
from jc_pipeline.study.settings.project import Project, names_a_project
from jc_pipeline.study.trial_folders import audit_folders
from jc_pipeline.traces.importing import ImportSummary, export_files, import_exports


def watched_paths(study: Study) -> list[Path]:
    """exports/, and those of the study's sources that are still there. What was imported from the others stays."""
    sources = [located(study.root, source) for source in _path_sources(study)]
    sources += (folder / HELD_OUT_FOLDER for folder in audit_folders(study))
    return [path for path in (study.exports, *sources) if path.exists()]


def _path_sources(study: Study) -> list[str]:
    texts = (source for source in study.settings.sources if isinstance(source, str))
    return [text for text in texts if not names_a_project(text, study.root)]


def watched_projects(study: Study) -> list[Project]:
    paths = _path_sources(study)
    sources = (source for source in study.settings.sources if source not in paths)
    return [_project(source) if isinstance(source, str) else source for source in sources]


def _project(text: str, **selection: Any) -> Project:
    service, _, name = text.partition(":")
    try:
        return Project.model_validate({"service": service.lower(), "project": name.strip(), **selection})
    except ValidationError as error:
        raise InputError(": ".join([text.rstrip(":"), *map(str, error.errors()[0]["loc"]), cause_of(error)])) from None


def pull_projects(study: Study, arguments: Sequence[Path], **selection: Any) -> list[Path]:
    """Pull the projects among a command's arguments, and the study's own. Returns the other arguments.

    `selection` is since, until and sample, for those that the command names. Only they must succeed.
    """
    selection = {name: value for name, value in selection.items() if value is not None}
    paths = [path for path in arguments if not names_a_project(path.as_posix(), Path())]
    named = [_project(path.as_posix(), **selection) for path in arguments if path not in paths]
    if selection and not named:
        raise InputError(f"--{min(selection)} is for a project that the command names, such as langsmith:my-agent.")
    for project in named:
        _pull(study, project, thorough=True)
    for failure in pull_sources(study)[1]:
        note(f"Not up to date. {failure}")
    return paths


def pull_sources(study: Study) -> tuple[int, list[str]]:
    """The number of traces that the study's own projects gave, and why any of them failed."""
    projects, pulled, failures = watched_projects(study), 0, []
    if projects and not study.trusted:
        return 0, ["This study was copied from elsewhere. Read its study.yaml, then `jcp run` pulls its projects."]
    for project in projects:
        try:
            pulled += _pull(study, project, thorough=False)
        except JcpError as error:
            failures.append(str(error))
    return pulled, failures


def _pull(study: Study, project: Project, thorough: bool) -> int:
    from jc_pipeline.traces.services.pulling import pull

    traces = pull(study, project, thorough=thorough)
    note(f"{project}: {counted(traces, 'new or changed trace')}.")
    return traces


def import_traces(study: Study, paths: Sequence[Path]) -> ImportSummary:
    """Import the watched paths and these, apart from any that hold recorded decision traffic."""
    for source in _path_sources(study):
        if not located(study.root, source).exists():
            note(f"The source {source} in {study.settings_file.name} does not exist, so nothing new is read from it.")
    traces = []
    for path in (*watched_paths(study), *paths):
        records = set(record_files([path]))
        traces += [file for file in export_files([path]) if file not in records] if records else [path]
    summary = import_exports(study, traces)
    for remark in summary.notes:
        note(remark)
    return summary


def find_choices(study: Study, judge: str | None = None) -> None:
    """`judge` is a model, named in study.yaml or as NAME=URL[,MODEL], to ask about unclear sites."""
    summary = detect_choices(study)
    remarks = list(summary.notes)
    if judge:
        from jc_pipeline.choices.detect.judge import judge_unclear
        from jc_pipeline.models.naming import model_named

        remarks += judge_unclear(study, *model_named(judge, models_in(study), study.root)).notes
    elif summary.unclear:
        remarks.append(f"Sites that the rules left unclear: {summary.unclear}. `jcp import --judge NAME` asks a model.")
    for remark in dict.fromkeys(remarks):
        note(remark)
