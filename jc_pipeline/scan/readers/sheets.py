"""CSV, TSV and Excel: rows under a header."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, time
from itertools import chain, count
from pathlib import Path
from typing import Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.progress import note
from jc_pipeline.inputs.sheets import Row, Sheet, find_header, open_sheet
from jc_pipeline.scan.entries import Chunk, identify, numbered
from jc_pipeline.scan.pointers import matching_column
from jc_pipeline.scan.readers.base import NAME_THE_ENCODING, Reader
from jc_pipeline.scan.readers.databases import Container, Relation


def _names(header: list[Any]) -> list[str]:
    """Every column gets a name of its own, so that none is lost."""
    names: dict[str, None] = {}
    for place, cell in enumerate(header, 1):
        name = ("" if cell is None else str(cell).strip()) or f"column {place}"
        names[next(each for each in chain([name], (f"{name} ({n})" for n in count(2))) if each not in names)] = None
    return list(names)


def _unspaced(cells: list[Any]) -> list[Any]:
    return cells[:1] + [cell.removeprefix(" ") if isinstance(cell, str) else cell for cell in cells[1:]]


def _chunks(sheet: Sheet, source: str, id_column: str | None) -> Iterator[Chunk]:
    names = _names(sheet.header)
    if id_column is not None and matching_column(names, id_column) is None:
        cause = f"there is no column {id_column!r}. Give --id-column one of: {', '.join(names)}."
        raise InputError.at(source, sheet.header_line, cause)
    if sheet.header_line > 1:
        note(f"{source}: the header is taken from line {sheet.header_line}. --format-option header=N names another.")
    unnamed = [name for name, cell in zip(names, sheet.header, strict=True) if cell is None or not str(cell).strip()]
    # In a file that is typed as `a, b, c`, the space belongs to the separator.
    spaced = len(names) > 1 and all(isinstance(cell, str) and cell.startswith(" ") for cell in sheet.header[1:])
    for number, (line, cells) in enumerate(sheet.rows, 1):
        data = dict(zip(names, _unspaced(cells) if spaced else cells, strict=False))
        for name in unnamed:
            if data.get(name) == "":
                del data[name]
        fault = sheet.fault(cells)
        yield numbered(number, data, f"{source}:row:{number}", fault and f"{fault}. Correct the row.", line)


@dataclass
class CSV(Reader):
    encoding: str | None = None
    delimiter: str | None = None
    quotechar: str = '"'
    header: int | None = None

    def entries(self, path: Path) -> Iterator[Chunk]:
        delimiter = "\t" if self.delimiter in ("tab", r"\t") else self.delimiter
        marks = [self.quotechar] if delimiter is None else [self.quotechar, delimiter]
        if any(len(mark) != 1 or mark in "\r\n" for mark in marks) or delimiter == self.quotechar:
            raise InputError("delimiter and quotechar must each be one character, and not the same one.")
        dialect = {"delimiter": delimiter, "quotechar": self.quotechar, "encoding": self.encoding}
        with open_sheet(path, **dialect, header_line=self.header, advice=NAME_THE_ENCODING) as sheet:
            yield from _chunks(sheet, str(path), self.id_column)


def _as_shown(cell: Any) -> Any:
    value = cell.value
    if value is None:
        return ""
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime) and value.time() == time() and "h" not in cell.number_format.lower():
        return value.date().isoformat()
    if isinstance(value, float):
        return float(f"{value:.15g}")  # Excel shows 15 digits, and stores 0.1 + 0.2 with more
    return value


def _sheet_of(worksheet: Any, source: str, header_line: int | None) -> Sheet | None:
    worksheet.reset_dimensions()  # some programs state a size that is too small
    rows: Iterator[Row] = ((line, list(map(_as_shown, cells))) for line, cells in enumerate(worksheet.iter_rows(), 1))
    first = next((row for row in rows if any(str(cell).strip() for cell in row[1])), None)
    if first is None:
        return None
    sheet = find_header(chain([first], rows), source, header_line)
    # A workbook leaves out the empty cells at the end of a row.
    padded = ((line, cells + [""] * (len(sheet.header) - len(cells))) for line, cells in sheet.rows)
    return Sheet(sheet.header, sheet.header_line, padded)


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    from openpyxl import load_workbook

    warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which a scan has no use for
    try:
        with path.open("rb") as file, closing(load_workbook(file, read_only=True, data_only=True)) as workbook:
            yield workbook
    except (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, TypeError, ValueError):
        raise InputError.at(path, None, "not a readable .xlsx workbook. Save it again, with no password.") from None


@dataclass
class Excel(Container):
    header: int | None = None

    def catalog(self, path: Path) -> list[Relation]:
        with _workbook(path) as workbook:
            return self._sheets(workbook)

    def _sheets(self, workbook: Any) -> list[Relation]:
        found = []
        for worksheet in workbook.worksheets:
            if sheet := _sheet_of(worksheet, worksheet.title, None):
                kind = "sheet" if worksheet.sheet_state == "visible" else "hidden sheet"
                found.append(Relation(worksheet.title, None, worksheet.title, kind, _names(sheet.header), []))
        return found

    def entries(self, path: Path) -> Iterator[Chunk]:
        with _workbook(path) as workbook:
            chosen = self.chosen(path, self._sheets(workbook))
            if self.id_column is not None and not self.tables:
                keyed = [each for each in chosen if matching_column(each.columns, self.id_column)]
                for name in (each.name for each in chosen if keyed and each not in keyed):
                    note(f"{path}: the sheet {name!r} is left out, as it has no column {self.id_column!r}.")
                chosen = keyed or chosen
            for name in (each.name for each in chosen):
                sheet = _sheet_of(workbook[name], f"{path}:{name}", self.header)
                for chunk in _chunks(sheet, f"{path}:{name}", self.id_column) if sheet else ():
                    if self.id_column is not None:
                        identify(chunk, self.id_column)
                    chunk.id = f"{name}:{chunk.id}" if len(chosen) > 1 else chunk.id
                    yield chunk
