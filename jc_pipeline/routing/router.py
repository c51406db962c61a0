"""The policy at work inside an agent."""

import asyncio
import inspect
import random
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from jc_pipeline.calls import ChatRequest
from jc_pipeline.choices.extraction import extract, offered_options
from jc_pipeline.choices.splitting import split
from jc_pipeline.choices.whole_reply import replies_differ
from jc_pipeline.errors import InputError
from jc_pipeline.questions import Request, State
from jc_pipeline.routing import exchange
from jc_pipeline.routing.audits import AUDIT_FOLDER, Audits
from jc_pipeline.routing.candidates import Candidate
from jc_pipeline.routing.decisions import Decision, Proposal
from jc_pipeline.routing.policy import Policy, Rule, folder_of
from jc_pipeline.study.digest import digest

_TASKS_REMEMBERED = 200_000


class Status(NamedTuple):
    switched_off: bool
    audited: int
    disagreed: int


class Router:
    """Answers the choices that a policy covers with a small model, and hands everything else to the main model.

    `audit_rate` of all decisions go to the main model anyway. They are logged in `audit_folder` (the default is
    audit/ in the policy) unless `log_audits` is false. One router serves many threads, or one event loop.
    """

    def __init__(
        self,
        policy: Path | str,
        *,
        audit_rate: float = 0.02,
        audit_folder: Path | str | None = None,
        log_audits: bool = True,
        timeout_s: float = 10.0,
        seed: int | None = None,
    ) -> None:
        if not 0 <= audit_rate <= 1:
            raise InputError(f"audit_rate is a share from 0 to 1, such as 0.02, not {audit_rate}.")
        folder = folder_of(policy)
        self.policy = Policy.read(folder)
        self._audit_rate = audit_rate
        self._log_audits = log_audits
        self._audits = Audits(Path(audit_folder or folder / AUDIT_FOLDER).resolve())
        # Forked workers would all repeat the draws of a generator with a state.
        self._random = random.SystemRandom() if seed is None else random.Random(seed)
        self._made: OrderedDict[tuple[str, str], int] = OrderedDict()
        self._counting = threading.Lock()
        shared: dict[str, Candidate] = {}
        self._candidates: dict[str, Candidate] = {}
        for choice_id, rule in self.policy.rules.items():
            if (key := digest(rule.model, rule.settings, rule.whole_call)) not in shared:
                shared[key] = Candidate(rule, folder, timeout_s, self.policy)
            self._candidates[choice_id] = shared[key]

    def decide(
        self,
        choice: str | Sequence[str],
        *,
        main: Callable[[], Any],
        task_id: object,
        request: Any = None,
        state: State = None,
        options: Sequence[str] | None = None,
    ) -> Decision:
        """Decide one choice, or several that one call makes. Only an error in `main` itself is raised.

        Give the `request` that the main model would be sent or, for a choice that did not come from traces, its
        `state` and any `options` of this case. `main` makes that call, and returns the reply or the option.
        `task_id` names the request or conversation; None says that this call is a task by itself.
        """
        proposals = self._open(choice, task_id, request, state, options)
        for candidate, share in self._shares(proposals.values()):
            candidate.settle(share)
        return _routed(proposals) or self._escalated(proposals, main())

    async def adecide(
        self,
        choice: str | Sequence[str],
        *,
        main: Callable[[], Awaitable[Any] | Any],
        task_id: object,
        request: Any = None,
        state: State = None,
        options: Sequence[str] | None = None,
    ) -> Decision:
        """`decide` for an event loop."""
        proposals = self._open(choice, task_id, request, state, options)
        await self._asettle(proposals.values())
        if decision := _routed(proposals):
            return decision
        reply = main()
        if inspect.isawaitable(reply):
            reply = await reply
        if any(proposal.audit for proposal in proposals.values()):  # an audit writes to disk
            return await asyncio.to_thread(self._escalated, proposals, reply)
        return self._escalated(proposals, reply)

    def propose(self, request: Request, task_id: object) -> dict[str, Proposal]:
        """The first half of a decision on each typed question. Where `audit` is set, `observe` is the second."""
        proposals = self._open_typed(request, task_id)
        for candidate, share in self._shares(proposals.values()):
            candidate.settle(share)
        return proposals

    async def apropose(self, request: Request, task_id: object) -> dict[str, Proposal]:
        proposals = self._open_typed(request, task_id)
        await self._asettle(proposals.values())
        return proposals

    def observe(self, proposal: Proposal, differed: bool) -> None:
        """Tell the audit whether the main model differed. A proposal that was not drawn for it is ignored."""
        rule = proposal.rule
        if rule and proposal.audit and (proposal.routable or rule.proof.budget_of == "all"):
            self._audits.observe(rule, differed and proposal.routable)

    def status(self) -> dict[str, Status]:
        audits = {choice_id: self._audits.of(rule) for choice_id, rule in self.policy.rules.items()}
        return {choice_id: Status(each.broken, each.audited, each.disagreed) for choice_id, each in audits.items()}

    def close(self) -> None:
        for candidate in set(self._candidates.values()):
            candidate.close()
        self._audits.close()

    async def aclose(self) -> None:
        for candidate in set(self._candidates.values()):
            await candidate.aclose()
        self._audits.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.aclose()

    def _open(
        self, choice: str | Sequence[str], task_id: object, request: Any, state: State, options: Sequence[str] | None
    ) -> dict[str, Proposal]:
        call = None if request is None else exchange.request_in(request)
        state, audit = exchange.as_logged(state), self._drawn()
        proposals = {}
        for choice_id in [choice] if isinstance(choice, str) else choice:
            rule, reader = self.policy.rules.get(choice_id), self.policy.choices.get(choice_id)
            own_state, offered = state, options
            if call and reader:
                own_state, offered = split(reader.template, call), options or offered_options(reader, call)
            known = rule or reader
            question = known.question.offering(offered) if known else None
            proposals[choice_id] = self._admitted(Proposal(rule, question, own_state, _text(task_id), audit, call))
        return proposals

    def _open_typed(self, request: Request, task_id: object) -> dict[str, Proposal]:
        state, audit = None if request.images else exchange.as_logged(request.state), self._drawn()
        return {
            name: self._admitted(Proposal(self.policy.rule_for(name, question), question, state, _text(task_id), audit))
            for name, question in request.questions.items()
        }

    def _drawn(self) -> bool:
        """Before the model has answered, so that the log is a fair sample of traffic and not just of easy cases."""
        return self._random.random() < self._audit_rate

    def _admitted(self, proposal: Proposal) -> Proposal:
        """Apply the tests that need no model. A proposal that passes them is routable until the model is asked."""
        rule, question = proposal.rule, proposal.question
        if rule is None or question is None:
            return proposal
        if self._count(rule, proposal.task_id) > rule.cases_per_task:
            proposal.reason = "task_cap"
        elif self._audits.of(rule).broken:
            proposal.reason = "switched_off"
        elif proposal.state is None or not rule.covers(question) or (rule.whole_call and proposal.request is None):
            proposal.reason = "input_changed"
        else:
            proposal.reason = "routed"
        return proposal

    def _count(self, rule: Rule, task_id: str | None) -> int:
        if task_id is None:
            return 1
        key = rule.choice_id, task_id
        with self._counting:
            count = self._made[key] = self._made.pop(key, 0) + 1
            if len(self._made) > _TASKS_REMEMBERED:
                self._made.popitem(last=False)
        return count

    def _shares(self, proposals: Iterable[Proposal]) -> Iterable[tuple[Candidate, list[Proposal]]]:
        shares: dict[Candidate, list[Proposal]] = {}
        for proposal in proposals:
            if proposal.rule and proposal.routable:
                shares.setdefault(self._candidates[proposal.rule.choice_id], []).append(proposal)
        return shares.items()

    async def _asettle(self, proposals: Iterable[Proposal]) -> None:
        await asyncio.gather(*(candidate.asettle(share) for candidate, share in self._shares(proposals)))

    def _escalated(self, proposals: dict[str, Proposal], reply: Any) -> Decision:
        answers = {
            choice_id: exchange.option_in(reply, proposal.question, self.policy.choices.get(choice_id))
            for choice_id, proposal in proposals.items()
        }
        if any(proposal.audit for proposal in proposals.values()):
            self._audit(proposals, answers, reply)
        reason = next((proposal.reason for proposal in proposals.values() if not proposal.routable), "audit")
        return Decision(answers, reason, _least_confidence(proposals), reply)

    def _audit(self, proposals: dict[str, Proposal], answers: dict[str, str | None], reply: Any) -> None:
        message = exchange.message_in(reply)
        whole: dict[str, ChatRequest] = {}
        for choice_id, proposal in proposals.items():
            reader, question, answer = self.policy.choices.get(choice_id), proposal.question, answers[choice_id]
            differed = answer != proposal.answer.answer
            if reader and message and proposal.request and proposal.reply:
                differed = replies_differ(self.policy.at_site(reader.site), proposal.request, message, proposal.reply)
            self.observe(proposal, differed)
            if not (self._log_audits and question and message):
                continue
            if reader and proposal.request and extract(reader, message, question.options) == answer:
                whole[reader.site] = proposal.request
            elif proposal.state is not None:
                call = exchange.plain_call(question, proposal.state)
                self._audits.record(f"{choice_id} audit", proposal.task_id, call, answer or message.content)
        for site, request in whole.items():
            assert message is not None
            self._audits.record(site, proposal.task_id, exchange.wire_call(request), exchange.wire_message(message))


def _text(task_id: object) -> str | None:
    return None if task_id is None else str(task_id)


def _routed(proposals: dict[str, Proposal]) -> Decision | None:
    """One call makes all the choices, so it is spared only if every one of them is routed."""
    if not all(proposal.routable and not proposal.audit for proposal in proposals.values()):
        return None
    reply = next((exchange.wire_message(each.reply) for each in proposals.values() if each.reply), None)
    answers = {choice_id: proposal.answer.answer for choice_id, proposal in proposals.items()}
    return Decision(answers, "routed", _least_confidence(proposals), reply)


def _least_confidence(proposals: dict[str, Proposal]) -> float | None:
    confidences = (proposal.answer.confidence for proposal in proposals.values())
    return min((confidence for confidence in confidences if confidence is not None), default=None)
