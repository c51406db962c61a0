"""Finds the records in JSON text, holding no more than one at a time.

They may stand one to a line, run together, fill an array or sit in lists inside one huge object.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from jc_pipeline.core.dialects.values import plain_key

READ_BYTES = 2**22
MAX_RECORD_BYTES = 32 * 2**20
TOO_LARGE = f"the record is over the limit of {MAX_RECORD_BYTES >> 20} MB"
TOO_DEEP = "the record is nested too deeply (the limit is a little under 1,000 levels)"

_skim = msgspec.json.Decoder(msgspec.Raw).decode
_measure = json.JSONDecoder(parse_int=len, object_pairs_hook=len).raw_decode  # keeps no values
_GAP = re.compile(rb"(?:[\s,\x1a\x1e]+|\xef\xbb\xbf)*+")
_LIST_OF_RECORDS = re.compile(rb'\[\s*(?:\{\s*["}]|\[|\])')
_LIST_OF_MESSAGES = re.compile(rb'\[\s*\{\s*(?:"content"\s*:\s*(?:null|"(?:[^"\\]|\\.)*+")\s*,\s*)?"role"')
_KEY = re.compile(rb'"((?:[^"\\]|\\.)*+)"\s*:\s*')
_OPEN_STRING = re.compile(r'"(?:[^"\\\r\n]++|\\.)*+\\?\Z')
_LOOKAHEAD = 2**16


class Skipped(str):
    """Stands for text that is not a record, and says why."""

    @property
    def cause(self) -> str:
        return re.sub(r"^skipped[^:]*: ", "", self)


def decoded(record: Any, decode: Callable[[Any], Any]) -> Any:
    """A record's value, or else a Skipped."""
    try:
        return decode(record)
    except RecursionError:
        return Skipped(f"skipped: {TOO_DEEP}")
    except UnicodeDecodeError:
        return Skipped("skipped: the text is not UTF-8. Save the file as UTF-8")
    except json.JSONDecodeError as error:
        return Skipped(f"skipped: not valid JSON ({error.msg.removesuffix(' at')}, column {error.colno})")
    except ValueError as error:
        return Skipped(f"skipped: it cannot be read ({str(error)[:200]})")


class Broken(Exception):
    """Holds the reason, and the line of the record that it is on."""


class _TooLarge(Exception):
    pass


