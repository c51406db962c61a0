"""Fitting a request to what a model takes: batches of questions, long menus, long states and the abstain option."""

import asyncio
import math
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import astuple, replace

from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.questions import MAX_OPTIONS, Answer, Question, Request, Response, Usage, total
from jc_pipeline.models.failures import CallFailed, TooLarge, TooManyOptions
from jc_pipeline.models.model import Model
from jc_pipeline.models.shortening import shortened
from jc_pipeline.models.wire.validation import NO_ANSWER, as_text

ABSTAINED = "the model abstained"

_GROUP = 20  # most servers list no more alternatives for a token
_SHORTEST_STATE = 200


class Interrupted(Exception):
    """The run must stop, but some questions of this request were answered first."""

    def __init__(self, cause: JcpError, answered: Response) -> None:
        self.cause = cause
        self.answered = answered


class Batcher:
    """Asks a model a whole request, in as many calls as that takes."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._settings = settings = model.settings
        self._max_options = min(settings.max_options or MAX_OPTIONS, model.max_options)
        self._adjusts = bool(settings.abstain or settings.temperatures or settings.temperature != 1)

    def calls(self, request: Request) -> Iterator[Request]:
        """The calls that a request takes if none is refused. A long menu's last round depends on its first."""
        for batch in self._batches(self._prepared(request)):
            (name, question), *_ = batch.questions.items()
            if len(question.options) <= self._max_options:
                yield batch
                continue
            groups = self._groups(question.options)
            for options in (*groups, tuple(group[0] for group in groups)[: self._max_options]):
                yield _with_options(batch, name, options)

    async def ask(self, request: Request) -> Response:
        prepared = self._prepared(request)
        try:
            response = await self._all(self._batches(prepared))
        except Interrupted as interruption:
            interruption.answered = self._finished(request, prepared, interruption.answered)
            raise
        return self._finished(request, prepared, response)

    def _prepared(self, request: Request) -> Request:
        if self._settings.max_state_chars and self._settings.too_long == "shorten":
            request = replace(request, state=shortened(request.state, self._settings.max_state_chars))
        if extra := self._settings.abstain:
            questions = {
                name: q if extra in q.options else replace(q, type="choice", options=(*q.options, extra))
                for name, q in request.questions.items()
            }
            request = replace(request, questions=questions)
        return request

    def _finished(self, request: Request, prepared: Request, response: Response) -> Response:
        if prepared.state is not request.state:
            response = replace(response, shortened=True)
        if not self._adjusts:
            return response
        answers = {name: self._adjusted(answer, request.questions[name]) for name, answer in response.answers.items()}
        return replace(response, answers=answers)

    def _adjusted(self, answer: Answer, question: Question) -> Answer:
        abstained = answer.answer is not None and answer.answer == self._settings.abstain
        if not answer.probabilities:
            return Answer(error=ABSTAINED, held_back=ABSTAINED) if abstained else answer
        power = 1 / self._settings.temperatures.get(question.type, self._settings.temperature)
        top = max(answer.probabilities.values())
        weights = {option: (share / top) ** power for option, share in answer.probabilities.items()}
        total = sum(weights.values())
        # What went to the abstain option is doubt about all of the others.
        doubt = (total - sum(weights[option] for option in question.options)) / len(question.options)
        shares = {option: (weights[option] + doubt) / total for option in question.options}
        if abstained:
            return Answer.most_probable(shares, ABSTAINED)
        return Answer(answer.answer, shares, held_back=answer.held_back)

    def _batches(self, request: Request) -> list[Request]:
        questions = request.questions
        if len(questions) == 1:
            return [request]
        room = self._settings.batch_tokens * 2  # bytes: JSON and other scripts come near two a token
        longest = max(len(question.options) for question in questions.values())
        fits = len(questions) <= self._model.max_questions and longest <= self._max_options
        if fits and len(as_text(request)) <= room:
            return [request]
        room = max(room - len(as_text(request.state)), room // 4)
        batches: list[dict[str, Question]] = []
        used = 0
        for name, question in questions.items():
            size = room + 1 if len(question.options) > self._max_options else len(as_text(question))
            if not batches or used + size > room or len(batches[-1]) == self._model.max_questions:
                batches.append({})
                used = 0
            batches[-1][name] = question
            used += size
        return [replace(request, questions=batch) for batch in batches]

    async def _all(self, requests: Sequence[Request]) -> Response:
        if len(requests) == 1:
            return await self._within_limits(requests[0])
        return merged(await self._each(self._within_limits(request) for request in requests), self._model.overlaps)

    async def _each(self, calls: Iterable[Coroutine[Any, Any, Response]]) -> list[Response]:
        if not self._model.overlaps:
            return [await call for call in calls]
        results = await asyncio.gather(*calls, return_exceptions=True)
        answered = [result for result in results if isinstance(result, Response)]
        answered += [result.answered for result in results if isinstance(result, Interrupted)]
        for result in results:
            cause = result.cause if isinstance(result, Interrupted) else result
            if isinstance(cause, BaseException):
                raise Interrupted(cause, merged(answered)) if answered and isinstance(cause, JcpError) else cause
        return answered

    async def _within_limits(self, request: Request) -> Response:
        names = list(request.questions)
        longest = max([len(question.options) for question in request.questions.values()])
        limit = self._settings.max_state_chars
        try:
            if limit and self._settings.too_long == "fail" and len(as_text(request.state)) > limit:
                raise CallFailed("the state is longer than max_state_chars")
            if longest <= self._max_options:
                response = await self._model.answer(request)
                return response if len(names) == 1 else await self._with_missing_answers(request, response)
            return await (self._in_groups(request) if len(names) == 1 else self._all(self._batches(request)))
        except TooManyOptions as failure:
            self._max_options = min(self._max_options, failure.limit)
            return await self._within_limits(request)
        except TooLarge as failure:
            if len(names) > 1:
                half = len(names) // 2
                return await self._all([only(request, names[:half]), only(request, names[half:])])
            return await self._with_less(request) or failed(request, str(failure))
        except CallFailed as failure:
            return failed(request, str(failure))

    async def _with_missing_answers(self, request: Request, response: Response) -> Response:
        """Some servers answer only the first few questions."""
        missing = [name for name, answer in response.answers.items() if answer.error == NO_ANSWER]
        if not 0 < len(missing) < len(request.questions):
            return response
        try:
            return merged([response, await self._within_limits(only(request, missing))], at_once=False)
        except JcpError as cause:
            raise Interrupted(cause, response) from None

    async def _with_less(self, request: Request) -> Response | None:
        size = len(as_text(request.state))
        if self._settings.too_long == "fail" or size <= _SHORTEST_STATE:
            return None
        state = shortened(request.state, size * 2 // 3)
        if len(as_text(state)) > size * 0.9:
            return None
        return replace(await self._within_limits(replace(request, state=state)), shortened=True)

    def _groups(self, options: tuple[str, ...]) -> list[tuple[str, ...]]:
        count = math.ceil(len(options) / min(_GROUP, self._max_options))
        return [options[len(options) * n // count : len(options) * (n + 1) // count] for n in range(count)]

    async def _in_groups(self, request: Request) -> Response:
        """An option's probability is its share of its group, times its group's winner's share of the last round."""
        ((name, question),) = request.questions.items()
        if len(question.options) > MAX_OPTIONS + bool(self._settings.abstain):
            raise CallFailed(f"more than {MAX_OPTIONS} options")
        groups = self._groups(question.options)
        try:
            rounds = await self._each(self._within_limits(_with_options(request, name, group)) for group in groups)
        except Interrupted as interruption:
            raise interruption.cause from None
        firsts = [first.answers[name] for first in rounds]
        winners = tuple(first.answer for first in firsts if first.answer is not None)
        if len(winners) < len(groups):
            return replace(merged(rounds), answers={name: next(first for first in firsts if first.answer is None)})
        whole = merged(
            [merged(rounds), await self._within_limits(_with_options(request, name, winners))], at_once=False
        )
        final = whole.answers[name]
        if final.answer is None:
            return whole
        best = firsts[winners.index(final.answer)]
        if not final.probabilities or not best.probabilities:
            return replace(whole, answers={name: Answer(final.answer, held_back=final.held_back or best.held_back)})
        shares = {
            option: final.probabilities[winner]
            * (first.probabilities[option] if first.probabilities else 1 / len(group))
            for group, first, winner in zip(groups, firsts, winners, strict=True)
            for option in group
        }
        return replace(whole, answers={name: Answer.most_probable(shares, final.held_back or best.held_back)})


def _with_options(request: Request, name: str, options: tuple[str, ...]) -> Request:
    return replace(request, questions={name: replace(request.questions[name], type="choice", options=options)})


def only(request: Request, names: Iterable[str]) -> Request:
    return replace(request, questions={name: request.questions[name] for name in names})


def failed(request: Request, error: str) -> Response:
    return Response(dict.fromkeys(request.questions, Answer(error=error)))


def merged(parts: Sequence[Response], at_once: bool = True) -> Response:
    """One response from several calls. A later answer replaces an earlier one."""
    version = next((part.version for part in reversed(parts) if part.version), None)
    answers: dict[str, Answer] = {}
    for part in parts:
        answers |= part.answers
    if any(part.version not in (version, None) for part in parts):
        answers = dict.fromkeys(answers, Answer(error="the model's version changed while it was being asked"))
    usages = [part.usage for part in parts if part.usage.latency_ms is not None]
    usage = Usage(*map(total, zip(*map(astuple, usages), strict=True)))
    if at_once and usages:
        usage = replace(usage, latency_ms=max(each.latency_ms or 0.0 for each in usages))
    return Response(answers, version, usage, shortened=any(part.shortened for part in parts))
