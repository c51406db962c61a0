"""Scans from Python."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from pydantic import ValidationError

from jc_pipeline.core.errors import InputError
from jc_pipeline.scan.asking.previewing import previews
from jc_pipeline.scan.config import Config
from jc_pipeline.scan.findings import lags_behind
from jc_pipeline.scan.job import Job
from jc_pipeline.scan.results import Result
from jc_pipeline.scan.running import Run
from jc_pipeline.study.folder import Study
from jc_pipeline.study.settings.scan import ScanSettings

Source = str | os.PathLike[str] | Iterable[Any]


class Client(Protocol):
    def evaluate(self, request: dict[str, Any], /) -> dict[str, Any]:
        """Answer a request in System One's form, in the same form."""


def scan(
    source: Source,
    config: Config | None = None,
    *,
    client: Client | None = None,
    study: str | Path | None = None,
    cache: str | Path | bool | None = True,
    refresh: bool = False,
    **settings: Any,
) -> Iterator[Result]:
    """Yield a result for each entry of a file, or for each `Chunk` or dict. One that failed has an `error`.

    `settings` are those of a scan in study.yaml, such as `model`, `id_column`, `fields` and `guidance`. Answers are
    kept in the study's cache, or in the folder `cache`, or nowhere if that is None. Those of a `client` outlive the
    object only if it has a `version`. A file's findings are recorded in the study once the last result is taken.
    """
    folder = Path(cache) if isinstance(cache, str | Path) else None
    job = _job(source, config, study, settings, client=client, cache=folder, no_cache=not cache, refresh=refresh)
    return _recorded(Run(job, job.path.name)) if job.settings.path else _unrecorded(job)


def preview(
    source: Source, config: Config | None = None, *, study: str | Path | None = None, **settings: Any
) -> Iterator[dict[str, Any]]:
    """Yield the requests that `scan` would send. It needs no key and makes no call."""
    job = _job(source, config, study, settings, offline=True)
    with job.assessor() as assessor:
        yield from previews(assessor, job.entries())


def _recorded(run: Run) -> Iterator[Result]:
    yield from run.results()
    if run.stopped:
        raise run.stopped
    if run.is_recorded and lags_behind(run.job.study.database, run.job.study, run.name):
        run.job.study.publish()


def _unrecorded(job: Job) -> Iterator[Result]:
    with job.assessor() as assessor:
        yield from assessor.results(job.entries())


def _job(source: Source, config: Config | None, study: str | Path | None, given: dict[str, Any], **how: Any) -> Job:
    given = {name: os.fspath(value) if isinstance(value, Path) else value for name, value in given.items()}
    if isinstance(given.get("exemplars"), list):
        config = replace(config or Config(), exemplars=given.pop("exemplars"))
    if isinstance(given.get("labels"), list | tuple):
        given["labels"] = dict.fromkeys(given["labels"])
    path, chunks = (os.fspath(source), None) if isinstance(source, str | os.PathLike) else ("", source)
    try:
        settings = ScanSettings(path=path, **given)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{first['loc'][0]}: {first['msg']}. See the settings of a scan in study.yaml.") from None
    return Job(Study.open(study), settings, config=config, chunks=chunks, **how)
