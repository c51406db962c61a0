"""stuntdouble.json. A key in it stays in the environment, and never reaches study.yaml."""

import os
import re
from pathlib import Path
from typing import Annotated

import msgspec
from dotenv import load_dotenv
from pydantic import ValidationError

from jc_pipeline.core.errors import InputError
from jc_pipeline.models.http.endpoint import key_variable
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.models.settings_section import cause_of
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE

_VARIABLE = re.compile(r"\$\{(\w+)\}")


class Backend(msgspec.Struct, rename="camel"):
    url: str
    name: str = "star"
    model: str | None = None
    headers: dict[str, str] = {}
    price_per_million_input: float | None = None
    timeout_ms: float | None = None


class Config(msgspec.Struct, rename="camel"):
    star: Backend
    doubles: list[Backend] = []
    listen: Annotated[int, msgspec.Meta(ge=0, le=65535)] | None = None
    sample_rate: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    timeout_ms: float | None = None
    redact_state: bool = False


class Stuntdouble:
    def __init__(self, path: Path) -> None:
        self._path = path
        load_dotenv(".env")
        try:
            self.config = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Config, strict=False)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InputError.at(path, None, f"cannot be read as stuntdouble's config ({cause}). Correct it.") from None
        names = [self._expanded(backend.name) for backend in (self.config.star, *self.config.doubles)]
        if len(set(names)) < len(names):
            raise InputError.at(path, None, "the star and each double need a name of their own.")
        self.star_name = names[0]
        self.upstream = self._expanded(self.config.star.url)
        self.upstream_headers = {name: self._expanded(value) for name, value in self.config.star.headers.items()}
        self.doubles = dict(zip(names[1:], map(self.settings_of, self.config.doubles), strict=True))

    def settings_of(self, backend: Backend) -> ModelSettings:
        name, timeout_ms = self._expanded(backend.name), backend.timeout_ms or self.config.timeout_ms
        settings = {
            "api": "systemone",
            "url": f"{self._expanded(backend.url).rstrip('/')}/v1/systemone",
            "model": backend.model and self._expanded(backend.model),
            "headers": {header: self._by_variable(name, header, value) for header, value in backend.headers.items()},
            "price_in": backend.price_per_million_input,
            **({"timeout_s": timeout_ms / 1000} if timeout_ms else {}),
        }
        try:
            return ModelSettings.model_validate(settings)
        except ValidationError as error:
            raise InputError.at(self._path, None, f"{name}: {cause_of(error)}") from None

    def save(self, study: Study) -> None:
        """The doubles become the study's candidates, and the star's price the upstream's."""
        for name, settings in self.doubles.items():
            study.save_candidate(name, settings)
        if (price := self.config.star.price_per_million_input) is not None:
            with study.editing_settings() as document:
                document.setdefault("shadow", {}).setdefault("prices", {})[BASELINE] = price

    def _expanded(self, text: str) -> str:
        if unset := [name for name in _VARIABLE.findall(text) if name not in os.environ]:
            raise InputError.at(self._path, None, f"it needs the environment variable {unset[0]}. Set it.")
        return _VARIABLE.sub(lambda found: os.environ[found[1]], text)

    def _by_variable(self, backend: str, header: str, value: str) -> str:
        """A header written out in the file may be a key, so only a variable's name is stored."""
        if self._expanded(value) != value:
            return value
        variable = key_variable(f"{backend}_{header}")
        os.environ[variable] = value
        return f"${{{variable}}}"
