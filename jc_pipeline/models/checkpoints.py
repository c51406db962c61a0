"""The version of a model that lives in files. It depends on their content alone, so a study can be moved."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import xxhash

from jc_pipeline.errors import InputError
from jc_pipeline.study.digest import digest


def content_version(path: Path) -> str:
    """Twelve hex digits for a file, or for a folder's files less the hidden ones."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Correct the model's path.")
    if path.is_file():
        return _hash_of(path)[:12]
    files = {file.relative_to(path): file for file in path.rglob("*") if file.is_file()}
    shown = [name for name in files if not any(part.startswith((".", "__pycache__")) for part in name.parts)]
    return digest({name.as_posix(): _hash_of(files[name]) for name in shown})[:12]


def code_version(script: Path) -> str:
    return digest([content_version(file) for file in code_files(script)])[:12]


def code_files(script: Path) -> list[Path]:
    """The script, then the modules beside it that it imports. None of them is run."""
    from modulefinder import ModuleFinder

    finder = ModuleFinder([str(script.parent)])
    with suppress(SyntaxError, ValueError, ImportError, AttributeError, OSError):  # loading it will say what is wrong
        finder.run_script(str(script))
    files = {getattr(module, "__file__", None) for module in finder.modules.values()}
    return [script, *sorted({Path(file) for file in files if file} - {script})]


def _hash_of(file: Path) -> str:
    stat = file.stat()
    return _hash_once(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@lru_cache(maxsize=4096)
def _hash_once(file: Path, *_stamp: int) -> str:
    """Weights run to gigabytes, and a sensor asks every few seconds."""
    hashed = xxhash.xxh3_128()
    with file.open("rb") as content:
        while block := content.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()
