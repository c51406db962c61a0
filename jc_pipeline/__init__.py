"""Find the small choices in an agent's traces and prove which a smaller model can take over."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

# Resolved on first use, so that importing the package costs nothing.
_EXPORTS = {
    "certify": "jc_pipeline.stats.certify",
    "Router": "jc_pipeline.router.router",
    "preview": "jc_pipeline.scan.api",
    "Chunk": "jc_pipeline.scan.entries",
    "Config": "jc_pipeline.scan.config",
}

__all__ = [*_EXPORTS, "scan"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name != "Router" and not find_spec("jc_pipeline.scan"):
        raise ImportError(f"{name} is part of jc-pipeline, and only jc-router is installed.")
    if name == "scan":
        return import_module("jc_pipeline.scan")  # a package that can be called
    return getattr(import_module(_EXPORTS[name]), name)
