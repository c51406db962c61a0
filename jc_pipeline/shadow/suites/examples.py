"""jev-by-example folders, whose cases and decisions are JavaScript."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from jc_pipeline.core.app_code.process import AppCode, Job
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note
from jc_pipeline.shadow.records import Record
from jc_pipeline.shadow.suites.files import suite_record

_MODULE = "example.mjs"


def example_modules(path: Path) -> list[Path]:
    """Given the repository, its examples folder, one example or its module."""
    if path.name == _MODULE:
        return [path]
    return sorted(module for place in (".", "*", "examples/*") for module in path.glob(f"{place}/{_MODULE}"))


def read_examples(modules: list[Path], timeout_s: float) -> Iterator[tuple[Path, Record]]:
    unasked = 0
    with closing(AppCode(timeout_s)) as node:
        listings = node.run([Job(str(module.resolve()), list_cases=True) for module in modules])
        for module, listing in zip(modules, listings, strict=True):
            for case in (outcome.value for outcome in listing):
                if case["questions"] is None:
                    unasked += 1
                    continue
                site = case.get("example") or module.resolve().parent.name
                group = case.get("group") and f"{site}/{case['group']}"
                try:
                    record = suite_record(site, f"{site}/{case.get('id')}", case, None, group)
                except ValueError as error:
                    raise InputError.at(module, None, f"case {case.get('id')}: {error}. Correct it.") from None
                record.expected_action = case["expected"]
                yield module, record
    if unasked:
        note(f"Left out because preflight decides them without a model: {unasked:,} of the cases.")
