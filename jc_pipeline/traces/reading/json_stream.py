"""Finds the records in JSON text, holding no more than one at a time.

They may stand one to a line, run together, fill an array or sit in lists inside one huge object.
"""

import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from jc_pipeline.core.dialects.values import plain_key
from jc_pipeline.traces.reading import limits
from jc_pipeline.traces.reading.pieces import Block, Item, Skipped

BLOCK_BYTES = 2**22

_skim = msgspec.json.Decoder(msgspec.Raw).decode
_GAP = re.compile(rb"(?:[\s,\x1a\x1e]+|\xef\xbb\xbf)*+")
_BEFORE_OBJECT = re.compile(rb"[\s,]*+(?=\{)")
_LIST_OF_RECORDS = re.compile(rb'\[\s*(?:\{\s*["}]|\[|\])')
_LIST_OF_MESSAGES = re.compile(rb'\[\s*\{\s*(?:"content"\s*:\s*(?:null|"(?:[^"\\]|\\.)*+")\s*,\s*)?"role"')
_KEY = re.compile(rb'"((?:[^"\\]|\\.)*+)"\s*:\s*')
_TRAILING = "JSON is malformed: trailing characters (byte "
_LOOKAHEAD = 2**16


class _Broken(Exception):
    """Holds the reason, and the line of the record that it is on."""


class _TooLarge(Exception):
    pass


class Scanner:
    def __init__(
        self, stream: io.BufferedIOBase, list_keys: Collection[str], line: int = 1, file: Path | None = None
    ) -> None:
        self._stream, self._list_keys, self._file = stream, list_keys, file
        self._passed = 0  # bytes of the stream that came before `_data`
        self._data, self._at, self._line, self._ended = b"", 0, line, False
        self._open: list[bytes] = []  # the closing brackets that are still to come
        self._listless = False  # whether a huge object has shown no list of records so far

    def items(self, *, blocks: bool) -> Iterator[Item]:
        if blocks and self._fill() and not self._fill():
            yield self._line, self._block(len(self._data))
            return
        while self._pass_gap():
            line = self._line
            try:
                found = self._next(blocks)
            except (_Broken, _TooLarge, RecursionError) as error:
                found = self._pass_record(error)
            if found is not None:
                yield line, found
        if self._open:
            yield self._line, Skipped("the file ends before its list does, so it was probably cut off")

    def _next(self, blocks: bool) -> Any:
        data, at = self._data, self._at
        sign = data[at : at + 1]
        if self._open[-1:] == [sign]:
            self._open.pop()
            self._move(at + 1)
            was_one_record, self._listless = self._listless, False
            return Skipped(f"skipped: {limits.TOO_LARGE}") if was_one_record else None
        if self._open[-1:] == [b"}"]:
            return self._member()
        if sign == b"[" and not self._open and not _LIST_OF_MESSAGES.match(data, at):
            return self._enter(b"]") if _LIST_OF_RECORDS.match(data, at) else self._pass_line()
        if sign in b"{[":
            return self._record(blocks)
        return self._pass_line()

    def _record(self, with_neighbours: bool) -> Any:
        try:
            end = self._value_end()
        except _TooLarge:
            if self._data[self._at] != ord("{") or len(self._open) > 8:
                raise
            self._listless = True
            return self._enter(b"}")
        if with_neighbours and self._open:
            return self._elements(end)
        if with_neighbours:
            cut = self._data.rfind(b"\n{", end, self._at + BLOCK_BYTES)
            if cut > 0 and self._data[max(cut - 80, 0) : cut].rstrip().endswith(b"}"):
                return self._block(cut)
        return self._data[self._move(end) : end]

    def _elements(self, end: int) -> Block:
        """The element of an array that ends here, and the sound objects that follow it in the data at hand."""
        view, sizes, limit = memoryview(self._data), [end - self._at], self._at + BLOCK_BYTES
        with suppress(_Broken, RecursionError):  # the next turn comes to it, and says what is wrong
            while (gap := _BEFORE_OBJECT.match(view, end, limit)) and (
                size := _value_size(view[(start := gap.end()) : limit], False)
            ):
                sizes += (start - end, size)
                end = start + size
        return self._block(end, [*sizes, 0])

    def _block(self, end: int, sizes: list[int] | None = None) -> Block:
        origin = (self._file, self._passed) if self._file else None
        return Block(self._data, self._move(end), end, origin, sizes)

    def _member(self) -> Any:
        key = _KEY.match(self._data, self._at)
        if key is None:
            raise _Broken("a key was expected", 1)
        self._move(key.end())
        sign = self._data[self._at : self._at + 1]
        if sign in (b"[", b"{") and plain_key(key[1].decode(errors="replace")) in self._list_keys:
            self._listless = False
            return self._enter(b"]") if sign == b"[" else self._record(False)
        self._move(self._value_end())
        return None

    def _enter(self, closer: bytes) -> Any:
        self._open.append(closer)
        self._move(self._at + 1)

    def _value_end(self) -> int:
        while True:
            size = _value_size(memoryview(self._data)[self._at :], self._ended)
            if size is not None and size <= limits.MAX_RECORD_BYTES:
                return self._at + size
            if len(self._data) - self._at > limits.MAX_RECORD_BYTES:
                raise _TooLarge
            if self._ended:
                raise _Broken("it is cut off", 1)
            self._fill()

    def _pass_line(self) -> Skipped:
        self._pass_until(re.compile(rb"[\r\n]"))
        return Skipped("skipped: the line is not JSON")

    def _pass_record(self, error: Exception) -> Skipped:
        """Go on at the next line that opens a record and is indented no further than this one."""
        line, before = self._line, self._data[max(self._at - 80, 0) : self._at].rpartition(b"\n")[2]
        indent = 0 if before.strip() else len(before)
        cause = limits.TOO_LARGE if type(error) is _TooLarge else limits.TOO_DEEP
        if type(error) is _Broken:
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
            self._line += self._data.count(b"\n", before, to)
        return before

    def _fill(self) -> bool:
        held = len(self._data) - self._at
        more = b"" if self._ended else self._stream.read1(max(BLOCK_BYTES, held))
        if more:
            kept = min(self._at, 80)  # enough to see how a record is indented
            self._passed += self._at - kept
            self._data, self._at = self._data[self._at - kept :] + more, kept
        self._ended = not more
        return bool(more)


def _value_size(text: memoryview, is_all: bool) -> int | None:
    """The length of the JSON value that the text starts with; None if the text ends first."""
    try:
        _skim(text)
    except msgspec.DecodeError as error:
        # msgspec cannot stop after a value, but says where the next one starts.
        message = str(error)
        if message.startswith(_TRAILING):
            return int(message[len(_TRAILING) : -1]) - 1
        return None if "truncated" in message and not is_all else _lenient_size(text, is_all)
    return len(text)


def _lenient_size(text: memoryview, is_all: bool) -> int | None:
    """The standard library also takes NaN and half an emoji, and writes both."""
    size = 2**12
    while True:
        window = str(text[:size], "latin-1")  # one character a byte, so that offsets carry over
        try:
            return json.JSONDecoder(parse_int=str).raw_decode(window)[1]
        except json.JSONDecodeError as error:
            margin = 0 if is_all and size >= len(text) else 10
            if not error.msg.startswith("Unterminated") and error.pos < len(window) - margin:
                reason = "it is cut off" if window[error.pos] in "\r\n" else error.msg.removesuffix(" at").lower()
                raise _Broken(reason, error.lineno) from error
        if size >= len(text):
            return None
        size *= 8
