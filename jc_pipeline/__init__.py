"""Find the small choices in an agent's traces and prove which a smaller model can take over."""

from importlib import import_module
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
    if name == "scan":
        return import_module("jc_pipeline.scan")  # a package that can be called
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)
