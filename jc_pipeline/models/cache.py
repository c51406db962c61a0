"""Answers that were paid for, kept in a journal. Memory holds only where each one is."""

import shutil
import threading
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from jc_pipeline.core.journal import Journal
from jc_pipeline.core.questions import Answer, Request, Response, Usage
from jc_pipeline.core.secrets import json_without_secrets

ANSWERS, REPLIES = "answers", "replies"

_UNREAD = -1
_OFFSET_BITS = 44
_OPEN_FILES = 32


class Cache:
    """A line is ["<version's tag><request's key>", value]. A later line replaces an earlier one."""

    def __init__(self, folder: Path) -> None:
        self._journal = Journal(folder)
        self._lock = threading.Lock()
        self._indexes: dict[str, _Index] = {}
        self._open: dict[Path, BufferedReader] = {}

    def get(self, version: str, key: str) -> bytes | None:
        number = int(key, 16)
        with self._lock:
            index = self._index(version)
            if index.places.get(number) == _UNREAD:
                index.catch_up(self._journal)
            place = index.places.get(number, _UNREAD)
            if place == _UNREAD:
                return None
            try:
                file = self._file(index.files[place >> _OFFSET_BITS])
            except FileNotFoundError:
                return None
            file.seek(place & ((1 << _OFFSET_BITS) - 1))
            return file.readline()[len(index.prefix) + 34 : -2]

    def put(self, version: str, key: str, value: bytes) -> None:
        with self._lock:
            self._journal.append(b'%b%b",%b]' % (_prefix(version), key.encode(), value))
            if version in self._indexes:
                self._indexes[version].places[int(key, 16)] = _UNREAD

    def close(self) -> None:
        with self._lock:
            self._close_readers()
            self._journal.close()

    def _index(self, version: str) -> "_Index":
        if version not in self._indexes:
            self._indexes[version] = _Index(_prefix(version))
            self._indexes[version].catch_up(self._journal)
        return self._indexes[version]

    def _file(self, path: Path) -> BufferedReader:
        if path not in self._open:
            if len(self._open) == _OPEN_FILES:
                self._close_readers()
            self._open[path] = path.open("rb")
        return self._open[path]

    def _close_readers(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def _prefix(version: str) -> bytes:
    return b'["' + xxhash.xxh3_64_hexdigest(version.encode()).encode()


class _Index:
    def __init__(self, prefix: bytes) -> None:
        self.prefix = prefix
        self.places: dict[int, int] = {}
        self.files: list[Path] = []
        self._read_to: dict[Path, int] = {}

    def catch_up(self, journal: Journal) -> None:
        prefix, start, end = self.prefix, len(self.prefix), len(self.prefix) + 32
        for path in journal.files():
            if path not in self._read_to:
                self.files.append(path)
            offset = self._read_to.setdefault(path, 0)
            if path.stat().st_size == offset:
                continue
            base = self.files.index(path) << _OFFSET_BITS
            with path.open("rb") as file:
                file.seek(offset)
                for line in file:
                    if line[-1] != 10:  # torn, or still being written
                        break
                    if line.startswith(prefix):
                        try:  # noqa: SIM105 - suppress() would double the time of this loop
                            self.places[int(line[start:end], 16)] = base + offset
                        except ValueError:
                            pass
                    offset += len(line)
            self._read_to[path] = offset


class _StoredAnswer(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Positions and numbers only, so that the cache holds no text from a trace."""

    position: int | None
    probabilities: list[float] | None = None
    held_back: str | None = None
    confidence: float | None = None  # left out where the probabilities give it


class _Stored(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    answered_at: float | None
    usage: tuple[int | None, int | None, int | None, float | None, float | None]
    shortened: bool
    answers: list[_StoredAnswer | None]
    cache_write_tokens: int | None = None


_STORED = msgspec.json.Decoder(_Stored)


def packed(request: Request, response: Response) -> bytes | None:
    """None if there is nothing to keep. A failed answer leaves a gap, and only the gaps are asked again."""
    answers: list[Any] = []
    for name, question in request.questions.items():
        answer = response.answers.get(name)
        if answer is None or answer.failed:
            answers.append(None)
            continue
        position = None if answer.answer is None else question.options.index(answer.answer)
        shares = [answer.probabilities[option] for option in question.options] if answer.probabilities else None
        given = () if answer.confidence == (shares[position or 0] if shares else None) else (answer.confidence,)
        answers.append((position, shares, answer.held_back, *given))
    if not any(answers):
        return None
    used = response.usage
    usage = used.input_tokens, used.output_tokens, used.cached_tokens, used.cost_usd, used.latency_ms
    return msgspec.json.encode(
        _Stored(response.answered_at, usage, response.shortened, answers, used.cache_write_tokens)
    )


def unpacked(request: Request, version: str, value: bytes) -> Response | None:
    """The answers that were kept, which may be fewer than the questions. A damaged line is a miss."""
    try:
        stored = _STORED.decode(value)
        answers = {}
        for (name, question), kept in zip(request.questions.items(), stored.answers, strict=True):
            if kept is None:
                continue
            if kept.position is None:
                answers[name] = Answer(error=kept.held_back, held_back=kept.held_back)
            else:
                shares = dict(zip(question.options, kept.probabilities, strict=True)) if kept.probabilities else None
                answers[name] = Answer(question.options[kept.position], shares, None, kept.held_back, kept.confidence)
    except (ValueError, IndexError):
        return None
    usage = Usage(*stored.usage, stored.cache_write_tokens)
    return Response(answers, version, usage, True, stored.shortened, stored.answered_at)


def unpacked_reply(value: bytes) -> Response | None:
    try:
        return msgspec.structs.replace(msgspec.json.decode(value, type=Response), cached=True)
    except ValueError:
        return None


def clear_secrets_in_replies(cache: Path) -> None:
    """Each stays under its key, so that it is not paid for again."""

    def cleared(line: bytes) -> bytes:
        with suppress(ValueError):  # a damaged line is a miss
            if (rest := json_without_secrets(line)) is not line:
                key, reply = msgspec.json.decode(rest)
                return msgspec.json.encode((key, reply | {"logprobs": None}))  # whose tokens spell it out
        return line

    for folder in cache.glob(f"*/{REPLIES}"):
        Journal(folder).rewrite(cleared)


def forget_replies(cache: Path) -> None:
    """Remove every cached chat reply, since any of them may repeat a trace. Cached answers hold no text."""
    for folder in cache.glob(f"*/{REPLIES}"):
        shutil.rmtree(folder)
