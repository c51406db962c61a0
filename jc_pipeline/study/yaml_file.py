"""YAML that people edit: comments survive a rewrite, and a mistake is reported with its line."""

import difflib
from io import StringIO
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.resolver import VersionedResolver

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.errors import InputError
from jc_pipeline.models.settings_section import cause_of

Model = TypeVar("Model", bound=BaseModel)


class _TextResolver(VersionedResolver):
    """Converts no plain value, so that 007, 1.10 and no stay as they were typed."""

    versioned_resolver: dict[str, Any] = {}


def _yaml(as_text: bool) -> YAML:
    yaml = YAML()
    if as_text:
        yaml.Resolver = _TextResolver
    yaml.preserve_quotes = True
    yaml.width = 120
    return yaml


def read_yaml(path: Path, *, as_text: bool = False) -> dict[str, Any]:
    """The mapping in a file. An absent or empty file is an empty one."""
    try:
        document = _yaml(as_text).load(path.read_bytes()) if path.exists() else None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        # Neither the line nor a repeated name's values are shown, since they could hold a key.
        problem = "a duplicate key" if isinstance(error, DuplicateKeyError) else getattr(error, "problem", None)
        cause = problem or "unreadable text"
        raise InputError.at(path, mark and mark.line + 1, f"not valid YAML ({cause}). Correct it and retry.") from None
    if document is None:
        return CommentedMap()
    if not isinstance(document, dict):
        raise InputError.at(path, 1, "expected `name: value` lines at the top level.")
    return document


def write_yaml(path: Path, document: Any, *, as_text: bool = False) -> None:
    text = StringIO()
    _yaml(as_text).dump(document, text)
    write_atomically(path, text.getvalue())


def read_validated(path: Path, model: type[Model]) -> Model:
    return validated(path, read_yaml(path), model)


def validated(path: Path, document: Any, model: type[Model]) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = first["loc"]
        cause = cause_of(error)
        if first["type"] == "extra_forbidden":
            close = difflib.get_close_matches(str(place[-1]), _setting_names(model), n=1)
            cause = "no such setting." + (f" Did you mean `{close[0]}`?" if close else " Remove it.")
        setting = ".".join(map(str, place))
        raise InputError.at(path, _line_of(document, place), f"{setting}: {cause}" if setting else cause) from None


def _setting_names(model: type[BaseModel]) -> list[str]:
    schema = model.model_json_schema()
    return [name for part in (schema, *schema.get("$defs", {}).values()) for name in part.get("properties", ())]


def _line_of(node: Any, place: tuple[int | str, ...]) -> int | None:
    line = None
    for key in place:
        positions = getattr(getattr(node, "lc", None), "data", None) or {}
        if key not in positions:
            break
        line, node = positions[key][0] + 1, node[key]
    return line
