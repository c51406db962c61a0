"""The model that a command's --model means, and the lines that would name it in study.yaml."""

import json
import re
from pathlib import Path
from typing import Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.models.http.hosted import hosted_settings
from jc_pipeline.models.probe import candidate_from_flag
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE

UNNAMED = "model"


def models_in(study: Study) -> dict[str, ModelSettings]:
    if not study.settings_file.exists():
        return {}
    settings = study.settings
    return settings.candidates | ({BASELINE: settings.baseline} if settings.baseline else {})


def model_named(given: str | None, known: dict[str, ModelSettings]) -> tuple[str, ModelSettings]:
    """A name in the study, a hosted model, or whatever --candidate takes, with or without its NAME=."""
    usable = [name for name, settings in known.items() if settings.api != "student" and name != BASELINE]
    given = given or (usable[0] if len(usable) == 1 else "")
    if given in known:
        return given, known[given]
    if hosted := hosted_settings(given):
        return given, hosted
    if "=" in given.partition(":")[0]:
        return candidate_from_flag(given)
    if ":" in given or given.endswith(".py"):
        return candidate_from_flag(f"{UNNAMED}={given}")
    names = f" The study has {', '.join(known)}." if known else ""
    raise InputError(f"--model takes a name in the study, a hosted model such as jev-1.13.0, or URL[,MODEL].{names}")


def short_name(model: str) -> str:
    base = Path(model).name.lower().removesuffix(".gguf")
    return re.sub(r"[^a-z0-9._-]+", "-", base).strip(".-") or UNNAMED


def as_yaml(name: str, settings: dict[str, Any]) -> str:
    """JSON values are YAML too, and need no guessing about what must be quoted."""
    lines = [f"    {key}: {value if key == 'api' else json.dumps(value)}" for key, value in settings.items()]
    return "\n".join(["candidates:", f"  {name if name[0].isalpha() else json.dumps(name)}:", *lines])
