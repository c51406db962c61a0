"""What a scan asks and how it scores, and the Python files in which users keep that."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.questions import MAX_OPTIONS
from jc_pipeline.core.user_code import line_of, load_module
from jc_pipeline.scan import pointers
from jc_pipeline.scan.entries import Chunk, Parser, plain
from jc_pipeline.scan.readers import formats

NORMAL, ANOMALY = "NORMAL", "ANOMALY"

_DESCRIPTIONS = {
    NORMAL: "The value is plausible and fits the rest of the entry and the guidance, even if it is rare.",
    ANOMALY: "The value is wrong, conflicts with the rest of the entry, or breaks the guidance.",
}


@dataclass
class Config:
    parser: Parser | None = None
    guidance: str = ""
    exemplars: list[Any] = field(default_factory=list)
    labels: list[str] = field(default_factory=lambda: [NORMAL, ANOMALY])
    criteria: dict[str, str | None] | None = None
    anomaly_label: str = ANOMALY
    model: str | None = None
    threshold: float = 0.5

    @property
    def descriptions(self) -> dict[str, str]:
        given = _DESCRIPTIONS if self.criteria is None else self.criteria
        return {label: text for label in self.labels if (text := given.get(label))}

    @property
    def normal_label(self) -> str:
        others = [label for label in self.labels if label != self.anomaly_label]
        return NORMAL if NORMAL in others else others[0]

    def validate(self) -> None:
        labels = self.labels
        if not (isinstance(labels, list | tuple) and all(isinstance(label, str) and label for label in labels)):
            raise InputError("The labels must be a list of names.")
        if len(set(labels)) != len(labels) or not 2 <= len(labels) <= MAX_OPTIONS:
            raise InputError(f"Give 2 to {MAX_OPTIONS} labels, each once.")
        if self.anomaly_label not in labels:
            raise InputError(f"Name the label to score with --anomaly-label. It is one of: {', '.join(labels)}.")
        if self.criteria is not None and not (isinstance(self.criteria, dict) and set(self.criteria) <= set(labels)):
            raise InputError(f"The criteria must map labels to descriptions. The labels are: {', '.join(labels)}.")
        if not (isinstance(self.threshold, int | float) and 0 <= self.threshold <= 1):
            raise InputError("The threshold must be from 0 to 1.")
        if not (isinstance(self.guidance, str) and isinstance(self.model, str | None)):
            raise InputError("The guidance and the model's name must be text.")
        if not isinstance(self.exemplars, list):
            raise InputError(
                'The exemplars must be a list, such as [{"entry": {...}, "assessment": {"/a": "NORMAL"}}].'
            )
        try:
            self.exemplars = plain(self.exemplars)
        except ValueError as error:
            raise InputError(f"In the exemplars, {error}") from None


@contextmanager
def users_code(path: Path | None) -> Iterator[None]:
    """Turn a failure of a config file's code into a message with its line."""
    try:
        yield
    except JcpError:
        raise
    except Exception as error:
        if path is None:
            raise
        raise InputError.at(
            path, line_of(error, path), f"{type(error).__name__}: {error}. Correct the config."
        ) from None


def load_config(path: Path) -> Config:
    """Run a config file. It can import its neighbours, and one that was written for jevotron runs unchanged."""
    sys.path.append(str(path.resolve().parent))
    with users_code(path), _standing_in_for_jevotron():
        module = load_module("_scan_config", path)
    config = getattr(module, "config", None)
    if not isinstance(config, Config):
        raise InputError.at(path, None, "it must set `config = Config(...)`, with Config from jc_pipeline.")
    return config


def _resolve(data: Any, pointer: str, default: Any = pointers.MISSING) -> Any:
    if (found := pointers.value_at(data, pointer)) is not pointers.MISSING:
        return found
    if default is pointers.MISSING:
        raise ValueError(f"the entry has no {pointer}")
    return default


@contextmanager
def _standing_in_for_jevotron() -> Iterator[None]:
    readers = {known.reader.__name__: known.reader for known in formats.FORMATS.values()}
    names = readers | {"Chunk": Chunk, "Config": Config, "for_path": formats.reader_for}
    names |= {"pointer_key": pointers.pointer_to, "resolve": _resolve}
    parts = ("config", "models", "parsers", "databases")
    stand_in = ModuleType("jevotron")
    vars(stand_in).update(names, __path__=[], **dict.fromkeys(parts, stand_in))
    modules = dict.fromkeys(("jevotron", *(f"jevotron.{part}" for part in parts)), stand_in)
    displaced = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(displaced)
