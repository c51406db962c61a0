"""Digests of what a harness run depends on. They go by content, so a study can be moved."""

from pathlib import Path

from jc_pipeline.core.digest import digest, file_stamp
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import located
from jc_pipeline.harness.tasks import tasks_file
from jc_pipeline.models.checkpoints import code_version
from jc_pipeline.study.folder import Study


def harness_stamp(study: Study) -> str:
    """Changes with the harness's code, tasks or settings. It runs no code and asks no server."""
    settings, harness = study.settings, study.settings.harness
    if harness is None:
        return ""
    return digest(
        code_stamp(located(study.root, harness.path)),
        file_stamp([tasks_file(study, harness)]),
        settings.model_dump(include={"harness", "candidates", "baseline"}),
    )


def code_stamp(path: Path) -> str:
    """Covers the harness and the modules in its folder that it imports, however indirectly."""
    if not path.is_file():
        raise InputError(f"The harness {path} does not exist. Correct harness.path.")
    return code_version(path)
