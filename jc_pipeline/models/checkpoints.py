"""The version of a model that lives in files. It depends on their content alone, so a study can be moved."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import xxhash

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError


def content_version(path: Path) -> str:
    """Twelve hex digits for a file, or for a folder's files less the hidden ones."""
    try:
        return _hash_of_folder(path) if path.is_dir() else _hash_of(path)[:12]
    except FileNotFoundError as error:  # a checkpoint that is being replaced loses files for a moment, too
        raise InputError(f"{error.filename} does not exist. Correct the model's path.") from None


def _hash_of_folder(path: Path) -> str:
    files = {file.relative_to(path): file for file in path.rglob("*") if file.is_file()}
    shown = [name for name in files if not any(part.startswith((".", "__pycache__")) for part in name.parts)]
    return digest({name.as_posix(): _hash_of(files[name]) for name in shown})[:12]


def code_version(script: Path) -> str:
    return digest([content_version(file) for file in code_files(script)])[:12]


def code_files(script: Path) -> list[Path]:
    """The script, then the modules in its folder that it imports, however indirectly. None of them is run."""
    found: set[Path] = set()
    pending = [script]
    while pending:
        module = pending.pop()
        if module not in found and module.is_file():
            found.add(module)
            pending += _imported_files(module, script.parent)
    return [script, *sorted(found - {script})]


def _imported_files(module: Path, folder: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(module.read_bytes())
    except (SyntaxError, ValueError):
        return  # loading it will say what is wrong
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            start, names = folder, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = module.parents[min(node.level, len(module.parents)) - 1] if node.level else folder
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            place = start
            for part in filter(None, name.split(".")):
                place /= part
                yield from (place.with_name(f"{part}.py"), place / "__init__.py")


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
