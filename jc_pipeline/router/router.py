"""The policy at work inside an agent."""

import asyncio
import inspect
import logging
import random
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from typing_extensions import Self

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.options import label_of
from jc_pipeline.core.questions import Answer, Request, State
from jc_pipeline.core.replies.declared import offer_of
from jc_pipeline.core.replies.fields import TOOL
from jc_pipeline.core.replies.reading import offered_options
from jc_pipeline.core.templates import Unlike, state_or_difference
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.router import exchange
from jc_pipeline.router.audits import AUDIT_FOLDER, Audits
from jc_pipeline.router.candidates import Candidate
from jc_pipeline.router.chains import Chain
from jc_pipeline.router.comparing import Comparer
from jc_pipeline.router.decisions import Decision, Proposal, Reason, as_one_call
from jc_pipeline.router.policy import Policy, Rule, folder_of
from jc_pipeline.router.requirements import check_extras
from jc_pipeline.stats.audit import USUAL_RATE

log = logging.getLogger("jc_pipeline.router")

_TASKS_REMEMBERED = 200_000
_DIFFERENCES_TOLD = 100


class Status(NamedTuple):
    switched_off: bool
    audited: int
    disagreed: int


class Router:
    """Answers the choices that a policy covers with a small model, and hands everything else to the main model.

    Some decisions go to the main model anyway: `audit_rate` of them, or by default many at first and later 2%. They
    are logged in `audit_folder` (the default is audit/ in the policy) unless `log_audits` is false. One router serves
    many threads, or one event loop.
    """

    def __init__(
        self,
        policy: Path | str,
        *,
        audit_rate: float | None = None,
        audit_folder: Path | str | None = None,
        log_audits: bool = True,
        timeout_s: float = 10.0,
        seed: int | None = None,
        wallet: Wallet | None = None,
    ) -> None:
        if audit_rate is not None and not 0 <= audit_rate <= 1:
            raise InputError(f"audit_rate is a share from 0 to 1, such as 0.02, not {audit_rate}.")
        folder = folder_of(policy)
        self.policy = Policy.read(folder)
        check_extras(self.policy, folder)
        self._audit_rate = audit_rate
        self._audits = Audits(Path(audit_folder or folder / AUDIT_FOLDER).resolve(), self.policy, log_audits)
        self._comparer = Comparer(self.policy, folder)
        self._versions = {choice_id: self.policy.versions_of(choice_id) for choice_id in self.policy.choices}
        self._differences: set[tuple[str, str]] = set()
        # Forked workers would all repeat the draws of a generator with a state.
        self._random = random.SystemRandom() if seed is None else random.Random(seed)
        self._made: OrderedDict[tuple[str, str], int] = OrderedDict()
        self._counting = threading.Lock()
        shared: dict[str, Candidate] = {}
        self._candidates: dict[str, Candidate] = {}
        for choice_id, rule in self.policy.rules.items():
            if (key := digest(rule.model, rule.settings, rule.whole_call)) not in shared:
                shared[key] = Chain(rule, folder, timeout_s, self.policy, wallet)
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
        asked = [choice] if isinstance(choice, str) else list(choice)
        proposals = as_one_call(asked, self._settled(self._open(asked, task_id, request, state, options)))
        return Decision.if_routed(asked, proposals) or self._escalated(asked, proposals, main())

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
        asked = [choice] if isinstance(choice, str) else list(choice)
        proposals = as_one_call(asked, await self._asettled(self._open(asked, task_id, request, state, options)))
        if decision := Decision.if_routed(asked, proposals):
            return decision
        reply = main()
        if inspect.isawaitable(reply):
            reply = await reply
        if proposals[0].audit:  # an audit writes to disk
            return await asyncio.to_thread(self._escalated, asked, proposals, reply)
        return self._escalated(asked, proposals, reply)

    def propose(self, request: Request, task_id: object, model: str | None = None) -> dict[str, Proposal]:
        """The first half of a decision on typed questions for this main model. If `audit` is set, `observe` follows."""
        proposals = self._settled(self._open_typed(request, task_id, model))
        return {each.name: each for each in as_one_call(list(request.questions), proposals)}

    async def apropose(self, request: Request, task_id: object, model: str | None = None) -> dict[str, Proposal]:
        proposals = await self._asettled(self._open_typed(request, task_id, model))
        return {each.name: each for each in as_one_call(list(request.questions), proposals)}

    def observe(self, proposals: Iterable[Proposal], main: Mapping[str, Answer], reply: Message | None = None) -> None:
        """Tell the audit what the main model answered, by each proposal's name. Only those drawn for it count."""
        known = [each for each in proposals if each.audit and each.rule]
        answers = {each.choice_id: main[each.name] for each in known if each.name in main}
        together = [each for each in known if each.rule and each.rule.together]
        for call in (together, *([each] for each in known if each not in together)):
            routed, compared = all(each.routable for each in call), [each for each in call if each.name in main]
            differs = bool(routed and compared) and self._comparer.differs(compared, answers, reply)
            for rule in (each.rule for each in call if each.rule and compared):
                if routed or rule.proof.budget_of == "all":
                    self._audits.observe(rule, differs)

    def status(self) -> dict[str, Status]:
        audits = {choice_id: self._audits.of(rule) for choice_id, rule in self.policy.rules.items()}
        return {choice_id: Status(each.broken, each.audited, each.disagreed) for choice_id, each in audits.items()}

    def close(self) -> None:
        for candidate in set(self._candidates.values()):
            candidate.close()
        self._comparer.close()
        self._audits.close()

    async def aclose(self) -> None:
        for candidate in set(self._candidates.values()):
            await candidate.aclose()
        self._comparer.close()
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
        self, asked: list[str], task_id: object, request: Any, state: State, options: Sequence[Any] | None
    ) -> list[Proposal]:
        call, state = None if request is None else exchange.request_in(request), exchange.as_logged(state)
        proposals = []
        for name in asked:
            reader, own_state = self.policy.choices.get(name), state
            offered = None if options is None else tuple(map(label_of, options))
            if call and reader:
                reader, own_state = self._version_of(name, call)
                offered = offered or offered_options(reader, call)
            rule = self.policy.rules.get(choice_id := reader.id if reader else name)
            known = rule or reader
            question = known.question.offering(offered) if known else None
            whole = None if call and call.lost else call
            proposals.append(Proposal(name, choice_id, rule, question, own_state, _text(task_id), request=whole))
        return self._admitted(proposals)

    def _open_typed(self, request: Request, task_id: object, model: str | None) -> list[Proposal]:
        state, proposals = None if request.images else exchange.as_logged(request.state), []
        for name, question in request.questions.items():
            rule = self.policy.rule_for(name, question, model)
            proposals.append(Proposal(name, rule.choice_id if rule else name, rule, question, state, _text(task_id)))
        return self._admitted(proposals)

    def _version_of(self, name: str, call: ChatRequest) -> tuple[Choice, State]:
        """The choice in the version of its site that the request is of, and its state, or else None."""
        for choice in self._versions[name]:
            state = state_or_difference(choice.template, call)
            if not isinstance(state, Unlike):
                return choice, state
        is_news = (name, state.part) not in self._differences and len(self._differences) < _DIFFERENCES_TOLD
        if is_news and choice.id in self.policy.rules:
            self._differences.add((name, state.part))
            log.warning("%r is not routed where the request is unlike those judged, in %s.", name, state.part)
        return choice, None

    def _admitted(self, asked: list[Proposal]) -> list[Proposal]:
        """Apply the tests that need no model. A proposal that passes them is routable until the model is asked."""
        proposals = [*asked, *self._companions(asked)]
        # Drawn before the model has answered, so that the log is a fair sample of traffic and not just of easy cases.
        rates = (self._audits.rate(each.rule) for each in asked if each.rule)
        audit = self._random.random() < (
            max(rates, default=USUAL_RATE) if self._audit_rate is None else self._audit_rate
        )
        for place, proposal in enumerate(proposals):
            rule, question, proposal.audit = proposal.rule, proposal.question, audit
            if rule is None or question is None:
                continue
            if place < len(asked) and self._count(rule, proposal.task_id) > rule.cases_per_task:
                proposal.reason = "task_cap"
            elif self._audits.of(rule).broken:
                proposal.reason = "switched_off"
            elif proposal.state is None or not rule.covers(question) or self._lacks_call(rule, proposal):
                proposal.reason = "input_changed"
            else:
                proposal.reason = "routed"
        return proposals

    def _companions(self, asked: list[Proposal]) -> list[Proposal]:
        """The call's other choices. A swap was proven only where those are routed too, asked for or not."""
        companions = {}
        for proposal in asked:
            for other in proposal.rule.together if proposal.rule else ():
                if other in self.policy.choices and all(other != each.choice_id for each in asked):
                    rule, call = self.policy.rules[other], proposal.request
                    question = rule.question.offering(
                        offered_options(self.policy.choices[other], call) if call else None
                    )
                    companions[other] = replace(proposal, name=other, choice_id=other, rule=rule, question=question)
        return list(companions.values())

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

    def _settled(self, proposals: list[Proposal]) -> list[Proposal]:
        for candidate, share in self._shares(proposals):
            candidate.settle(share)
        return proposals

    async def _asettled(self, proposals: list[Proposal]) -> list[Proposal]:
        await asyncio.gather(*(candidate.asettle(share) for candidate, share in self._shares(proposals)))
        return proposals

    def _escalated(self, asked: list[str], proposals: list[Proposal], reply: Any) -> Decision:
        choices = self.policy.choices
        answers = {
            name: exchange.option_in(reply, choices[name].question, choices[name])
            for name in asked
            if name in choices and all(name != each.name for each in proposals)
        }
        answers |= {
            each.name: exchange.option_in(reply, each.question, choices.get(each.choice_id)) for each in proposals
        }
        if proposals[0].audit:
            message = exchange.message_in(reply)
            self._audits.log_call(proposals, answers, message)
            # Where `main` gave just the option that was asked for, nothing is known of the call's other choices.
            given = {name: Answer(answer) for name, answer in answers.items() if message and (answer or name in asked)}
            self.observe(proposals, given, message)
        reason: Reason = next((proposal.reason for proposal in proposals if not proposal.routable), "audit")
        return Decision.of(proposals, dict.fromkeys(asked) | answers, reason, reply)


def _text(task_id: object) -> str | None:
    return None if task_id is None else str(task_id)
