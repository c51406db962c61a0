"""What the pull needs to know about a service."""

import base64
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from jc_pipeline.core.dialects.values import Record
from jc_pipeline.core.errors import InputError
from jc_pipeline.traces.services.client import Client, Query
from jc_pipeline.traces.span import Reader

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Period = tuple[int, int]  # microseconds since 1970: from the first, and before the second


@dataclass(frozen=True)
class Feed:
    """One kind of record. It is listed cheaply, and then only what is new and wanted is fetched in full."""

    name: str
    listing: Callable[[str, Period], Query] | None  # of the project with this id
    read: Reader  # tells a listed record's trace, task and time
    fetch: Callable[[Client, str, Period, list[str]], Iterator[Record]] | None = None
    reference: Callable[[Record], str] = lambda record: record["id"]  # what `fetch` asks for it by
    at_once: int = 100  # references
    listed_whole: bool = False
    latest_arrival_first: bool = False
    follows_traces: bool = False  # it may be written at any time after its trace
    # In place of a listing: the records that are about some of the first feed's spans, given with their traces.
    about_spans: Callable[[Client, str, dict[str, str]], Iterator[Record]] | None = None


@dataclass(frozen=True)
class Service:
    connect: Callable[[], Client]
    project_id: Callable[[Client, str], str | None]
    feeds: tuple[Feed, ...]
    widest: timedelta = timedelta(days=100_000)  # period in one query


def iso(micros: int) -> str:
    return (_EPOCH + timedelta(microseconds=micros)).isoformat().replace("+00:00", "Z")


def variable(*names: str) -> str:
    """The first that is set, without the quotes that `docker --env-file` leaves on."""
    return next((value for name in names if (value := os.environ.get(name, "").strip().strip("\"'"))), "")


def required(*names: str) -> str:
    if not (value := variable(*names)):
        raise InputError(f"the environment variable {names[0]} is not set. Set it.")
    return value


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()
