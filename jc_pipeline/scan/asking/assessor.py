"""Entries in, results out, through one model."""

from collections.abc import Iterable, Iterator
from itertools import islice, tee
from typing import TypeVar

from jc_pipeline.core.progress import note
from jc_pipeline.core.questions import Request, Response, total
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.scan.asking import batching
from jc_pipeline.scan.asking.flood import FloodWatch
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
    def __init__(
        self, evaluator: Evaluator, config: Config, batch_size: int | str, batch_tokens: int, watch: FloodWatch | None
    ) -> None:
        self.evaluator, self.config, self._watch = evaluator, config, watch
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
        replies = zip(self.evaluator.evaluate_all(sent for sent, _batch in calls), calls, strict=True)
        for entry in entries:
            if entry.error:
                yield unread(entry)
                continue
            while (own := answered[id(requests[entry.id])]) is None:
                response, (sent, batch) = next(replies)
                answered.update(zip(map(id, batch), self._shares(sent, batch, response), strict=True))
            yield self._result(entry, requests[entry.id], own)

    def _shares(self, sent: Request, batch: list[Request], response: Response) -> list[Response]:
        """A response for each request of a batch. They are cached one by one."""
        if sent is batch[0]:
            return [response]
        shares = list(batching.unpacked(batch, response))
        for request, share in zip(batch, shares, strict=True):
            if all(answer.error is None for answer in share.answers.values()):
                self.evaluator.remember(request, share)
        return shares

    def _result(self, entry: Entry, request: Request, response: Response) -> Result:
        result = result_of(entry, response, self.evaluator.key(request) or "", self.config)
        self.shortened += response.shortened
        cost = response.usage.cost_usd
        if not response.cached and not (cost is None and result.error):
            self.cost_usd = total((self.cost_usd, cost))
        if self._watch:
            self._watch.see(result)
        return result
