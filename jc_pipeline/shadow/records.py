"""A record: one request and what each model answered. Also where records are kept, and how a file of them is known."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from jc_pipeline.core.digest import digest, file_stamp
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Answer, Question, Response, State, Usage
from jc_pipeline.core.secrets import has_a_sign, question_without_secrets, without_secrets
from jc_pipeline.inputs.files import open_bytes
from jc_pipeline.inputs.json_records import Scanner
from jc_pipeline.study.folder import Study

DROPPED = "dropped"
MAX_LINE_BYTES = 80 << 20

_OURS = re.compile(rb'\s*\{\s*"jcp_record"')
_RECORDS_TO_RECOGNISE = 5


class Reply(msgspec.Struct, omit_defaults=True, gc=False):
    """One model's side of a record. `error` stands for every question."""

    answers: dict[str, Answer] = {}
    version: str | None = None
    usage: Usage = Usage()
    error: str | None = None
    shortened: bool = False
    as_sent: dict[str, Any] = {}
    action: dict[str, Any] | None = None

    @classmethod
    def of(cls, response: Response) -> "Reply":
        return cls(response.answers, response.version, response.usage, shortened=response.shortened)


class Record(msgspec.Struct, omit_defaults=True, gc=False, tag_field="jcp_record", tag=1):
    """A later line with the same id, and no questions, adds replies.

    The proxy first writes each candidate's reply as dropped, so that one which never arrives is still counted.
    """

    id: str
    at: datetime | None = None
    site: str | None = None
    task: str | None = None
    model: str | None = None  # the one that the app asked for
    state: State = None
    fingerprint: str | None = None
    questions: dict[str, Question] = {}
    labels: dict[str, Any] = {}
    replies: dict[str, Reply] = {}
    suite: bool = False
    slice: str | None = None
    expected_action: dict[str, Any] | None = None

    def clear_secrets(self) -> None:
        self.state = without_secrets(self.state)
        self.questions = {name: question_without_secrets(question) for name, question in self.questions.items()}
        for reply in self.replies.values():
            reply.as_sent = {name: without_secrets(sent) for name, sent in reply.as_sent.items()}


def line_without_secrets(line: bytes) -> bytes:
    """The same line if it has none, or is not one of our records."""
    if is_ours(line) and has_a_sign(line):
        with suppress(ValueError):
            record = msgspec.json.decode(line, type=Record)
            record.clear_secrets()
            return line if record == msgspec.json.decode(line, type=Record) else msgspec.json.encode(record)
    return line


def question_key(question: Question, suite: bool) -> str:
    """What makes two questions one choice. Their names, and the order of unordered options, do not count.

    A suite's items are no sample of traffic, so they never share its choices.
    """
    options = question.options if question.type == "score" else sorted(question.options)
    return digest(question.type, question.instructions, options, question.descriptions, suite)[:10]


def is_ours(line: bytes) -> bool:
    return _OURS.match(line) is not None


def chat_log_folder(study: Study) -> Path:
    return study.exports / "shadow"


def forgotten_file(study: Study) -> Path:
    return study.state / "forgotten-records.json"


def records_stamp(study: Study) -> str:
    """Changes when the study's records grow."""
    return file_stamp(study.records.rglob("*"))


def is_record_file(path: Path) -> bool:
    """Whether it holds our records or stuntdouble's."""
    with suppress(OSError, InputError), open_bytes(path) as file:
        start = file.read(MAX_LINE_BYTES // 8)
        if b'"star"' in start or b'"jcp_record"' in start:  # a trace export is not parsed twice
            first = islice(Scanner(BytesIO(start).read), _RECORDS_TO_RECOGNISE)
            return is_ours(start) or any(_is_record(record) for _line, record in first if type(record) is bytes)
    return False


def record_files(paths: Iterable[Path]) -> list[Path]:
    """The record files among files and in folders."""
    found = (file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]))
    return [file for file in found if file.is_file() and not file.name.startswith(".") and is_record_file(file)]


class _Keys(msgspec.Struct):
    request: msgspec.Raw
    star: msgspec.Raw


def _is_record(line: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return is_ours(line) or bool(msgspec.json.decode(line, type=_Keys))
    return False
