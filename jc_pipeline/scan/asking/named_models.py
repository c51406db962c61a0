"""What --model can name."""

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note
from jc_pipeline.models.http.hosted import beside, hosted_settings, named_route
from jc_pipeline.models.naming import models_in
from jc_pipeline.models.probe import candidate_from_flag, parsed_flag
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.folder import Study

USUAL_MODEL = "jev-1.13.0"


def name_in(flag: str) -> str:
    return flag.partition("=")[0].strip()


def models_of(study: Study) -> dict[str, ModelSettings]:
    return models_in(study) | study.settings.scan_models


def named_model(study: Study, flag: str | None, *, offline: bool = False) -> tuple[str, ModelSettings]:
    if flag is None and not offline:
        raise InputError(
            f"Name the model that the entries go to: --model {USUAL_MODEL} (hosted, and jevotron's default), "
            "a name in study.yaml, or NAME=URL[,MODEL]. JCP_SCAN_MODEL sets it for every command."
        )
    flag = flag or USUAL_MODEL
    known = models_of(study)
    settings = _defined(study, flag, offline) if "=" in flag else known.get(flag) or hosted_settings(flag)
    if settings is None:
        raise InputError(
            f"--model names no known model. Give NAME=URL[,MODEL], a hosted decision model such as {USUAL_MODEL}, "
            f"or a name in study.yaml ({', '.join(known) or 'it has none'})."
        )
    return name_in(flag), _able_to_scan(settings)


def _able_to_scan(settings: ModelSettings) -> ModelSettings:
    if settings.api == "student":
        raise InputError("A student answers only the choices that it was fitted to. Name another model.")
    return settings


def _defined(study: Study, flag: str, offline: bool) -> ModelSettings:
    """A URL is probed once. What was found goes into study.yaml, where a price or a limit can be added to it."""
    name, url, model = parsed_flag(flag)
    earlier = study.settings.scan_models.get(name)
    if "://" in url:
        if earlier and _is_at(earlier, url) and model in (None, earlier.model):
            return earlier
        if offline:
            return _guessed(url, model)
    settings = _able_to_scan(candidate_from_flag(flag, study.root)[1])
    found = settings.model_dump(exclude_defaults=True)
    if earlier and found.items() <= earlier.model_dump().items():
        return earlier
    if not offline:
        with study.editing_settings() as document:
            document["scan_models"] = document.get("scan_models") or {}
            document["scan_models"][name] = found
    return settings


def _is_at(settings: ModelSettings, url: str) -> bool:
    if settings.url is None or named_route(url):
        return settings.url == url
    return beside(settings.url, "") == beside(url, "")


def _guessed(url: str, model: str | None) -> ModelSettings:
    route = named_route(url)
    if route is None:
        note("Finding a URL's API takes a call, so System One is assumed. For chat, end the URL in /chat/completions.")
    api = {"chat/completions": "chat", "decisions": "decisions"}.get(route or "", "systemone")
    return ModelSettings.model_validate({"api": api, "url": url, "model": model})
