"""What a scan would send, and what that would cost."""

from collections.abc import Iterable, Iterator
from typing import Any

from jc_pipeline.core.progress import note
from jc_pipeline.core.questions import Request
from jc_pipeline.models.wire import systemone
from jc_pipeline.scan.asking.assessor import Assessor, blocks
from jc_pipeline.scan.job import Job
from jc_pipeline.scan.results import unread
from jc_pipeline.scan.selection import Entry
from jc_pipeline.scan.tally import Tally


def previews(assessor: Assessor, entries: Iterable[Entry]) -> Iterator[dict[str, Any]]:
    """A record for each request. `request` is in System One's form; `wire_request` is what another API is sent."""
    evaluator = assessor.evaluator
    for block in blocks(entry for entry in entries if not entry.error):
        requests = [assessor.request(entry) for entry in block]
        entry_of = {id(request): entry for request, entry in zip(requests, block, strict=True)}
        for sent, batch in assessor.calls(requests):
            about = [_about(entry_of[id(request)]) | {"request_hash": evaluator.key(request)} for request in batch]
            wire, cost = evaluator.wire_requests(sent), evaluator.estimate([sent])
            yield (about[0] if sent is batch[0] else {"entries": about}) | {
                "request": systemone.encode_request(sent, evaluator.settings.model or evaluator.name),
                "wire_request": wire[0] if len(wire) == 1 else wire,
                "cached": not evaluator.estimate(batch).calls,
                "estimated_tokens": cost.input_tokens,
                "estimated_cost_usd": cost.cost_usd,
            }


def _about(entry: Entry) -> dict[str, Any]:
    return {"id": entry.id, "source": entry.source, "fields": list(entry.values), "absent": entry.absent}


def estimate(job: Job, assessor: Assessor) -> str:
    """Read the whole file, so that bad rows come to light before anything is paid for."""
    tally = Tally()

    def unanswered() -> Iterator[Request]:
        for block in blocks(job.entries()):
            for entry in block:
                if entry.error:
                    tally.add(unread(entry))
            requests = [assessor.request(entry) for entry in block if not entry.error]
            new = [request for request in requests if assessor.evaluator.estimate([request]).calls]
            tally.entries += len(requests)
            tally.cached += len(requests) - len(new)
            yield from (sent for sent, _batch in assessor.calls(new))

    cost = assessor.evaluator.estimate(unanswered())
    for line in job.selection.notes():
        note(line)
    unreadable = f", and {tally.failed:,} that cannot be read" if tally.failed else ""
    return (
        f"Entries in the file: {tally.entries:,} ({tally.cached:,} cached){unreadable}. "
        f"A scan with {assessor.evaluator.name} would take {cost}."
    )
