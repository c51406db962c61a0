"""Reads record files into tables, a few MB at a time. Each block is named by its hash, so that it is read once."""

import itertools
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import xxhash

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Answer, Question, state_to_columns
from jc_pipeline.core.secrets import has_a_sign
from jc_pipeline.inputs.files import open_bytes
from jc_pipeline.inputs.json_records import Scanner, Skipped, decoded
from jc_pipeline.models.wire.validation import REFUSED
from jc_pipeline.shadow.forgetting import forgotten
from jc_pipeline.shadow.labels import soft_truth_of, truth_of
from jc_pipeline.shadow.records import MAX_LINE_BYTES, Record, is_ours, question_key
from jc_pipeline.shadow.stuntdouble import records as stuntdouble
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.shadow import RECORDED_ANSWERS, RECORDED_QUESTIONS
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.schemas.traces import PROBLEMS
from jc_pipeline.study.store import frame_of

_BLOCK_BYTES = 4 << 20
_ARRAY = re.compile(rb"\s*\[\s*\{")
_decode_record = msgspec.json.Decoder(Record).decode


def stage_files(study: Study, paths: Iterable[Path]) -> None:
    """Only blocks that are new are parsed. One that has grown takes the place of its shorter self."""
    staged = (study.tables.scan(table).select("read_order") for table in (RECORDED_QUESTIONS, RECORDED_ANSWERS))
    order = itertools.count((pl.concat(staged).max().collect().item() or 0) + 1)
    for path in paths:
        _stage(study, path, order)


def _stage(study: Study, path: Path, order: Iterator[int]) -> None:
    inside = path.resolve().is_relative_to(study.root)
    source = path.resolve().relative_to(study.root).as_posix() if inside else str(path)
    first_line = 1
    for block in _blocks(path):
        if not block.endswith(b"\n") and is_ours(block):
            block = block[: block.rfind(b"\n") + 1]  # being written now, or torn by a crash
        opening = xxhash.xxh3_64_hexdigest(block[: block.find(b"\n")])
        part = f"{opening}-{_content_name(block)}"
        siblings = [file.stem for file in study.tables.files(RECORDED_QUESTIONS, f"{opening}-*")]
        if block and part not in siblings:
            _Rows(study, source, order).read(block, first_line).write(part)
        for sibling in siblings:
            if sibling != part and sibling.endswith(_content_name(block[: int(sibling.split("-")[1])])):
                study.tables.remove(PROBLEMS, f"shadow-{sibling}")
                study.tables.remove(RECORDED_ANSWERS, sibling)
                study.tables.remove(RECORDED_QUESTIONS, sibling)
        first_line += block.count(b"\n")


def _content_name(content: bytes) -> str:
    return f"{len(content)}-{xxhash.xxh3_64_hexdigest(content)}"


