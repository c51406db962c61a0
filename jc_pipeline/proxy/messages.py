"""What the relaying process and the recording process tell each other. None of it is a credential."""

from collections.abc import Iterator
from io import BufferedReader
from typing import Any, Literal

import msgspec

from jc_pipeline.router.apis import ChatApi
from jc_pipeline.router.live.trial import Entry

Api = Literal["systemone", "decisions"] | ChatApi

_LENGTH_BYTES = 4


class Plan(msgspec.Struct, tag=True):
    """The first message: what to record, and whom to ask."""

    study: str
    flagged: list[str]  # NAME=URL[,MODEL], still to be probed
    known: dict[str, dict[str, Any]]  # the other candidates' settings
    redact: bool
    queue: int


class Body(msgspec.Struct, array_like=True, gc=False):
    content: bytes = b""
    encoding: str = ""
    media_type: str = ""


class Exchange(msgspec.Struct, tag=True, omit_defaults=True, gc=False):
    """One request and its reply, as they were on the wire. An error's body is left out."""

    api: Api
    at: float
    request: Body
    retry: bool = False
    task: str | None = None
    site: str | None = None
    labels: str | None = None
    reply: Body | None = None
    error: str | None = None
    latency_ms: float | None = None
    found_task: str | None = None
    whole: bytes | None = None  # the request with the history of its chain
    keep: bool = True  # false if only its entry is to be written
    drawn: bool = False  # it is of a fair sample, taken while routing
    entry: Entry | None = None  # for the live trial's ledger


class Stop(msgspec.Struct, tag=True):
    """Finish what is queued, then end. When the pipe closes, end at once."""


class CandidateCounts(msgspec.Struct):
    attempted: int = 0
    answered: int = 0
    failed: int = 0
    dropped: int = 0
    waiting: int = 0


class Counts(msgspec.Struct):
    """What the recording process has done so far."""

    received: int = 0
    recorded: int = 0
    chat_calls: int = 0
    upstream_failures: int = 0
    retries: int = 0
    not_understood: int = 0
    unwritten: int = 0
    candidates: dict[str, CandidateCounts] = {}


def framed(message: msgspec.Struct) -> bytes:
    packed = msgspec.msgpack.encode(message)
    return len(packed).to_bytes(_LENGTH_BYTES, "big") + packed


def batches(pipe: BufferedReader) -> Iterator[list[Plan | Exchange | Stop]]:
    """The messages that each read completes, until the pipe closes."""
    decoder = msgspec.msgpack.Decoder(Plan | Exchange | Stop)
    pending = bytearray()
    while chunk := pipe.read1(1 << 20):
        pending += chunk
        batch, start = [], 0
        while (body := start + _LENGTH_BYTES) <= len(pending):
            end = body + int.from_bytes(pending[start:body], "big")
            if end > len(pending):
                break
            batch.append(decoder.decode(pending[body:end]))
            start = end
        del pending[:start]
        if batch:
            yield batch
