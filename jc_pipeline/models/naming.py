"""What a model's name on a command line means, and the lines that would name it in study.yaml."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import stored_path
from jc_pipeline.models.http.hosted import beside, hosted_settings, named_route
from jc_pipeline.models.probe import checked_address, discover, own_key
from jc_pipeline.models.serving.catalogue import warn_of_generic_prompt
from jc_pipeline.models.settings import CHAT_APIS, ModelSettings

UNNAMED = "model"
FORMS = (
    "a name in the study or in `jcp models list`, a hosted model such as jev-1.13.0, URL[,MODEL], a Python file "
    "or local:MODEL, each with or without NAME= before it"
)


class ModelName(NamedTuple):
    """[NAME=]TARGET, where a URL may be followed by ,MODEL."""

    name: str
    target: str
    model: str | None = None
    named: bool = True

    @classmethod
    def parse(cls, given: str, unnamed: str | None = None) -> "ModelName":
        """No call is made. A URL that holds a key is refused, and no message repeats what was given."""
        found = re.fullmatch(r"(?:(\w[\w.-]*)\s*=\s*)?([^=]+|[^=]*[:/].*)", given.strip())
        if not found:
            raise InputError(f"A model is given as {FORMS}.")
        name, target, model = found[1] or unnamed, found[2], None
        if "://" in target:
            url, _, model = (part.strip() for part in target.partition(","))
            target = checked_address(name or UNNAMED, url=url)["url"]
            usual = short_name(model or urlsplit(target).netloc)
        else:
            usual = (
                short_name(target.removeprefix("local:").removesuffix(".py"))
                if re.search(r"[:/\\]|\.py$", target)
                else target
            )
        return cls(name or usual, target, model or None, bool(name))

    @property
    def is_url(self) -> bool:
        return "://" in self.target

    def among(self, known: Mapping[str, ModelSettings]) -> ModelSettings | None:
        """The saved model that is meant. A URL that was probed under this name need not be probed again."""
        if not self.is_url:
            return known.get(self.target)
        saved = known.get(self.name)
        if not (saved and saved.url and self.model in (None, saved.model)):
            return None
        same = (
            saved.url == self.target if named_route(self.target) else beside(saved.url, "") == beside(self.target, "")
        )
        return saved if same else None

    def settings(self, known: Mapping[str, ModelSettings], root: Path | None = None) -> ModelSettings:
        """A new URL is probed. A path inside `root`, the study's folder, is made relative to it."""
        target = self.target
        if saved := self.among(known):
            return saved
        if self.is_url:
            found = discover(self.name if self.named else UNNAMED, target, self.model)
            if found.api in CHAT_APIS:
                warn_of_generic_prompt(self.name, found.model)
            return found
        if target == "student":
            return ModelSettings(api="student")
        if target.startswith("local:"):
            source = target.removeprefix("local:")
            if Path(source).expanduser().is_dir():
                return ModelSettings(api="local", path=_portable(source, root))
            return ModelSettings(api="local", model=source or "?")
        if target.endswith(".py"):
            return ModelSettings(api="python", path=_portable(target, root))
        if hosted := hosted_settings(target):
            return hosted.model_copy(update=own_key(self.name))
        from jc_pipeline.models.serving.servers import local_settings

        if local := local_settings(target):
            warn_of_generic_prompt(self.name, local["model"])
            return ModelSettings(**local)
        raise InputError(f"No such model is known. Give {FORMS}. The study has {', '.join(known) or 'none'}.")


def model_named(
    given: str, known: Mapping[str, ModelSettings] = {}, root: Path | None = None
) -> tuple[str, ModelSettings]:
    if given in known:
        return given, known[given]
    parsed = ModelName.parse(given)
    return parsed.name, parsed.settings(known, root)


def _portable(given: str, root: Path | None) -> str:
    path = Path(given).expanduser().resolve()
    if not path.exists():
        raise InputError(f"{path} does not exist. Correct the path.")
    return stored_path(root, path) if root else path.as_posix()


def short_name(model: str) -> str:
    base = Path(model).name.lower().removesuffix(".gguf")
    return re.sub(r"[^a-z0-9._-]+", "-", base).strip(".-") or UNNAMED


def as_yaml(name: str, settings: dict[str, Any]) -> str:
    """JSON values are YAML too, and need no guessing about what must be quoted."""
    lines = [f"    {key}: {value if key == 'api' else json.dumps(value)}" for key, value in settings.items()]
    return "\n".join(["candidates:", f"  {name if name[0].isalpha() else json.dumps(name)}:", *lines])
