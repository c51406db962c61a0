"""The study at a glance: the next step, the verdicts, the choices and what is imported."""

from typing import Any

from jc_pipeline.choices.review.file import read_entries
from jc_pipeline.choices.review.reviewed import reviewed_choices
from jc_pipeline.core.digest import digest, file_stamp
from jc_pipeline.report.inventory import inventory
from jc_pipeline.report.summary import summarize
from jc_pipeline.report.text import SYNTHETIC
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CHOICES
from jc_pipeline.study.schemas.scan import SCANS
from jc_pipeline.study.schemas.traces import PROBLEMS, STEPS
from jc_pipeline.study.schemas.verdicts import TERMS
from jc_pipeline.study_page.runs import Orchestrator, Run
from jc_pipeline.traces.importing import export_files

_RUNS_SHOWN = 5


def overview_stamp(study: Study, orchestrator: Orchestrator) -> str:
    """Changes when the page would. It is asked for every second, so it reads no table."""
    files = file_stamp([study.settings_file, study.choices_file, study.report, *study.exports.glob("*")])
    tables = study.tables.stamp(STEPS, PROBLEMS, CHOICES, SCANS, TERMS)
    return digest(files, tables, study.trusted, orchestrator.latest_runs(study, _RUNS_SHOWN))


def overview(study: Study, orchestrator: Orchestrator) -> dict[str, Any]:
    entries, runs = read_entries(study), orchestrator.latest_runs(study, _RUNS_SHOWN)
    choices = [(choice, entries[name]) for name, choice in reviewed_choices(study).items()]
    shown: dict[str, Any] = {
        "summary": summarize(study),
        "synthetic": SYNTHETIC,
        "held": inventory(study),
        "files": [file.name for file in export_files([study.exports] if study.exports.exists() else [])],
        "choices": choices,
        "undecided": sum(choice.approved is None for choice, _ in choices),
        "scans": study.tables.read(SCANS).to_dicts(),
        "runs": runs,
    }
    return shown | (_run_step(study, orchestrator, runs) or {"step": _user_step(study, shown)})


def _run_step(study: Study, orchestrator: Orchestrator, runs: list[Run]) -> dict[str, Any] | None:
    if not study.trusted:
        return {"step": "trust"}
    if running := next((run for run in runs if run.state == "running"), None):
        return {"step": "running", "run": running}
    if job := orchestrator.due_job(study):
        tried = next((run for run in runs if run.job == job), None)
        return {"step": "failed", "run": tried} if tried and tried.state != "done" else {"step": "due", "job": job}
    return {"step": "judge"} if orchestrator.has_unjudged_answers() else None


def _user_step(study: Study, shown: dict[str, Any]) -> str:
    steps = {
        "report": (shown["summary"].advice or shown["summary"].comparisons) and study.report.exists(),
        "approve": shown["choices"],
        "add_choice": shown["held"]["steps"],
        "queue": shown["scans"],
    }
    return next((step for step, applies in steps.items() if applies), "import")
