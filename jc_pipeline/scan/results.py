"""What a scan found in an entry, and how answers become scores."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from jc_pipeline.core.questions import Answer, Response, Usage
from jc_pipeline.scan.asking.requests import question_names
from jc_pipeline.scan.config import Config
from jc_pipeline.scan.selection import Entry

_RANK = attrgetter("rank")
_SHORTENED = "the model saw only part of the entry and guidance"


class FieldResult(msgspec.Struct, gc=False):
    path: str
    value: Any
    label: str | None
    probabilities: dict[str, float] | None = None
    confidence: float | None = None
    score: float | None = None
    warning: bool | None = None
    error: str | None = None

    @property
    def rank(self) -> float:
        """Where it stands in a queue, even if the model gave no probabilities or failed."""
        if self.score is not None:
            return self.score
        return -1.0 if self.warning is None else float(self.warning)


class Result(msgspec.Struct, gc=False):
    """An entry takes the label, score and confidence of its highest-scoring field.

    One that could not be read has an `error` and no fields. `warning` is None where a failure leaves it unknown.
    """

    id: str
    source: str | None = None
    line: int | None = None
    positional: bool = False
    label: str | None = None
    score: float | None = None
    confidence: float | None = None
    warning: bool | None = None
    fields: list[FieldResult] = []
    absent: Sequence[str] = ()
    model: str | None = None
    assessed_at: str | None = None
    request_hash: str | None = None
    cached: bool = False
    usage: Usage = Usage()
    entry: Any = None
    error: str | None = None
    held_back: str | None = None  # why the answers should not be relied on, although they could be read

    def to_dict(self) -> dict[str, Any]:
        row: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return row


def worst(fields: Sequence[FieldResult]) -> FieldResult:
    return max(fields, key=_RANK)


def field_result(path: str, value: Any, answer: Answer, config: Config) -> FieldResult:
    label, probabilities = answer.answer, answer.probabilities
    if label is None:
        return FieldResult(path, value, None, error=answer.error)
    if not probabilities:
        return FieldResult(path, value, label, warning=label == config.anomaly_label)
    score = probabilities[config.anomaly_label]
    return FieldResult(path, value, label, probabilities, probabilities[label], score, score >= config.threshold)


@lru_cache(1024)
def _timestamp(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def unread(entry: Entry) -> Result:
    return Result(entry.id, entry.source, entry.line, error=entry.error)


def result_of(entry: Entry, response: Response, key: str, config: Config) -> Result:
    fields, error, held_back = [], None, _SHORTENED if response.shortened else None
    for name, (path, value) in zip(question_names(len(entry.values)), entry.values.items(), strict=True):
        answer = response.answers[name]
        fields.append(field_result(path, value, answer, config))
        error, held_back = error or answer.error, held_back or answer.held_back
    top = worst(fields)
    return Result(
        entry.id,
        entry.source,
        entry.line,
        entry.positional,
        top.label,
        top.score,
        top.confidence,
        None if error and not top.warning else top.warning,
        fields,
        entry.absent,
        response.version,
        None if response.answered_at is None else _timestamp(int(response.answered_at)),
        key,
        response.cached,
        response.usage,
        entry.data,
        error,
        held_back,
    )
