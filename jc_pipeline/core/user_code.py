"""Loading a user's Python file, and finding the line at which it failed."""

import sys
import traceback
from pathlib import Path
from types import ModuleType


def load_module(name: str, path: Path) -> ModuleType:
    """Compiled afresh: cached bytecode misses an edit of the same length within the same second."""
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def line_of(error: BaseException, path: Path) -> int | None:
    """The file's last line on the way to the error, or the one with a syntax error."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return lines[-1] if lines else getattr(error, "lineno", None)
