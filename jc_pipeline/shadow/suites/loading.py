"""A suite's items become records of the study, and from there on are treated like traffic."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import polars as pl

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.paths import stored_path
from jc_pipeline.shadow.forgetting import forgotten
from jc_pipeline.shadow.importing import RecordSummary, import_records
from jc_pipeline.shadow.records import Record
from jc_pipeline.shadow.suites.examples import example_modules, read_examples
from jc_pipeline.shadow.suites.files import read_suite_file
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.shadow import RECORDED_QUESTIONS

_FORMAT_WORDS = ("kev", "jevbench", "semif", "jbe", "jev-by-example", "stuntdouble")


def import_suites(study: Study, arguments: Sequence[str], sample: int | None) -> RecordSummary:
    """stuntdouble's `kev PATH` and `jbe:PATH` are accepted, though the format is told from the content.

    `sample` takes so many whole tasks of each suite at random, the same ones every time.
    """
    if len(arguments) > 1 and arguments[0].lower() in _FORMAT_WORDS:
        arguments = arguments[1:]
    for argument in arguments:
        _add(study, Path(argument.removeprefix("jbe:")), sample)
    summary = import_records(study)
    if not study.tables.scan(RECORDED_QUESTIONS).select(pl.any("suite")).collect().item():
        raise InputError("The study has no suite. Name a suite file or a jev-by-example folder.")
    return summary


def _add(study: Study, path: Path, sample: int | None) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a suite file or a jev-by-example folder.")
    examples = list(read_examples(example_modules(path), study.settings.shadow.action_timeout_s))
    records = [record for _, record in examples] or [
        record for file in _files(path) for record in read_suite_file(file)
    ]
    if not records:
        raise InputError(f"{path} holds no suite items. Give a JSON-lines suite or a jev-by-example folder.")
    if examples:
        with study.editing_settings() as settings:
            code = settings.setdefault("shadow", {}).setdefault("site_actions", {})
            code.update({record.site: stored_path(study.root, module) for module, record in examples})
    gone = forgotten(study)
    records = _sampled([record for record in records if not {digest(record.id), digest(record.task)} & gone], sample)
    content = msgspec.json.Encoder().encode_lines(records)
    write_atomically(study.records / f"suite-{digest(content)[:12]}.jsonl", content)


def _files(path: Path) -> list[Path]:
    return sorted([*path.rglob("*.jsonl"), *path.rglob("*.jsonl.gz")]) if path.is_dir() else [path]


def _sampled(records: list[Record], tasks: int | None) -> list[Record]:
    drawn = set(sorted({record.task or record.id for record in records}, key=digest)[:tasks])
    return [record for record in records if (record.task or record.id) in drawn]