class Scanner:
    """Yields each record's bytes, or a Skipped, with its line. A huge object gives those under its `list_keys`."""

    def __init__(self, read: Callable[[int], bytes], list_keys: Collection[str] = (), line: int = 1) -> None:
        self._read, self._list_keys = read, list_keys
        self._passed = 0  # bytes of the stream that came before `_data`
        self._data, self._at, self._line, self._ended = b"", 0, line, False
        self._open: list[bytes] = []  # the closing brackets that are still to come
        self._listless = False  # whether a huge object has shown no list of records so far

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        while self._pass_gap():
            line = self._line
            try:
                found = self._next()
            except (Broken, _TooLarge, RecursionError) as error:
                found = self._pass_record(error)
            if found is not None:
                yield line, found
        if self._open:
            yield self._line, Skipped("the file ends before its list does, so it was probably cut off")

    def _next(self) -> Any:
        data, at = self._data, self._at
        sign = data[at : at + 1]
        if self._open[-1:] == [sign]:
            self._open.pop()
            self._move(at + 1)
            was_one_record, self._listless = self._listless, False
            return Skipped(f"skipped: {TOO_LARGE}") if was_one_record else None
        if self._open[-1:] == [b"}"]:
            return self._member()
        if sign == b"[" and not self._open and not _LIST_OF_MESSAGES.match(data, at):
            return self._enter(b"]") if _LIST_OF_RECORDS.match(data, at) else self._pass_line()
        return self._record() if sign in b"{[" else self._pass_line()

    def _record(self) -> Any:
        try:
            end = self._value_end()
        except _TooLarge:
            if self._data[self._at] != ord("{") or len(self._open) > 8:
                raise
            self._listless = True
            return self._enter(b"}")
        return self._take(end)

    def _take(self, end: int) -> Any:
        return self._data[self._move(end) : end]

    def _member(self) -> Any:
        key = _KEY.match(self._data, self._at)
        if key is None:
            raise Broken("a key was expected", 1)
        self._move(key.end())
        sign = self._data[self._at : self._at + 1]
        if sign in (b"[", b"{") and plain_key(key[1].decode(errors="replace")) in self._list_keys:
            self._listless = False
            return self._enter(b"]") if sign == b"[" else self._record()
        self._move(self._value_end())
        return None

    def _enter(self, closer: bytes) -> Any:
        self._open.append(closer)
        self._move(self._at + 1)

    def _value_end(self) -> int:
        while True:
            size = self._size_of_line() or value_size(memoryview(self._data)[self._at :], self._ended)
            if size is not None and size <= MAX_RECORD_BYTES:
                return self._at + size
            if len(self._data) - self._at > MAX_RECORD_BYTES:
                raise _TooLarge
            if self._ended:
                raise Broken("it is cut off", 1)
            self._fill()

    def _size_of_line(self) -> int | None:
        """If the rest of the line is one value. msgspec checks that five times quicker, but cannot stop after one."""
        if not self._open:  # in a list, the line may go on for gigabytes
            with suppress(ValueError):
                return len(_skim(memoryview(self._data)[self._at : self._data.index(b"\n", self._at)]))
        return None

    def _pass_line(self) -> Skipped:
        self._pass_until(re.compile(rb"[\r\n]"))
        return Skipped("skipped: the line is not a JSON object")

    def _pass_record(self, error: Exception) -> Skipped:
        """Go on at the next line that opens a record and is indented no further than this one."""
        line, before = self._line, self._data[max(self._at - 80, 0) : self._at].rpartition(b"\n")[2]
        indent = 0 if before.strip() else len(before)
        cause = TOO_LARGE if type(error) is _TooLarge else TOO_DEEP
        if type(error) is Broken:
            reason, fault_line = error.args
            cause = f"not valid JSON ({reason}{f', at line {line + fault_line - 1}' if fault_line > 1 else ''})"
        self._move(self._at + 1)
        self._pass_until(re.compile(rb"\n(?:[ \t]{0,%d}[{\[]|[^\s}\]\"])" % indent))
        if self._listless or not indent:
            self._open, self._listless = [], False
        return Skipped(f"skipped{f' up to line {self._line}' if self._line > line + 1 else ''}: {cause}")

    def _pass_until(self, pattern: re.Pattern[bytes]) -> None:
        while not (found := pattern.search(self._data, self._at)):
            self._move(max(self._at, len(self._data) - 100))
            if not self._fill():
                self._move(len(self._data))
                return
        self._move(found.start())

    def _pass_gap(self) -> bool:
        while True:
            gap = _GAP.match(self._data, self._at)
            self._move(gap.end() if gap else self._at)
            if len(self._data) - self._at >= _LOOKAHEAD or not self._fill():
                return self._at < len(self._data)

    def _move(self, to: int) -> int:
        """Returns where it was."""
        before, self._at = self._at, to
        if self._data.find(b"\n", before, to) >= 0:  # far quicker than counting none
            self._line += _newlines(self._data, before, to)
        return before

    def _fill(self) -> bool:
        held = len(self._data) - self._at
        more = b"" if self._ended else self._read(max(READ_BYTES, held))
        if more:
            kept = min(self._at, 80)  # enough to see how a record is indented
            self._passed += self._at - kept
            self._data, self._at = self._data[self._at - kept :] + more, kept
        self._ended = not more
        return bool(more)


def _newlines(data: bytes, start: int, end: int) -> int:
    if end - start < _LOOKAHEAD:
        return data.count(b"\n", start, end)
    import numpy as np  # it counts four times as fast

    return int(np.count_nonzero(np.frombuffer(data, np.uint8, end - start, start) == ord("\n")))


def value_size(text: memoryview, is_all: bool) -> int | None:
    """The length of the JSON value that the text starts with; None if the text ends first.

    The standard library also takes NaN and half an emoji, and writes both.
    """
    size = 2**12
    while True:
        window = str(text[:size], "latin-1")  # one character a byte, so that offsets carry over
        try:
            return _measure(window)[1]
        except json.JSONDecodeError as error:
            margin = 0 if is_all and size >= len(text) else 10
            if error.pos < len(window) - margin and not _OPEN_STRING.match(window, error.pos):
                reason = "it is cut off" if window[error.pos] in "\r\n" else error.msg.removesuffix(" at").lower()
                raise Broken(reason, error.lineno) from error
        if size >= len(text):
            return None
        size *= 8
