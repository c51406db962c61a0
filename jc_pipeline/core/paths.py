"""Paths in study.yaml. One inside the study is relative to it, so that the study can be moved."""

from pathlib import Path


def stored_path(root: Path, path: Path) -> str:
    path = path.resolve()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def located(root: Path, stored: str) -> Path:
    return root / Path(stored).expanduser()
