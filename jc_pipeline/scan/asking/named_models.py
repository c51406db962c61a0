"""The model that a scan's --model names."""

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note
from jc_pipeline.models.http.hosted import named_route
from jc_pipeline.models.naming import ModelName
from jc_pipeline.models.probe import guesses_at
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.folder import Study
from jc_pipeline.study.model_names import models_in

USUAL_MODEL = "jev-1.13.0"


def name_in(flag: str) -> str:
    return flag and ModelName.parse(flag).name


def models_of(study: Study) -> dict[str, ModelSettings]:
    return models_in(study) | study.settings.scan_models


def named_model(study: Study, flag: str | None, *, offline: bool = False) -> tuple[str, ModelSettings]:
    """A new model goes into study.yaml, so that its URL is probed once, and a price or a limit can be added to it."""
    if flag is None and not offline:
        raise InputError(
            f"Name the model that the entries go to: --model {USUAL_MODEL} (hosted, and jevotron's default), "
            "a name in study.yaml, or URL[,MODEL]. JCP_SCAN_MODEL sets it for every command."
        )
    given, known = ModelName.parse(flag or USUAL_MODEL), models_of(study)
    if offline and given.is_url and not given.among(known):
        if not named_route(given.target):
            note("Finding the API takes a call, so System One is assumed. For chat, end the URL in /chat/completions.")
        api, url = guesses_at(given.target, None)[0]
        return given.name, ModelSettings.model_validate({"api": api, "url": url, "model": given.model})
    settings, earlier = given.settings(known, study.root), known.get(given.name)
    found = settings.model_dump(exclude_defaults=True)
    if earlier and found.items() <= earlier.model_dump().items():
        return given.name, earlier
    if given.name != given.target and not (offline or settings.fitted):
        with study.editing_settings() as document:
            document["scan_models"] = document.get("scan_models") or {}
            document["scan_models"][given.name] = found
    return given.name, settings
