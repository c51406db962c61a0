"""A policy's model, kept from ever raising into the agent or keeping it waiting."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.questions import Answer, Request, Response
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.router.decisions import Proposal
from jc_pipeline.router.policy import Policy, Rule
from jc_pipeline.router.whole_reply import whole_answer
from jc_pipeline.student.fitted import StudentModel

log = logging.getLogger("jc_pipeline.router")

_FAILURES_BEFORE_REST = 3
_REST_S = 30


@dataclass(frozen=True)
class Workplace:
    """What all of a policy's models share."""

    policy: Policy
    folder: Path
    timeout_s: float
    wallet: Wallet | None
    cache: Path | None


class Candidate:
    """Settles proposals that share a state, in one call."""

    def __init__(self, rule: Rule, place: Workplace) -> None:
        self._name = rule.model
        self._whole_call = rule.whole_call
        self._place, self._policy = place, place.policy
        # The main model is the retry.
        self._settings = ModelSettings.model_validate(rule.settings | {"retries": 0, "timeout_s": place.timeout_s})
        self._failures = 0
        self._resting_until = 0.0
        self._strangers: set[str | None] = set()
        with self._guarded([]):
            _ = self.evaluator  # a student loads now, not on the agent's first call

    @cached_property
    def evaluator(self) -> Evaluator:
        place = self._place
        return Evaluator(
            self._name, self._settings, root=place.folder, cache=place.cache, wallet=place.wallet, fitted=StudentModel
        )

    def settle(self, proposals: list[Proposal]) -> None:
        if not self._rests(proposals):
            with self._guarded(proposals):
                self._read(proposals, self.evaluator.evaluate_one(self._request(proposals)))

    async def asettle(self, proposals: list[Proposal]) -> None:
        if not self._rests(proposals):
            with self._guarded(proposals):
                self._read(proposals, await self.evaluator.evaluate(self._request(proposals)))

    def close(self) -> None:
        """It lets go of the model, whose weights would otherwise wait for the collector of cycles."""
        if evaluator := vars(self).pop("evaluator", None):
            evaluator.close()

    async def aclose(self) -> None:
        if evaluator := vars(self).pop("evaluator", None):
            await evaluator.__aexit__()

    def _request(self, proposals: list[Proposal]) -> Request | ChatRequest:
        if self._whole_call:
            assert proposals[0].request is not None
            return proposals[0].request
        questions = {each.rule.choice_id: each.question for each in proposals if each.rule and each.question}
        return Request(proposals[0].state, questions)

    def _read(self, proposals: list[Proposal], response: Response) -> None:
        for proposal in proposals:
            assert proposal.rule is not None
            if self._whole_call and proposal.request:
                choice, proposal.reply = self._policy.choices[proposal.rule.choice_id], response.message
                answer = whole_answer(choice, self._policy.at_site(choice.site), proposal.request, response)
            else:
                answer = response.answers[proposal.rule.choice_id]
            proposal.judge(answer, response.version, response.usage)

    def _rests(self, proposals: list[Proposal]) -> bool:
        resting = time.monotonic() < self._resting_until
        if resting:
            _fail(proposals, "the model keeps failing, and is being left alone for a while")
        return resting

    @contextmanager
    def _guarded(self, proposals: list[Proposal]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Only our own messages are known to hold no key.
            cause = str(error) if isinstance(error, JcpError) else type(error).__name__
            _fail(proposals, cause)
            self._count_failure(cause, _FAILURES_BEFORE_REST if isinstance(error, JcpError) else 1)
            return
        if proposals and all(proposal.reason == "model_error" for proposal in proposals):
            self._count_failure(proposals[0].answer.error, 1)
        else:
            self._failures = 0
        for version in {proposal.version for proposal in proposals if proposal.reason == "model_changed"}:
            if version not in self._strangers:
                self._strangers.add(version)
                log.warning("%s is now %r, which was not certified. The main model answers.", self._name, version)

    def _count_failure(self, cause: str | None, weight: int) -> None:
        self._failures += weight
        # A student's failures are about single cases and cost no time, unless it cannot be loaded.
        if self._failures >= _FAILURES_BEFORE_REST and (weight > 1 or not self._settings.fitted):
            self._resting_until = time.monotonic() + _REST_S
            log.warning("%s failed, so the main model answers for the next %d s: %s", self._name, _REST_S, cause)


def _fail(proposals: list[Proposal], cause: str) -> None:
    for proposal in proposals:
        proposal.answer, proposal.reason = Answer(error=cause), "model_error"
