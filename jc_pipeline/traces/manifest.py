"""What a study has imported. Saving it is what makes newly written parts of the spans table count."""

from functools import lru_cache
from pathlib import Path

import msgspec

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.digest import file_stamp
from jc_pipeline.core.errors import InputError
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.traces import SPANS


class Read(msgspec.Struct):
    """One reading of a file, or of one file inside an archive."""

    source: str
    file: str  # its key in Manifest.files
    batch: int  # the first read of the same import


class KnownFile(msgspec.Struct):
    stamp: str
    spans: int
    problems: list[tuple[str, int | None, str]]


class Manifest(msgspec.Struct):
    files: dict[str, KnownFile] = {}
    reads: dict[int, Read] = {}
    last_read: int = 0
    last_part: int = 0
    forgotten: list[str] = []  # digests of trace ids
    joined: str | None = None  # the settings that the steps were last built with; None while they are out of date
    notes: list[str] = []

    @classmethod
    def of(cls, study: Study) -> "Manifest":
        path = _path(study)
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()
        except msgspec.DecodeError as error:
            raise InputError.at(path, None, "it is damaged. Restore it, or import into a new study.") from error

    def save(self, study: Study) -> None:
        write_atomically(_path(study), msgspec.json.encode(self))


def forgotten_traces(study: Study) -> frozenset[str]:
    """Digests of their ids. It is cheap to ask often."""
    return _forgotten(study, file_stamp([_path(study)]))


@lru_cache(maxsize=1)
def _forgotten(study: Study, _stamp: str) -> frozenset[str]:
    return frozenset(Manifest.of(study).forgotten)


def _path(study: Study) -> Path:
    return study.tables.folder / SPANS.name / "manifest.json"
