"""The version of a model that lives in files. It depends on their content alone, so a study can be moved."""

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
    """It covers the modules beside the script that it imports. None of them is run."""
    from modulefinder import ModuleFinder

    own = content_version(script)
    finder = ModuleFinder([str(script.parent)])
    try:
        finder.run_script(str(script))
    except (SyntaxError, ValueError, ImportError, AttributeError, OSError):
        return own  # loading the script will say what is wrong with it
    files = {name: getattr(module, "__file__", None) for name, module in finder.modules.items()}
    return digest({name: _hash_of(Path(file)) for name, file in files.items() if file})[:12]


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
