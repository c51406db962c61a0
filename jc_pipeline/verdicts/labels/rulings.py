"""Reading a filled-in label sheet."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.options import matcher
from jc_pipeline.inputs.sheets import open_sheet
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.verdicts import LABEL_SAMPLE, RULINGS
from jc_pipeline.study.store import frame_of

NO_OPTION = "(none)"
_COLUMNS = ("case_id", "ruling")


def read_rulings(study: Study, path: Path) -> int:
    """Store the sheet's rulings, in place of earlier ones on the same cases, and count them. All or none are kept."""
    drawn = _drawn_cases(study)
    rulings: dict[str, dict[str, str]] = {}
    for line, written_id, text in _filled_rows(path):
        case_id = written_id if written_id in drawn else written_id.removeprefix("'")
        if case_id not in drawn:
            cause = f"{case_id!r} was not drawn by `jcp label` in this study. For other truths use `jcp attach`."
            raise InputError.at(path, line, cause)
        choice_id, options = drawn[case_id]
        ruling = _option(text, tuple(options or ()))
        if ruling is None:
            cause = f"{text!r} is not an option. Write one from the row's options column, or {NO_OPTION}."
            raise InputError.at(path, line, cause)
        row = {"case_id": case_id, "choice_id": choice_id, "ruling": ruling}
        if rulings.setdefault(case_id, row) != row:
            raise InputError.at(path, line, f"{case_id!r} has another ruling on an earlier line. Keep one.")
    if not rulings:
        raise InputError.at(path, None, "the ruling column is empty. Write the right option in it, and save the file.")
    study.tables.upsert(RULINGS, frame_of(RULINGS, rulings.values()), ["case_id"])
    return len(rulings)


def _drawn_cases(study: Study) -> dict[str, tuple[str, list[str] | None]]:
    drawn = study.tables.scan(LABEL_SAMPLE).filter("drawn")
    cases = study.tables.scan(CASES).join(drawn, on="case_id", how="semi")
    cases = cases.join(study.tables.scan(CHOICES).select("choice_id", usual="options"), on="choice_id")
    rows = cases.select("case_id", "choice_id", pl.coalesce("options", "usual")).collect()
    return {case_id: (choice_id, options) for case_id, choice_id, options in rows.iter_rows()}


def _filled_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    with open_sheet(path) as sheet:
        names = ["_".join(name.casefold().split()) for name in sheet.header]
        for name in _COLUMNS:
            if names.count(name) != 1:
                cause = f"expected one column named {name}, as in the sheet that `jcp label` writes."
                raise InputError.at(path, sheet.header_line, cause)
        for line, cells in sheet.rows:
            # Some programs leave off a last cell that is empty.
            if len(cells) == len(names) - 1 == names.index("ruling"):
                continue
            if fault := sheet.fault(cells):
                raise InputError.at(path, line, f"{fault}. Correct it and retry.")
            case_id, ruling = (cells[names.index(name)].strip() for name in _COLUMNS)
            if ruling:
                yield line, case_id, ruling


def _option(text: str, options: tuple[str, ...]) -> str | None:
    if text not in options and text.casefold() == NO_OPTION:
        return NO_OPTION
    option = matcher(options).whole(text)
    if option is None:
        with suppress(ValueError):  # a spreadsheet saves 1.0 as 1
            option = matcher(options).whole(float(text))
    return option
