"""The models that a study knows by name."""

from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE


def models_in(study: Study) -> dict[str, ModelSettings]:
    if not study.settings_file.exists():
        return {}
    settings = study.settings
    return settings.candidates | ({BASELINE: settings.baseline} if settings.baseline else {})
