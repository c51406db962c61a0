"""Prose, and the line-based formats of biology: OBO, FASTA and GMT."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from jc_pipeline.core.errors import InputError
from jc_pipeline.scan.entries import Chunk, at_line
from jc_pipeline.scan.pointers import pointer_to
from jc_pipeline.scan.readers.base import TextReader

Line = tuple[int, str]


@dataclass
class Text(TextReader):
    split: str = "paragraphs"

    def entries(self, path: Path) -> Iterator[Chunk]:
        lines = self.lines(path)
        blocks: Iterable[list[Line]]
        if self.split == "paragraphs":
            blocks = (list(run) for _filled, run in groupby(lines, lambda line: bool(line[1].strip())))
        elif self.split == "lines":
            blocks = ([line] for line in lines)
        elif self.split == "file":
            blocks = [list(lines)]
        else:
            raise InputError(f"split={self.split} is unknown. Give paragraphs, lines or file.")
        for block in blocks:
            if (text := "\n".join(line for _number, line in block)).strip():
                yield at_line(path, block[0][0], {"text": text})


def _records(lines: Iterable[Line], opens: Callable[[str], bool]) -> Iterator[list[Line]]:
    """Lines that are not blank, grouped under those that open a record. The first group may lack such a line."""
    record: list[Line] = []
    for number, line in lines:
        if line := line.strip():
            if record and opens(line):
                yield record
                record = []
            record.append((number, line))
    if record:
        yield record


def _continued(lines: Iterator[Line]) -> Iterator[Line]:
    """OBO joins a line to the next when it ends in a backslash that is not itself escaped."""
    for number, line in lines:
        while (len(line) - len(line.rstrip("\\"))) % 2 and (following := next(lines, None)):
            line = line[:-1] + following[1]
        yield number, line


@dataclass
class OBO(TextReader):
    stanza: str = ""

    def entries(self, path: Path) -> Iterator[Chunk]:
        lines = (line for line in _continued(self.lines(path)) if not line[1].lstrip().startswith("!"))
        for (start, heading), *tagged in _records(lines, lambda line: line.startswith("[")):
            if not heading.startswith("["):
                continue  # the file's own header
            kind = re.match(r"\[([^][]+)\]", heading)
            if kind is None:
                yield at_line(path, start, {}, "a stanza's heading must look like [Term].")
            elif self.stanza in ("", kind[1]):
                yield _stanza(path, start, kind[1], tagged)


def _stanza(path: Path, start: int, kind: str, lines: list[Line]) -> Chunk:
    tags: dict[str, Any] = {}
    for number, line in lines:
        tag, colon, value = line.partition(":")
        if not (tag and colon):
            return at_line(path, number, {}, "the line must look like `tag: value`.")
        tags.setdefault(tag.strip(), []).append(value.strip())
    fields = [f"{pointer_to(tag)}/{place}" for tag, values in tags.items() for place in range(len(values))]
    name = tags["id"][0] if "id" in tags else f"stanza:{start}"
    return Chunk(name, {"_stanza": kind} | tags, fields, f"{path}:{start}", positional="id" not in tags, line=start)


class FASTA(TextReader):
    def entries(self, path: Path) -> Iterator[Chunk]:
        for (start, heading), *rest in _records(self.lines(path), lambda line: line.startswith(">")):
            words = heading[1:].split(maxsplit=1)
            if not (heading.startswith(">") and words and rest):
                yield at_line(path, start, {}, "a record needs a `>name` line and then a sequence.")
                continue
            sequence = "".join(part for _number, line in rest for part in line.split())
            data = {"id": words[0], "description": "".join(words[1:]), "sequence": sequence}
            yield Chunk(words[0], data, source=f"{path}:{start}", line=start)


class GMT(TextReader):
    def entries(self, path: Path) -> Iterator[Chunk]:
        for number, line in self.lines(path):
            # A spreadsheet pads the shorter sets with tabs.
            cells = line.rstrip("\t").split("\t")
            if len(cells) > 2 and cells[0]:
                data = {"name": cells[0], "description": cells[1], "members": cells[2:]}
                yield Chunk(cells[0], data, source=f"{path}:{number}", line=number)
            elif line.strip():
                yield at_line(path, number, {}, "a set needs a name, a description and members, between tabs.")
