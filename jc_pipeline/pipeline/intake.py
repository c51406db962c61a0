"""Bringing files into a study. It needs no orchestration, so `jcp import` calls it without Dagster."""

from collections.abc import Sequence
from pathlib import Path

from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.core.paths import located
from jc_pipeline.core.progress import note
from jc_pipeline.shadow.records import record_files
from jc_pipeline.study.folder import Study
from jc_pipeline.study.model_names import models_in
from jc_pipeline.traces.importing import ImportSummary, export_files, import_exports


def watched_paths(study: Study) -> list[Path]:
    """exports/, and those of the study's sources that are still there. What was imported from the others stays."""
    sources = [located(study.root, source) for source in study.settings.sources]
    return [path for path in (study.exports, *sources) if path.exists()]


def import_traces(study: Study, paths: Sequence[Path]) -> ImportSummary:
    """Import the watched paths and these, apart from any that hold recorded decision traffic."""
    for source in study.settings.sources:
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
