"""What went over the wire, as a record."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from jc_pipeline.core.questions import Request, Usage
from jc_pipeline.models.wire import decisions, systemone
from jc_pipeline.proxy.bodies import Unreadable, document_of, json_object, reply_in
from jc_pipeline.proxy.messages import Body, Exchange
from jc_pipeline.router.live.records import log_line, with_usage
from jc_pipeline.router.live.trial import Entry
from jc_pipeline.shadow.records import Record, Reply
from jc_pipeline.study.schemas.answers import BASELINE

CODECS = {"systemone": systemone, "decisions": decisions}
# What a hostile or merely odd body can raise while it is taken apart.
NOT_UNDERSTOOD = (ValueError, TypeError, AttributeError, LookupError, RecursionError, OverflowError)


def failure_record(record_id: str, exchange: Exchange) -> Record:
    """Nothing of a refused request is kept, and no candidate sees it."""
    reply = Reply(usage=Usage(latency_ms=exchange.latency_ms), error=exchange.error)
    return Record(record_id, datetime.fromtimestamp(exchange.at, UTC), task=exchange.task, replies={BASELINE: reply})


def answered_record(record_id: str, exchange: Exchange, body: Body) -> tuple[Record, Request]:
    """Raises ValueError if the request is not one that we understand."""
    codec = CODECS[exchange.api]
    asked, given = document_of(exchange.request), document_of(body)
    request = codec.decode_request(asked)
    if request.state is None:
        raise Unreadable("no state")
    reply = Reply.of(codec.decode_reply(given, request))
    reply.usage = replace(reply.usage, latency_ms=exchange.latency_ms and round(exchange.latency_ms, 3))
    if exchange.api == "systemone":
        reply.as_sent = {name: given["answers"][name] for name, answer in reply.answers.items() if not answer.error}
    record = Record(
        record_id,
        datetime.fromtimestamp(exchange.at, UTC),
        site=exchange.site or exchange.api,
        task=exchange.task,
        model=asked["model"] if isinstance(asked.get("model"), str) else None,
        state=request.state,
        questions=request.questions,
        labels=_labels(exchange.labels),
        replies={BASELINE: reply},
    )
    record.clear_secrets()
    return record, replace(request, state=record.state, questions=record.questions)


def logged_call(exchange: Exchange, body: Body) -> dict[str, Any]:
    """A chat call as one line of a call log."""
    if (reply := reply_in(body)) is None:
        raise Unreadable("not a model's reply")
    request = json_object(exchange.whole) if exchange.whole else document_of(exchange.request)
    task = exchange.task or exchange.found_task
    return log_line(request, reply, exchange.at, exchange.latency_ms, task, exchange.site, exchange.drawn)


def ledger_entry(exchange: Exchange) -> Entry | None:
    if exchange.entry and exchange.reply:
        with suppress(*NOT_UNDERSTOOD):
            read = document_of if exchange.api in CODECS else reply_in
            return with_usage(exchange.entry, read(exchange.reply) or {})
    return exchange.entry


def _labels(header: str | None) -> dict[str, Any]:
    with suppress(Unreadable):
        return json_object(header.encode()) if header else {}
    return {}
