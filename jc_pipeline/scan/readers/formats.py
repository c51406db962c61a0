"""The formats that a scan reads, and the choice of reader for a file."""

import codecs
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jc_pipeline.core.errors import InputError
from jc_pipeline.scan.readers.base import Reader
from jc_pipeline.scan.readers.databases import Container, DuckDB, Parquet, SQLite
from jc_pipeline.scan.readers.documents import JSON, JSONL, TOML, YAML
from jc_pipeline.scan.readers.sheets import CSV, Excel
from jc_pipeline.scan.readers.text import FASTA, GMT, OBO, Text

OPTIONS = {
    "encoding": "The text's encoding. The default is UTF-8.",
    "delimiter": "The character between cells, or `tab`. The default is found from the file.",
    "quotechar": "The character around a cell that holds a delimiter.",
    "header": "The line or row that holds the column names, counted from 1. The default is found from the file.",
    "records": "A JSON Pointer to the list of entries. The default is the whole document.",
    "stanza": "Read only stanzas of this type, such as Term.",
    "split": "What an entry is: paragraphs, lines or file.",
}


class Format(NamedTuple):
    reader: type[Reader]
    suffixes: tuple[str, ...]
    entry: str
    preset: Mapping[str, str] = {}

    @property
    def options(self) -> list[str]:
        return [name for name in OPTIONS if hasattr(self.reader, name)]


FORMATS = {
    "csv": Format(CSV, (".csv",), "a row"),
    "tsv": Format(CSV, (".tsv", ".tab"), "a row"),
    "excel": Format(Excel, (".xlsx", ".xlsm"), "a row of each visible sheet"),
    "parquet": Format(Parquet, (".parquet", ".pq"), "a row"),
    "json": Format(JSON, (".json",), "an item of the list, or else the document"),
    "jsonl": Format(JSONL, (".jsonl", ".ndjson"), "a line"),
    "yaml": Format(YAML, (".yaml", ".yml", ".yamll"), "an item of the list, or else each document"),
    "toml": Format(TOML, (".toml",), "the document, or an item of the list at `records`"),
    "text": Format(Text, (".txt", ".text", ".md", ".markdown"), "a paragraph, as /text"),
    "textlines": Format(Text, (".textlines", ".log"), "a line, as /text", {"split": "lines"}),
    "sqlite": Format(SQLite, (".sqlite", ".sqlite3", ".db", ".db3"), "a row of each table"),
    "duckdb": Format(DuckDB, (".duckdb", ".ddb"), "a row of each table"),
    "obo": Format(OBO, (".obo",), "a stanza; each value of a tag is a field"),
    "fasta": Format(FASTA, (".fasta", ".fa", ".fna", ".faa"), "a record: id, description and sequence"),
    "gmt": Format(GMT, (".gmt",), "a set: name, description and members"),
}


def format_named(name: str) -> Format:
    if name.lower() not in FORMATS:
        raise InputError(f"There is no format {name!r}. Choose from: {', '.join(FORMATS)}.")
    return FORMATS[name.lower()]


def _format_of(path: Path) -> Format:
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(16)
        if start == b"SQLite format 3\0":
            return FORMATS["sqlite"]
        if start[8:12] == b"DUCK" and b"\0" in start:
            return FORMATS["duckdb"]
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    for known in FORMATS.values():
        if suffix in known.suffixes:
            return known
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError.at(path, None, f"{suffix} workbooks are not read. Save it as .xlsx or .csv.")
    raise InputError.at(path, None, "its name gives no format. Add --format NAME (see `jcp formats`), or a --config.")


def reader_for(
    path: Path, name: str | None = None, options: Mapping[str, str] | None = None, tables: Sequence[str] = ()
) -> Reader:
    chosen = format_named(name) if name else _format_of(path)
    settings: dict[str, Any] = {**chosen.preset, **(options or {})}
    if unknown := [option for option in settings if option not in chosen.options]:
        raise InputError(f"This format has no option {unknown[0]!r}. It has: {', '.join(chosen.options) or 'none'}.")
    if "header" in settings:
        if not settings["header"].isdecimal() or not int(settings["header"]):
            raise InputError("header is the number of the line that holds the column names, such as header=3.")
        settings["header"] = int(settings["header"])
    if "encoding" in settings:
        try:
            "".encode(settings["encoding"])
            if codecs.lookup(settings["encoding"]).name == "utf-8":
                settings["encoding"] = "utf-8-sig"
        except LookupError:
            raise InputError(f"There is no encoding {settings['encoding']!r}. Try cp1252 or utf-16.") from None
    if path.suffix.lower() == ".gz" and "encoding" not in chosen.options:
        raise InputError.at(path, None, "only text formats are read through gzip. Decompress it first.")
    if tables:
        if not issubclass(chosen.reader, Container):
            raise InputError("--table is for databases and workbooks. Leave it out.")
        settings["tables"] = list(tables)
    return chosen.reader(**settings)


def existing(path: Path) -> Path:
    if path.is_dir() or not path.exists():
        raise InputError.at(path, None, f"{'it is a folder' if path.is_dir() else 'no such file'}. Name a file.")
    return path
