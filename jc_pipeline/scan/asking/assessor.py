"""Entries in, results out, through one model."""

from collections.abc import Iterable, Iterator
from itertools import islice, tee
from typing import TypeVar

from jc_pipeline.core.progress import note
from jc_pipeline.core.questions import Request, Response, total
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.scan.asking import batching
from jc_pipeline.scan.asking.requests import RequestWriter
from jc_pipeline.scan.config import Config
from jc_pipeline.scan.results import Result, result_of, unread
from jc_pipeline.scan.selection import Entry

T = TypeVar("T")

_BLOCK = 4096


def blocks(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while block := list(islice(rest, _BLOCK)):
        yield block


class Assessor:
    def __init__(self, evaluator: Evaluator, config: Config, batch_size: int | str, batch_tokens: int) -> None:
        self.evaluator, self.config = evaluator, config
        self.writer = RequestWriter(config)
        if batch_size != 1 and evaluator.model.max_questions == 1:
            note(f"{evaluator.name} takes one question at a time, so its entries are not batched.")
            batch_size = 1
        if evaluator.settings.api == "local":
            note("Most local encoders read the entry and not the question, and so give all its fields one score.")
        self.batch_size, self._batch_tokens = batch_size, batch_tokens
        self.cost_usd: float | None = 0.0
        self.shortened = 0

    def request(self, entry: Entry) -> Request:
        """The request under which the entry's answers are cached."""
        if self.batch_size == 1:
            return self.writer.request(entry)
        packable = self.writer.packable(entry)
        if self.batch_size == "auto" and not batching.saves_tokens(alone := self.writer.request(entry), packable):
            return alone
        return packable

    def calls(self, requests: list[Request]) -> list[tuple[Request, list[Request]]]:
        """What is sent for these requests, each with those that it answers."""
        size = batching.AUTO_SIZE if self.batch_size == "auto" else int(self.batch_size)
        packable = (request for request in requests if request.state is self.writer.shared)
        together = [(batching.packed(batch), batch) for batch in batching.batches(packable, size, self._batch_tokens)]
        return together + [(request, [request]) for request in requests if request.state is not self.writer.shared]

    def results(self, entries: Iterable[Entry]) -> Iterator[Result]:
        """A result for every entry, in order."""
        if self.batch_size == 1:
            return self._one_by_one(entries)
        return (result for block in blocks(entries) for result in self._batched(block))

    def _one_by_one(self, entries: Iterable[Entry]) -> Iterator[Result]:
        pairs, ahead = tee((entry, None if entry.error else self.writer.request(entry)) for entry in entries)
        responses = self.evaluator.evaluate_all(request for _entry, request in ahead if request is not None)
        for entry, request in pairs:
            yield unread(entry) if request is None else self._result(entry, request, next(responses))

    def _batched(self, entries: list[Entry]) -> Iterator[Result]:
        requests = {entry.id: self.request(entry) for entry in entries if not entry.error}
        answered = {id(request): self.evaluator.recall(request) for request in requests.values()}
        calls = self.calls([request for request in requests.values() if answered[id(request)] is None])
        responses = self.evaluator.evaluate_all(sent for sent, _batch in calls)
        for response, (sent, batch) in zip(responses, calls, strict=True):
            if sent is batch[0]:
                answered[id(sent)] = response
                continue
            for request, share in zip(batch, batching.unpacked(batch, response), strict=True):
                answered[id(request)] = share
                if all(answer.error is None for answer in share.answers.values()):
                    self.evaluator.remember(request, share)
        for entry in entries:
            own = None if entry.error else answered[id(requests[entry.id])]
            yield unread(entry) if own is None else self._result(entry, requests[entry.id], own)

    def _result(self, entry: Entry, request: Request, response: Response) -> Result:
        result = result_of(entry, response, self.evaluator.key(request) or "", self.config)
        self.shortened += response.shortened
        cost = response.usage.cost_usd
        if not response.cached and not (cost is None and result.error):
            self.cost_usd = total((self.cost_usd, cost))
        return result
