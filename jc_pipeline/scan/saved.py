"""The scans that study.yaml names, run again when their files or settings change."""

from collections import deque
from pathlib import Path

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.digest import digest
from jc_pipeline.core.paths import located, stored_path
from jc_pipeline.core.progress import note
from jc_pipeline.scan.asking.named_models import models_of, name_in
from jc_pipeline.scan.findings import part_of
from jc_pipeline.scan.job import FILE_SETTINGS, Job
from jc_pipeline.scan.running import Run, inputs_stamp
from jc_pipeline.study.folder import Study
from jc_pipeline.study.settings.scan import ScanSettings


def save_scan(run: Run) -> None:
    job, study = run.job, run.job.study
    if job.settings.limit or not all(path.is_file() for path in job.files):
        return  # a trial is not to be repeated, and a pipe cannot be
    saved = job.settings.model_dump(exclude_defaults=True) | {
        name: stored_path(study.root, path) for name, path in job.named_files.items()
    }
    saved |= {key: name_in(saved[key]) for key in ("model", "cheap") if key in saved}
    earlier = study.settings.scans.get(run.name)
    if earlier and earlier.path != saved["path"]:
        note(f"This replaces the scan of {earlier.path}. To keep both, give one a --name.")
    if earlier != ScanSettings(**saved):
        with study.editing_settings() as document:
            document["scans"] = document.get("scans") or {}
            document["scans"][run.name] = saved
    _mark_done(run)


def scans_stamp(study: Study) -> str:
    """Changes when a saved scan has something new to do. It reads no file's content."""
    return digest({name: _stamp(study, settings) for name, settings in study.settings.scans.items()})


def run_scans(study: Study) -> dict[str, int]:
    """Run each saved scan that is out of date or was incomplete, and return counts."""
    counts = dict.fromkeys(("scans", "entries", "cached", "warnings", "failed"), 0)
    for name, settings in study.settings.scans.items():
        done = _done_file(study, name)
        if done.exists() and done.read_text(encoding="utf-8") == _stamp(study, settings):
            continue
        if gone := [path for path in _files(study, settings) if not path.is_file()]:
            note(f"The scan {name} is skipped, as {gone[0]} is gone. Correct or remove it under scans in study.yaml.")
            continue
        run = Run(Job(study, settings, base=study.root), name, saved=True)
        deque(run.results(), maxlen=0)
        if run.stopped:
            raise run.stopped
        _mark_done(run)
        note(f"{name}: {run.tally}" + (f" {run.tally.shortfall}" if run.tally.failed else ""))
        counts = {key: count + (1 if key == "scans" else getattr(run.tally, key)) for key, count in counts.items()}
    return counts


def _files(study: Study, settings: ScanSettings) -> list[Path]:
    return [located(study.root, path) for name in FILE_SETTINGS if (path := getattr(settings, name))]


def _stamp(study: Study, settings: ScanSettings, files: str | None = None) -> str:
    named = [models_of(study).get(name_in(flag or "")) for flag in (settings.model, settings.cheap)]
    proof = study.settings.model_dump(include={"budget", "level"}) if settings.cheap else None
    stated = [settings.model_dump(exclude_defaults=True), *(model and model.result_settings for model in named)]
    return digest(files or inputs_stamp(_files(study, settings)), stated, proof)


def _done_file(study: Study, name: str) -> Path:
    return study.state / f"{part_of(name)}.done"


def _mark_done(run: Run) -> None:
    study = run.job.study
    stamp = "" if run.tally.failed else _stamp(study, study.settings.scans[run.name], run.inputs_stamp)
    write_atomically(_done_file(study, run.name), stamp)
