"""The policy at work inside an agent."""

import asyncio
import inspect
import random
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.options import label_of
from jc_pipeline.core.questions import Request, State
from jc_pipeline.core.replies.declared import offer_of
from jc_pipeline.core.replies.fields import TOOL
from jc_pipeline.core.replies.reading import offered_options
from jc_pipeline.core.templates import split
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.router import exchange
from jc_pipeline.router.audits import AUDIT_FOLDER, Audits
from jc_pipeline.router.candidates import Candidate
from jc_pipeline.router.decisions import Decision, Proposal, Reason
from jc_pipeline.router.policy import Policy, Rule, folder_of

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
        wallet: Wallet | None = None,
    ) -> None:
        if not 0 <= audit_rate <= 1:
            raise InputError(f"audit_rate is a share from 0 to 1, such as 0.02, not {audit_rate}.")
        folder = folder_of(policy)
        self.policy = Policy.read(folder)
        self._audit_rate = audit_rate
        self._audits = Audits(Path(audit_folder or folder / AUDIT_FOLDER).resolve(), self.policy, log_audits)
        # Forked workers would all repeat the draws of a generator with a state.
        self._random = random.SystemRandom() if seed is None else random.Random(seed)
        self._made: OrderedDict[tuple[str, str], int] = OrderedDict()
        self._counting = threading.Lock()
        shared: dict[str, Candidate] = {}
        self._candidates: dict[str, Candidate] = {}
        for choice_id, rule in self.policy.rules.items():
            if (key := digest(rule.model, rule.settings, rule.whole_call)) not in shared:
                shared[key] = Candidate(rule, folder, timeout_s, self.policy, wallet)
            self._candidates[choice_id] = shared[key]

    def decide(
        self,
        choice: str | Sequence[str],
        *,
        main: Callable[[], Any],
        task_id: object,
        request: Any = None,
        state: State = None,
        options: Sequence[Any] | None = None,
    ) -> Decision:
        """Decide one choice, or several that one call makes. Only an error in `main` itself is raised.

        Give the `request` that the main model would be sent or, for a choice that did not come from traces, its
        `state` and any `options` of this case. `main` makes that call, and returns the reply or the option.
        `task_id` names the request or conversation; None says that this call is a task by itself.
        """
        proposals = self._open(choice, task_id, request, state, options)
        for candidate, share in self._shares(proposals.values()):
            candidate.settle(share)
        return Decision.if_routed(proposals) or self._escalated(proposals, main())

    async def adecide(
        self,
        choice: str | Sequence[str],
        *,
        main: Callable[[], Awaitable[Any] | Any],
        task_id: object,
        request: Any = None,
        state: State = None,
        options: Sequence[Any] | None = None,
    ) -> Decision:
        """`decide` for an event loop."""
        proposals = self._open(choice, task_id, request, state, options)
        await self._asettle(proposals.values())
        if decision := Decision.if_routed(proposals):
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
        self._audits.observe(proposal, differed)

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
        self, choice: str | Sequence[str], task_id: object, request: Any, state: State, options: Sequence[Any] | None
    ) -> dict[str, Proposal]:
        call, complete = (None, False) if request is None else exchange.request_in(request)
        state, audit = exchange.as_logged(state), self._drawn()
        proposals = {}
        for choice_id in [choice] if isinstance(choice, str) else choice:
            rule, reader = self.policy.rules.get(choice_id), self.policy.choices.get(choice_id)
            own_state, offered = state, None if options is None else tuple(map(label_of, options))
            if call and reader:
                own_state = split(reader.template, call) if complete else None
                offered = offered or offered_options(reader, call)
            known = rule or reader
            question = known.question.offering(offered) if known else None
            proposal = Proposal(rule, question, own_state, _text(task_id), audit, call if complete else None)
            proposals[choice_id] = self._admitted(proposal)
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
        elif proposal.state is None or not rule.covers(question) or self._lacks_call(rule, proposal):
            proposal.reason = "input_changed"
        else:
            proposal.reason = "routed"
        return proposal

    def _lacks_call(self, rule: Rule, proposal: Proposal) -> bool:
        """A model that takes the whole call and is sent the messages alone would be sure that no tool is needed."""
        if not rule.whole_call:
            return False
        choice, call = self.policy.choices[rule.choice_id], proposal.request
        return call is None or (bool(choice.template.offer or choice.field == TOOL) and not offer_of(call))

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
        """Proposals for one model share a call, unless each site read a state of its own from the request."""
        shares: dict[tuple[Candidate, str | None], list[Proposal]] = {}
        for proposal in proposals:
            if (rule := proposal.rule) and proposal.routable:
                key = self._candidates[rule.choice_id], rule.site if proposal.request else None
                shares.setdefault(key, []).append(proposal)
        return [(candidate, share) for (candidate, _), share in shares.items()]

    async def _asettle(self, proposals: Iterable[Proposal]) -> None:
        await asyncio.gather(*(candidate.asettle(share) for candidate, share in self._shares(proposals)))

    def _escalated(self, proposals: dict[str, Proposal], reply: Any) -> Decision:
        answers = {
            choice_id: exchange.option_in(reply, proposal.question, self.policy.choices.get(choice_id))
            for choice_id, proposal in proposals.items()
        }
        if any(proposal.audit for proposal in proposals.values()):
            self._audits.compare(proposals, answers, exchange.message_in(reply))
        reason: Reason = next((proposal.reason for proposal in proposals.values() if not proposal.routable), "audit")
        return Decision.of(proposals, answers, reason, reply)


def _text(task_id: object) -> str | None:
    return None if task_id is None else str(task_id)