def _blocks(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as opened:
        if opened.peek(len(BOM_UTF8)).startswith(BOM_UTF8):
            opened.read(len(BOM_UTF8))
        file = BytesIO(b"".join(_as_lines(path, Scanner(opened.read)))) if _ARRAY.match(opened.peek(1)) else opened
        while start := file.read(_BLOCK_BYTES):
            rest = file.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                raise InputError.at(path, None, f"a line is over {MAX_LINE_BYTES >> 20} MB. Remove it.")
            yield start + rest


def _as_lines(path: Path, array: Scanner) -> Iterator[bytes]:
    for line, record in array:
        text: Any = record if type(record) is Skipped else decoded(record, partial(msgspec.json.format, indent=-1))
        if type(text) is Skipped:
            raise InputError.at(path, line, f"{text.cause}. Save the records again, one to a line.")
        yield text + b"\n"


class _Rows:
    def __init__(self, study: Study, source: str, order: Iterator[int]) -> None:
        self._order = order
        self._study = study
        self._source = source
        self._forgotten = forgotten(study)
        self._keys: dict[tuple[bytes, bool], tuple[str, str]] = {}
        self._questions: list[Row] = []
        self._answers: list[Row] = []
        self._problems: list[Row] = []

    def read(self, block: bytes, first_line: int) -> "_Rows":
        for number, line in enumerate(block.split(b"\n"), first_line):
            if not line.strip():
                continue
            record = decoded(line, _decode_record if is_ours(line) else stuntdouble.record_of)
            if type(record) is Skipped:
                self._problem(number, f"skipped, as it is not a record: {record.cause}")
            elif not (self._forgotten and {digest(record.id), digest(record.task)} & self._forgotten):
                if has_a_sign(line):
                    record.clear_secrets()
                self._add_questions(record, number)
                self._add_answers(record, number)
        return self

    def write(self, part: str) -> None:
        tables = self._study.tables
        if self._problems:
            tables.write(PROBLEMS, frame_of(PROBLEMS, self._problems), f"shadow-{part}")
        tables.write(RECORDED_ANSWERS, frame_of(RECORDED_ANSWERS, self._answers), part)
        # Last, since this part is what marks the block as read.
        tables.write(RECORDED_QUESTIONS, frame_of(RECORDED_QUESTIONS, self._questions), part)

    def _problem(self, line: int, message: str) -> None:
        self._problems.append({"source": self._source, "line": line, "message": message})

    def _identity(self, question: Question, suite: bool) -> tuple[str, str]:
        definition = msgspec.json.encode(question)
        if (definition, suite) not in self._keys:
            self._keys[definition, suite] = question_key(question, suite), definition.decode()
        return self._keys[definition, suite]

    def _add_questions(self, record: Record, line: int) -> None:
        state, structured = state_to_columns(record.state)
        for name, question in record.questions.items():
            key, definition = self._identity(question, record.suite)
            label = record.labels.get(name)
            truth = None if label is None else truth_of(label, question)
            if label is not None and truth is None:
                self._problem(line, f"the label for {name} is none of its options, and is ignored.")
            self._questions.append(
                {
                    "record_id": record.id,
                    "name": name,
                    "question_key": key,
                    "definition": definition,
                    "site": record.site,
                    "task_id": record.task or record.id,
                    "state": state,
                    "structured": structured,
                    "fingerprint": record.fingerprint if state is None else None,
                    "truth": truth,
                    "soft_truth": _json(soft_truth_of(label, question)) if truth else None,
                    "expected_action": _json(record.expected_action),
                    "suite": record.suite,
                    "asked_for": record.model,
                    "slice": record.slice,
                    "at": _in_utc(record.at),
                    "read_order": next(self._order),
                }
            )

    def _add_answers(self, record: Record, line: int) -> None:
        for model, reply in record.replies.items():
            usage, action = reply.usage, _json(reply.action)
            names: list[str | None] = [*record.questions] or [None]
            answers = dict.fromkeys(names, Answer(error=reply.error)) if reply.error else reply.answers
            for name, answer in answers.items():
                if model == BASELINE and answer.error not in (None, reply.error, REFUSED):
                    self._problem(line, f"the upstream's answer to {name} cannot be used ({answer.error}).")
                self._answers.append(
                    {
                        "record_id": record.id,
                        "name": name,
                        "model": model,
                        "model_version": reply.version,
                        "answer": answer.answer,
                        "confidence": answer.confidence,
                        "probabilities": _json(answer.probabilities),
                        "held_back": answer.held_back,
                        "shortened": reply.shortened,
                        "as_sent": _json(reply.as_sent.get(name or "")),
                        "action": action,
                        "latency_ms": usage.latency_ms,
                        "call_input_tokens": usage.input_tokens,
                        "call_cached_tokens": usage.cached_tokens,
                        "call_output_tokens": usage.output_tokens,
                        "call_cost_usd": usage.cost_usd,
                        "error": answer.error,
                        "read_order": next(self._order),
                    }
                )


def _json(value: Any) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


def _in_utc(at: datetime | None) -> datetime | None:
    return at.astimezone(UTC).replace(tzinfo=None) if at and at.tzinfo else at
