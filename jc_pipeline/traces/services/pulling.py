"""Brings what is new in a project to the study's inbox.

First the project is listed, which tells every record's trace, task and time. Then the wanted traces are fetched. Each
page and each lot is noted in the ledger as it comes, so a pull that is killed goes on from there.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from jc_pipeline.core.dialects.values import Record, Unreadable, encode
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.figures import counted
from jc_pipeline.core.progress import note, progress
from jc_pipeline.core.secrets import json_without_secrets
from jc_pipeline.study.folder import Study
from jc_pipeline.study.settings.project import Project
from jc_pipeline.traces.containers.recognition import read_record
from jc_pipeline.traces.inbox import deliver
from jc_pipeline.traces.manifest import forgotten_traces
from jc_pipeline.traces.services import langfuse, langsmith, mlflow, phoenix
from jc_pipeline.traces.services.client import Client, Unanswered
from jc_pipeline.traces.services.ledger import LOCK, Entry, Ledger, Progress, Wanted, opened
from jc_pipeline.traces.services.service import Feed, Period, Service
from jc_pipeline.traces.span import Harvest

_SERVICES = {
    "langfuse": langfuse.SERVICE,
    "langsmith": langsmith.SERVICE,
    "phoenix": phoenix.SERVICE,
    "mlflow": mlflow.SERVICE,
}
_HOUR = 3_600_000_000
_LONGEST_TRACE = _HOUR  # so much is listed on each side of the period, to find traces that cross its ends
_LOOK_BACK = 6 * _HOUR
_LIST_ALL_EVERY = 24 * _HOUR
_DELIVERY_BYTES = 8 << 20


def pull(study: Study, project: Project, *, thorough: bool = False) -> int:
    """Returns how many traces were new or had changed. `thorough` looks for late arrivals in the whole period."""
    service = _SERVICES[project.service]
    try:
        with service.connect() as client, study.locked(LOCK):
            project_id = service.project_id(client, project.project)
            if project_id is None:
                raise InputError(f"there is no such project. Check the name, {client.url_variable} and the key.")
            with opened(study, f"{project.service}-{digest(client.url, project_id)[:16]}") as ledger:
                return _Pull(study, project, service, client, project_id, ledger).run(thorough)
    except JcpError as error:
        raise (InputError if isinstance(error, InputError) else JcpError)(f"{project}: {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        advice = f"Check that {client.url_variable} is the address of its API."
        raise JcpError(f"{project}: the server's reply is not what this service sends. {advice}") from None


class _Pull:
    def __init__(
        self, study: Study, project: Project, service: Service, client: Client, project_id: str, ledger: Ledger
    ) -> None:
        self._study, self._project, self._service = study, project, service
        self._client, self._project_id, self._ledger = client, project_id, ledger
        self._forgotten = forgotten_traces(study)
        self._now = time.time_ns() // 1000
        since, until = project.period(datetime.fromtimestamp(self._now / 1e6, UTC))
        self._since = round(since.timestamp() * 1e6)
        self._until = round(until.timestamp() * 1e6) if until else self._now + _LONGEST_TRACE

    def run(self, thorough: bool) -> int:
        with progress(f"Listing {self._project}") as advance:
            for feed in self._service.feeds:
                if feed.listing:
                    self._list(feed, thorough, advance)
        pulled = self._fetch_wanted()
        for feed in self._service.feeds:
            if feed.about_spans:
                self._list_by_span(feed, thorough, pulled)
                pulled |= self._fetch_wanted(feed)
        return len(pulled)

    def _fetch_wanted(self, only: Feed | None = None) -> set[str]:
        total = self._ledger.choose(
            since=self._since,
            until=self._until,
            sample=self._project.sample,
            by_session=self._study.settings.task_is == "session",
            settled=self._now - _LONGEST_TRACE,
        )
        pulled = set[str]()
        with progress(f"Fetching {self._project}", total) as advance:
            for feed in [only] if only else self._service.feeds:
                for lot in self._ledger.wanted(feed.name, feed.at_once):
                    delivered = self._deliver(lot, self._fetched(feed, lot))
                    self._ledger.close_lot(lot, delivered)
                    advance(len(delivered - pulled))
                    pulled |= delivered
                if feed.fetch and feed.listed_whole:
                    self._ledger.drop_bodies(feed.name)
        if total > len(pulled):
            note(f"{self._project}: {counted(total - len(pulled), 'trace')} unfinished or deleted, and left for now.")
        return pulled

    def _list_by_span(self, feed: Feed, thorough: bool, pulled: set[str]) -> None:
        assert feed.about_spans
        state = self._ledger.progress(feed.name)
        is_whole = thorough or state.whole_at < self._now - _LIST_ALL_EVERY
        since = 0 if is_whole else state.listed_at - _LOOK_BACK
        spans = list(self._ledger.fetched_spans(self._service.feeds[0].name, since, pulled).items())
        with progress(f"Listing the {feed.name} of {self._project}", len(spans)) as advance:
            for start in range(0, len(spans), feed.at_once):
                records = feed.about_spans(self._client, self._project_id, dict(spans[start : start + feed.at_once]))
                self._ledger.add(self._entries(feed, records), feed.name, state)
                advance(feed.at_once)
        self._ledger.add([], feed.name, Progress(self._now, self._now if is_whole else state.whole_at))

    def _list(self, feed: Feed, thorough: bool, advance: Callable[[int], None]) -> None:
        name = digest(feed.name, self._project.since, self._project.until)
        state = self._ledger.progress(name)
        if state.periods:
            try:
                self._go_on(feed, name, state, advance)
                thorough = thorough and not state.is_whole
            except Unanswered as error:
                if error.status not in (400, 404, 410, 422):
                    raise
                state = Progress()  # the cursor has expired
        start = self._since - _LONGEST_TRACE
        end = (self._now if feed.follows_traces else min(self._until, self._now)) + _LONGEST_TRACE
        if feed.latest_arrival_first and not self._project.until:
            state.stop_at, state.newest = state.newest, None
        else:
            state.is_whole = thorough or state.whole_at < self._now - _LIST_ALL_EVERY
            start = start if state.is_whole else max(start, state.listed_at - _LOOK_BACK)
        state.began_at, state.periods = self._now, self._periods(start, end)
        self._go_on(feed, name, state, advance)

    def _go_on(self, feed: Feed, name: str, state: Progress, advance: Callable[[int], None]) -> None:
        assert feed.listing
        while state.periods:
            for records, cursor in self._client.pages(feed.listing(self._project_id, state.periods[0]), state.cursor):
                state.newest = state.newest or next(map(digest, records), None)
                caught_up = state.stop_at is not None and state.stop_at in map(digest, records)
                state.cursor = None if caught_up else cursor
                if not state.cursor:
                    del state.periods[0]
                if not state.periods:
                    state.listed_at = state.began_at
                    state.whole_at = state.began_at if state.is_whole else state.whole_at
                self._ledger.add(self._entries(feed, records), name, state)
                advance(len(records))
                if caught_up:
                    break

    def _periods(self, start: int, end: int) -> list[Period]:
        widest = self._service.widest // timedelta(microseconds=1)
        return [(at, min(at + widest, end)) for at in range(start, end, widest)]

    def _entries(self, feed: Feed, records: Iterable[Record]) -> list[Entry]:
        return [entry for record in records if (entry := self._entry(feed, record))]

    def _entry(self, feed: Feed, record: Record) -> Entry | None:
        harvest = Harvest()
        with suppress(Unreadable):  # a score of a whole session, say
            feed.read(record, harvest)
        span = next(iter(harvest.spans), None)
        if not (span and span.trace_id) or digest(span.trace_id) in self._forgotten:
            return None
        # Keeping what was listed saves fetching it, but with a sample most of it would be kept for nothing.
        kept = feed.listed_whole and (self._project.sample == 1 or not feed.fetch)
        return Entry(
            digest(record),
            feed.name,
            feed.reference(record),
            span.trace_id,
            span.span_id,
            span.start,
            span.parent_id is None and not feed.follows_traces,
            _draw(span.task_id) if span.task_id else None,
            _draw(span.session_id) if span.session_id else None,
            _draw(span.trace_id),
            json_without_secrets(encode(record)) if kept else None,
        )

    def _fetched(self, feed: Feed, lot: list[Wanted]) -> Iterator[tuple[str | None, bytes]]:
        """Each record with its trace."""
        missing = []
        for row in lot:
            if body := self._ledger.body(row):
                yield row.trace, body
            else:
                missing.append(row)
        if not (missing and feed.fetch):
            return
        starts = [row.start or self._now for row in missing]
        # A service may give its times less exactly than it keeps them.
        for start, end in self._periods(min(starts) - 1_000_000, max(starts) + 1_000_000):
            near = (row for row, at in zip(missing, starts, strict=True) if start - 1_000_000 <= at < end + 1_000_000)
            if references := list(dict.fromkeys(row.reference for row in near)):
                for record in feed.fetch(self._client, self._project_id, (start, end), references):
                    read_record(record, harvest := Harvest())
                    trace = next((span.trace_id for span in harvest.spans), None)
                    yield trace, json_without_secrets(encode(record))

    def _deliver(self, lot: list[Wanted], records: Iterator[tuple[str | None, bytes]]) -> set[str]:
        """Returns the traces that came. A record that cannot be read goes too, so that the import reports it."""
        sender = re.sub(r"[^\w-]+", "-", str(self._project), flags=re.ASCII)[:80]
        asked, came = {None, *(row.trace for row in lot)}, set[str | None]()
        lines, size = list[bytes](), 0

        def write() -> None:
            deliver(self._study, sender, b"\n".join([*lines, b""]), ".jsonl")

        for trace, line in records:
            if trace in asked:
                came.add(trace)
                lines.append(line)
                if (size := size + len(line)) > _DELIVERY_BYTES:
                    write()
                    lines, size = [], 0
        if lines:
            write()
        return {trace for trace in came if trace}


def _draw(identity: str) -> float:
    """The same in every pull, so a task never changes sides, and a larger sample holds a smaller one."""
    return int(digest("sample", identity)[:12], 16) / 16**12
