"""Rows of a CSV or TSV file as people and spreadsheets save it, with every value as it was written."""

import csv
import io
import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import IO, Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.inputs.files import open_bytes

MAX_CELL_CHARS = 32 * 2**20
_DELIMITERS = ",\t;|"
_SAMPLE_ROWS = 50
_MOST_TITLES = 6
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+]?\d[\d.,]*\s*")

Row = tuple[int, list[Any]]  # the line that it starts on, and its cells


class BrokenRow(list[Any]):
    """Stands for a row that could not be split into cells. It has none."""

    def __init__(self, cause: str) -> None:
        super().__init__()
        self.cause = cause


@dataclass
class Sheet:
    header: list[Any]
    header_line: int
    rows: Iterator[Row]

    def fault(self, cells: list[Any]) -> str | None:
        """Why a row does not fit the header, if it does not."""
        if isinstance(cells, BrokenRow):
            return cells.cause
        width = len(self.header)
        if len(cells) < width or any(map(_is_filled, cells[width:])):
            return f"the row has {len(cells)} cells and the header has {width}"
        return None


@contextmanager
def open_sheet(path: Path, **dialect: Any) -> Iterator[Sheet]:
    """Stream a file, gzipped if its name ends in .gz. Check each row with `Sheet.fault`."""
    with open_bytes(path) as stream:
        yield read_sheet(stream, str(path), **dialect)


def read_sheet(
    stream: IO[bytes],
    source: str,
    *,
    delimiter: str | None = None,
    quotechar: str = '"',
    encoding: str | None = None,
    header_line: int | None = None,
    advice: str = "Save the file as UTF-8 (in Excel, 'CSV UTF-8').",
) -> Sheet:
    """The same for an open stream that can peek. `advice` is given if its text has another encoding."""
    csv.field_size_limit(MAX_CELL_CHARS)
    lines = _lines(stream, source, encoding, advice)
    sample = list(islice(lines, _SAMPLE_ROWS * 4))
    if sample and (hint := _SEPARATOR_HINT.fullmatch(sample[0])):
        delimiter, sample[0] = delimiter or hint[1], "\n"
    top = sample[(header_line or 1) - 1 :]
    delimiter = delimiter or _likeliest_delimiter(top, quotechar)
    spaced = _is_spaced(_filled_rows(top, delimiter, quotechar))
    return find_header(_split(chain(sample, lines), delimiter, quotechar, spaced), source, header_line)


def find_header(rows: Iterator[Row], source: str, header_line: int | None = None) -> Sheet:
    """Pass over titles and notes above the header, and over empty rows anywhere."""
    rows = dropwhile(lambda row: row[0] < (header_line or 0), rows)
    filled = (row for row in rows if (row[1] and _is_filled(row[1][0])) or _has_content(row[1]))
    sample = list(islice(filled, _SAMPLE_ROWS))
    if not sample:
        raise InputError.at(source, None, "the table is empty.")
    at = 0 if header_line else _header_index(sample)
    line, header = sample[at]
    if isinstance(header, BrokenRow):
        raise InputError.at(source, line, f"{header.cause}.")
    width = max(_reach(cells) for _line, cells in sample[at:])
    return Sheet(header[:width], line, chain(sample[at + 1 :], filled))


def _lines(stream: Any, source: str, encoding: str | None, advice: str) -> Iterator[str]:
    try:
        text = io.TextIOWrapper(stream, encoding or json.detect_encoding(stream.peek(4)[:4]), newline="")
        yield from iter(lambda: text.readline(MAX_CELL_CHARS + 2), "")
    except UnicodeError as error:
        name = (encoding or "utf-8").removesuffix("-sig").upper()
        raise InputError.at(source, None, f"the text is not {name}. {advice}") from error


