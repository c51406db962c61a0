"""Whether a job's inputs have changed since it last succeeded. The command line and the sensors share this.

It is kept in files, so that `jcp run` can tell without loading Dagster, which has the same stamps as data versions.
"""

import uuid
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.digest import digest, file_stamp
from jc_pipeline.harness.stamps import harness_stamp
from jc_pipeline.pipeline.intake import watched_paths
from jc_pipeline.shadow.records import records_stamp
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.runs import ATTACHED_SCORES, ATTACHED_TRUTHS
from jc_pipeline.study.schemas.traces import SCORES, STEPS
from jc_pipeline.study.trial_folders import drifted_at
from jc_pipeline.traces.importing import export_files
from jc_pipeline.traces.inbox import inbox_stamp, waiting

IMPORT, TEST, SCAN, LIVE = "import_exports", "test_choices", "scan_tables", "measure_live_trial"
EVERY_TASK = "every_task"  # the test job, with no limit and no candidate left out
INPUTS_TAG = "jcp/inputs"


def exports_stamp(study: Study) -> str:
    files = file_stamp(export_files(watched_paths(study))), inbox_stamp(study), drifted_at(study)
    return digest(version("jc-pipeline"), files, records_stamp(study), _contents([study.settings_file]))


def has_sources(study: Study) -> bool:
    """False for a new study, in which an import would only keep the first real one waiting."""
    files = export_files([folder for folder in (study.exports, study.records) if folder.exists()])
    return bool(files or waiting(study) or study.settings.sources or study.tables.files(STEPS))


def tests_stamp(study: Study) -> str:
    """All that verdicts depend on, but for the candidates' versions, which take a request to learn."""
    return digest(
        version("jc-pipeline"),
        _contents([study.settings_file, study.choices_file]),
        study.tables.stamp(STEPS, SCORES, ATTACHED_SCORES, ATTACHED_TRUTHS),
        file_stamp([*study.tables.files(CASES, "shadow"), *study.tables.files(CASES, "scan*")]),
        harness_stamp(study),
    )


def _contents(files: Sequence[Path]) -> list[bytes]:
    return [file.read_bytes() for file in files if file.exists()]


def is_done(study: Study, job: str, stamp: str) -> bool:
    mark = study.state / f"{job}.done"
    return mark.exists() and mark.read_bytes() == stamp.encode()


def mark_done(study: Study, job: str, run_tags: Mapping[str, str]) -> None:
    """Called by a job's last asset. Only a run of the whole job carries the stamp that its inputs had at launch."""
    if stamp := run_tags.get(INPUTS_TAG):
        write_atomically(study.state / f"{job}.done", stamp)


def mark_undone(study: Study, job: str) -> None:
    (study.state / f"{job}.done").unlink(missing_ok=True)


def ask_again(study: Study) -> None:
    """Have the sensors run the tests, and any job that failed, though no input has changed."""
    mark_undone(study, TEST)
    write_atomically(study.state / "attempt", uuid.uuid4().hex)


def attempt(study: Study) -> str:
    return digest(_contents([study.state / "attempt"]))
