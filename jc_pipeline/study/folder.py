"""A study: one folder that can be moved. Heavy libraries load only when a part of it needs them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, ClassVar

from jc_pipeline.core.atomic import private_folder, write_atomically
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from jc_pipeline.models.settings import ModelSettings
    from jc_pipeline.study.settings.study import Settings
    from jc_pipeline.study.store import Store

FORMAT_VERSION = 2

_NEW_SETTINGS = """\
# Keys are named by environment variable (key_env) and never stored here.
budget: 0.05  # the share of routed cases that may differ from the main model
level: 0.95  # how sure a swap must be
"""


def default_root() -> Path:
    return Path(os.environ.get("JCP_STUDY") or "study")


class Study:
    last_opened: ClassVar["Study | None"] = None  # where to look for damage if the command fails

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.settings_file = self.root / "study.yaml"
        self.choices_file = self.root / "choices.yaml"
        self.exports = self.root / "exports"
        self.database = self.root / "results.duckdb"
        self.report = self.root / "report.html"
        self.cache = self.root / "cache"
        self.students = self.root / "students"
        self.records = self.root / "records"
        self.state = self.root / ".state"
        self._format_file = self.root / "tables" / "FORMAT"

    @classmethod
    def open(cls, root: Path | str | None = None) -> "Study":
        """The study in `root`, else in $JCP_STUDY, else in ./study. It is created if need be."""
        study = cls(Path(root) if root else default_root())
        if study._format_file.exists():
            study._check_format()
        else:
            study._create()
        Study.last_opened = study
        return study

    @classmethod
    def existing(cls, root: Path) -> "Study":
        """For a command that has nothing to work on in a new study, and so must not leave one behind."""
        if not (study := cls(root)).exists:
            raise InputError(
                f"There is no study in {study.root}. Name yours with --study DIR, "
                "or start one with `jcp run PATH`, `jcp scan FILE` or `jcp demo`."
            )
        return cls.open(root)

    @property
    def exists(self) -> bool:
        return self._format_file.exists() or self.settings_file.exists()

    def _check_format(self) -> None:
        found = self._format_file.read_text(encoding="ascii", errors="replace").strip()
        if not found.isdigit():
            raise InputError(f"{self._format_file} is damaged. Write 1 in it, and the stored answers are judged again.")
        if int(found) > FORMAT_VERSION:
            raise InputError(
                f"{self.root} has study format {found!r}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade jc-pipeline to open it."
            )

    def _create(self) -> None:
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. Give --study a folder.")
        private_folder(self.root)
        private_folder(self.exports)
        if not self.settings_file.exists():
            write_atomically(self.settings_file, _NEW_SETTINGS)
        self.mark_format()
        self.trust()

    @property
    def is_of_earlier_format(self) -> bool:
        return int(self._format_file.read_text(encoding="utf-8")) < FORMAT_VERSION

    @property
    def is_writable(self) -> bool:
        return all(os.access(folder, os.W_OK) for folder in (self.root, self.state) if folder.exists())

    @contextmanager
    def for_reading(self) -> Iterator["Study"]:
        """Itself or, if it is read-only, a view of it that keeps its locks and any upgrade in a temporary folder."""
        if self.is_writable:
            yield self
            return
        with TemporaryDirectory(prefix="jcp-study-") as name:
            view, scratch = Study(self.root), Path(name)
            view.state, view.database = scratch / self.state.name, scratch / self.database.name
            copied = [*self.state.glob("*.*"), *self.state.glob("policy/**/*")]
            if self.is_of_earlier_format:
                copied += [self.choices_file, *self._format_file.parent.rglob("*")]
                view.choices_file, view._format_file = scratch / self.choices_file.name, scratch / "tables" / "FORMAT"
            for file in filter(Path.is_file, copied):
                copy = scratch / file.relative_to(self.root)
                private_folder(copy.parent)
                shutil.copy2(file, copy)  # its time of change is part of stamps
                copy.chmod(0o600)
            yield view

    def mark_format(self) -> None:
        write_atomically(self._format_file, f"{FORMAT_VERSION}\n")

    def trust(self) -> None:
        """Record that the user made or ran this copy, which lets sensors run its code and call its models."""
        write_atomically(self.state / "trusted", self._identity())

    @property
    def trusted(self) -> bool:
        mark = self.state / "trusted"
        return mark.exists() and mark.read_bytes() == self._identity().encode()

    def _identity(self) -> str:
        # File numbers survive a move but not a copy, and whoever sends a folder cannot know them.
        return f"{self.root.stat().st_ino} {self._format_file.parent.stat().st_ino}"

    @cached_property
    def tables(self) -> "Store":
        from jc_pipeline.study.store import Store

        return Store(self._format_file.parent)

    @cached_property
    def settings(self) -> "Settings":
        from jc_pipeline.study.settings.study import Settings
        from jc_pipeline.study.yaml_file import read_validated

        return read_validated(self.settings_file, Settings)

    @contextmanager
    def editing_settings(self) -> Iterator[dict[str, Any]]:
        """Yield study.yaml as a mapping. It is saved, comments and all, only if it is still valid."""
        from jc_pipeline.study.settings.study import Settings
        from jc_pipeline.study.yaml_file import read_yaml, validated, write_yaml

        with self.locked("settings"):
            document = read_yaml(self.settings_file)
            yield document
            self.settings = validated(self.settings_file, document, Settings)
            write_yaml(self.settings_file, document)

    def save_candidate(self, name: str, candidate: "ModelSettings") -> None:
        """What the user added to it, such as prices, stays as long as it is the same model at the same place."""
        with self.editing_settings() as document:
            if not document.get("candidates"):
                document["candidates"] = {}
            saved, found = document["candidates"].get(name, {}), candidate.model_dump(exclude_defaults=True)
            if all(saved.get(key) == found.get(key) for key in ("url", "model", "path")):
                found.update(saved)
            document["candidates"][name] = found

    @contextmanager
    def locked(self, name: str = "tables") -> Iterator[None]:
        """Take turns with other processes. It is re-entrant, and a killed holder releases it."""
        from filelock import Timeout

        lock = self._lock(name)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            note(f"Another process is working on {self.root}. Waiting for it to finish.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def is_locked(self, name: str) -> bool:
        from filelock import Timeout

        try:
            with self._lock(name).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _lock(self, name: str) -> "BaseFileLock":
        from filelock import FileLock

        return FileLock(private_folder(self.state) / f"{name}.lock", mode=0o600, is_singleton=True)

    def publish(self) -> None:
        """Rebuild results.duckdb, unless neither it nor any table has changed since it was last built."""
        from jc_pipeline.core.digest import file_stamp
        from jc_pipeline.study.database import publish

        tables, mark = self._format_file.parent, self.state / "published"
        with self.locked():
            stamp = file_stamp(tables.glob("*/*.parquet"))
            if not mark.exists() or mark.read_bytes() != (stamp + file_stamp([self.database])).encode():
                publish(tables, self.database)
                write_atomically(mark, stamp + file_stamp([self.database]))
