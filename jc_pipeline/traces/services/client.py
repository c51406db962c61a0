"""HTTP to a tracing service: paging, waiting when told to, and errors that quote neither a key nor a reply."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode, urlsplit

from jc_pipeline.core.dialects.values import Record, decode, encode, mapping
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.progress import note
from jc_pipeline.models.http.endpoint import retry_after
from jc_pipeline.models.http.transport import Lost, Transport

_TIMEOUT_S = 60
_FAILURES_BORNE = 4
_REFUSALS_BORNE = 12
_LONGEST_WAIT_S = 300
_WAIT_WORTH_A_NOTE_S = 5


@dataclass(frozen=True)
class Query:
    """A request whose answer comes in pages."""

    path: str
    fields: Record
    size: int
    posted: bool = False
    size_field: str = "limit"
    cursor_field: str = "cursor"
    records_at: str = "data"
    cursor_at: tuple[str, ...] = ("next_cursor",)
    omits_empty: bool = False  # a page with no records has no list at all


class Unanswered(JcpError):
    """`status` is 0 when no whole reply came."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_be_too_large(self) -> bool:
        """Services cap a reply's size and a query's time, and each reports that in its own way."""
        return self.status in (0, 400, 413, 422, 500, 502, 504)


@dataclass
class Client:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    url_variable: str
    key_variables: str

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or parts.query or "@" in parts.netloc:
            raise InputError(f"{self.url_variable} must look like https://host:port, with no login or query. Set it.")
        if not all(text.isascii() and text.isprintable() for header in self.headers.items() for text in header):
            raise InputError(f"{self.key_variables} holds a character that HTTP cannot carry. Correct it.")
        self.url, self._host = self.url.rstrip("/"), parts.netloc
        self._sizes: dict[tuple[str, int], int] = {}

    def __enter__(self) -> "Client":
        async def opened() -> Transport:
            headers = {name: value for name, value in self.headers.items() if value}
            return Transport(self.url, {"Accept": "application/json", **headers}, lambda _began: None)

        self._runner = asyncio.Runner()
        self._transport = self._runner.run(opened())
        return self

    def __exit__(self, *_error: object) -> None:
        with self._runner:
            self._runner.run(self._transport.close())

    def pages(self, query: Query, cursor: str | None = None) -> Iterator[tuple[list[Record], str | None]]:
        """Each page with the cursor of the next. Only a missing cursor is the end: a page may be short or empty."""
        kind, passed = (query.path, query.size), {cursor}
        while True:
            size = self._sizes.get(kind, query.size)
            fields = {**query.fields, query.size_field: size, **({query.cursor_field: cursor} if cursor else {})}
            try:
                page = self.ask(query.path, fields, query.posted)
            except Unanswered as error:
                if size == 1 or not error.may_be_too_large:
                    self._sizes.pop(kind, None)
                    raise
                self._sizes[kind] = max(size // 4, 1)
                continue
            records, following = page.get(query.records_at, [] if query.omits_empty else None), page
            if type(records) is not list:
                raise TypeError(query.records_at)
            for key in query.cursor_at:
                following = mapping(following).get(key)
            cursor = following or None
            if cursor and cursor in passed:
                raise JcpError(f"{self._host} gives the same page again and again. Try later.")
            passed.add(cursor)
            yield records, cursor
            if not cursor:
                return

    def records(self, query: Query) -> Iterator[Record]:
        return (record for records, _cursor in self.pages(query) for record in records)

    def find(self, path: str, **fields: Any) -> Any:
        """None if there is no such thing."""
        try:
            return self.ask(path, fields)
        except Unanswered as error:
            if error.status != 404:
                raise
            return None

    def ask(self, path: str, fields: Record, posted: bool = False) -> Any:
        query = "" if posted or not fields else "?" + urlencode(fields, doseq=True)
        body, headers = (encode(fields), {"Content-Type": "application/json"}) if posted else (None, None)
        failures = refusals = 0
        while True:
            try:
                sending = self._transport.send(self.url + path + query, body, _TIMEOUT_S, headers)
                status, told, content = self._runner.run(sending)
                cause = f"HTTP {status}"
            except Lost as lost:
                if lost.timed_out:
                    raise Unanswered(f"{self._host} gave {lost}. Try later.", 0) from None
                status, told, cause = 0 if lost.sent else 503, {}, str(lost)
            if status == 200:
                return decode(content)
            self._check_curable(status)
            refusals, failures = refusals + (status == 429), failures + (status != 429)
            wait = retry_after(told)
            if wait is None:
                wait = min(2.0 ** (refusals - 1), 60) if status == 429 else 0.125 * 2**failures
            if wait > _LONGEST_WAIT_S:
                raise Unanswered(f"{self._host} asks to be left alone for {wait:,.0f} s. Run again after that.", 429)
            if failures > _FAILURES_BORNE or refusals > _REFUSALS_BORNE:
                raise Unanswered(
                    f"{self._host} keeps failing ({cause}). Check {self.url_variable}, or try later.", status
                )
            if wait >= _WAIT_WORTH_A_NOTE_S:
                note(f"Waiting {wait:.0f} s for {self._host} ({cause}).")
            time.sleep(wait)

    def _check_curable(self, status: int) -> None:
        if status in (401, 403):
            raise InputError(f"{self._host} refused the key (HTTP {status}). Check {self.key_variables}.")
        if 300 <= status < 400:
            raise InputError(
                f"{self._host} redirects, and no key is sent on. Put the final address in {self.url_variable}."
            )
        if 0 < status < 500 and status not in (408, 429):
            advice = f"Check {self.url_variable}, and that the server is a current version."
            raise Unanswered(f"{self._host} turned a request down (HTTP {status}). {advice}", status)
