"""Where a study finds what its routers have noted."""

from datetime import UTC, datetime
from pathlib import Path

import msgspec

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.digest import digest, file_stamp
from jc_pipeline.core.paths import located
from jc_pipeline.router.audits import AUDIT_FOLDER
from jc_pipeline.router.live.trial import TRIAL_FOLDER, Drift, Trial, TrialFolder
from jc_pipeline.study.folder import Study

POLICY_FOLDER = "policy"
_EXPORTED_TO = "exported-to.json"


def audit_folders(study: Study) -> list[Path]:
    """Of the policies that the study has written, and that are still where it put them."""
    return list(dict.fromkeys((*_own_audit_folders(study), *(folder / AUDIT_FOLDER for folder in exported_to(study)))))


def exported_to(study: Study) -> list[Path]:
    """A copy of the study has exported nothing, and leaves the original's routers alone."""
    file = study.state / _EXPORTED_TO
    by_study = msgspec.json.decode(file.read_bytes(), type=dict[str, list[str]]) if file.exists() else {}
    return [Path(folder) for folder in by_study.get(str(study.root), ())]


def note_export(study: Study, folder: Path) -> None:
    folders = sorted(map(str, {*exported_to(study), folder}))
    write_atomically(study.state / _EXPORTED_TO, msgspec.json.encode({str(study.root): folders}))


def _own_audit_folders(study: Study) -> list[Path]:
    names = dict.fromkeys(filter(None, (POLICY_FOLDER, study.settings.live.export_to)))
    return [located(study.root, name) / AUDIT_FOLDER for name in names]


def audit_times(study: Study) -> list[datetime]:
    """When each log of `Router.decide` in the study's own policy was begun and last written, imported or not."""
    logs = [file for folder in _own_audit_folders(study) for file in folder.glob("*-*.jsonl")]
    begun = [int(nanoseconds) / 1e9 for file in logs if (nanoseconds := file.name.partition("-")[0]).isdigit()]
    seconds = (*begun, *(file.stat().st_mtime for file in logs))
    return [datetime.fromtimestamp(each, UTC).replace(tzinfo=None) for each in seconds]


def trial_folders(study: Study) -> list[TrialFolder]:
    """The proxy's, and those in audit folders: the study's own, and any among its sources."""
    sources = (located(study.root, source) for source in study.settings.sources if isinstance(source, str))
    paths = dict.fromkeys((place / TRIAL_FOLDER).resolve() for place in (study.root, *audit_folders(study), *sources))
    return [TrialFolder(path) for path in paths if path.is_dir()]


def trials_stamp(study: Study) -> str:
    folders = trial_folders(study)
    return digest([file_stamp([*each.path.glob("*.json"), *each.ledger.glob("*.jsonl")]) for each in folders])


def drifts(study: Study) -> list[Drift]:
    """Oldest first."""
    return sorted((drift for each in trial_folders(study) for drift in each.notes(Drift)), key=lambda drift: drift.at)


def drifted_at(study: Study) -> dict[str, float]:
    """By site, when the audit last showed that the main model no longer answers as it did."""
    return {drift.site: drift.at for drift in drifts(study) if drift.site}


def routed_choices(study: Study) -> set[str]:
    return {name for each in trial_folders(study) for trial in each.notes(Trial) for name in trial.budgets}