def _split(lines: Iterator[str], delimiter: str, quotechar: str, spaced: bool = False) -> Iterator[Row]:
    """A quote that is never closed costs only its own line: those that it swallowed are read once more."""
    taken: list[str] = []
    again: deque[str] = deque()

    def fed() -> Iterator[str]:
        while text := (again.popleft() if again else next(lines, "")):
            taken.append(text)
            yield text

    line, read_twice = 1, 0
    while True:
        try:
            for cells in csv.reader(
                fed(), delimiter=delimiter, quotechar=quotechar, skipinitialspace=spaced, strict=True
            ):
                yield line, cells
                line += len(taken)
                taken.clear()
            return
        except csv.Error:
            lost = min(len(taken), max(1, read_twice - line + 1))
            span = f" (up to line {line + lost - 1})" if lost > 1 else ""
            too_long = sum(map(len, taken)) > MAX_CELL_CHARS
            cause = f"a cell is over {MAX_CELL_CHARS:,} characters" if too_long else "the quotes do not pair up"
            yield line, BrokenRow(cause + span)
            again.extendleft(reversed(taken[lost:]))
            line, read_twice = line + lost, max(read_twice, line + len(taken) - 1)
            taken.clear()


def _likeliest_delimiter(sample: list[str], quotechar: str) -> str:
    """The one that gives the greatest share of rows as many cells as a header. With none, the file has one column."""

    def fit(delimiter: str) -> tuple[float, int]:
        rows = _filled_rows(sample, delimiter, quotechar)
        if all(len(cells) == 1 for _line, cells in rows):
            return 0, 1
        at = _header_index(rows)
        header = rows[at][1]
        decimal_commas = at > 0 and all(map(_is_number, header))
        if len(header) == 1 or decimal_commas:
            return 0, 0
        return sum(len(cells) == len(header) for _line, cells in rows) / len(rows), len(header)

    return max(_DELIMITERS, key=fit)


def _filled_rows(sample: list[str], delimiter: str, quotechar: str) -> list[Row]:
    return [row for row in _split(iter(sample), delimiter, quotechar) if _has_content(row[1])]


def _is_spaced(rows: list[Row]) -> bool:
    """In a file that is typed as `a, b, c`, the space belongs to the separator."""
    names = rows[_header_index(rows)][1][1:] if rows else []
    return bool(names) and all(name.startswith(" ") for name in names)


def _header_index(rows: list[Row]) -> int:
    """A header is the first row that is about as wide as the body. A title fills one cell or so."""
    widths = Counter(_reach(cells) for _line, cells in rows if cells)
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    for index, (_line, cells) in enumerate(rows):
        named = sum(map(_is_filled, cells))
        unnamed_index = len(cells) == usual == 2 and not _is_filled(cells[0])
        if named * 2 > usual or unnamed_index:
            return index + _wide_titles(rows[index:], usual)
    return 0


def _wide_titles(rows: list[Row], width: int) -> int:
    """How many rows such as `Exported by,Ann` come first. It takes a row set apart from them that names numbers."""
    for index in range(1, min(_MOST_TITLES, len(rows) - 1)):
        line, cells = rows[index]
        under_a_gap = rows[index - 1][0] + 1 < line == rows[index + 1][0] - 1
        set_apart = under_a_gap or all(_reach(row) < width for _line, row in rows[:index])
        if set_apart and sum(map(_is_filled, cells)) == width and not any(map(_is_number, cells)):
            body = [row for _line, row in rows[index + 1 :] if len(row) >= width]
            numeric = [column for column in range(width) if body and all(_is_number(row[column]) for row in body)]
            earlier = (row for _line, row in rows[1:index] if len(row) >= width)
            if numeric and not any(_is_number(row[column]) for row in earlier for column in numeric):
                return index
    return 0


def _is_number(cell: Any) -> bool:
    return isinstance(cell, int | float) or (isinstance(cell, str) and bool(_NUMBER.fullmatch(cell)))


def _is_filled(cell: Any) -> bool:
    return cell is not None and (not isinstance(cell, str) or bool(cell.strip()))


def _has_content(cells: list[Any]) -> bool:
    return isinstance(cells, BrokenRow) or any(map(_is_filled, cells))


def _reach(cells: list[Any]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if _is_filled(cell)), default=0)


def inert(cell: object) -> object:
    """An apostrophe makes a spreadsheet show as text what it would otherwise run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
