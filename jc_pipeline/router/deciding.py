"""One exported policy, loaded and applied. A router replaces it when the policy is exported again."""

import asyncio
import logging
import random
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.digest import digest
from jc_pipeline.core.options import label_of
from jc_pipeline.core.questions import Answer, Request, State
from jc_pipeline.core.replies.declared import offer_of
from jc_pipeline.core.replies.fields import TOOL
from jc_pipeline.core.replies.reading import offered_options
from jc_pipeline.core.secrets import question_without_secrets, without_secrets
from jc_pipeline.core.templates import Unlike, state_or_difference
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.router import exchange
from jc_pipeline.router.audits import Audits
from jc_pipeline.router.candidates import Candidate, Workplace
from jc_pipeline.router.chains import Chain
from jc_pipeline.router.comparing import Comparer, is_whole_reply
from jc_pipeline.router.decisions import Decision, Proposal, Reason, as_one_call
from jc_pipeline.router.live.sites import Sites
from jc_pipeline.router.live.trial import TrialFolder
from jc_pipeline.router.policy import Policy, Rule
from jc_pipeline.router.recent import MIB, Recent
from jc_pipeline.router.requirements import check_extras
from jc_pipeline.router.waiting import WaitingAudits
from jc_pipeline.stats.audit import USUAL_RATE

log = logging.getLogger("jc_pipeline.router")

_TASKS_BYTES = 5 * MIB  # some 20,000 tasks
_DIFFERENCES_TOLD = 100


@dataclass(frozen=True)
class Setup:
    """What outlasts a policy."""

    folder: Path
    audit_folder: Path
    trial: TrialFolder
    audit_rate: float | None
    log_audits: bool
    timeout_s: float
    wallet: Wallet | None
    random: random.Random
    made: Recent[tuple[str, str], int] = field(
        default_factory=lambda: Recent(_TASKS_BYTES, lambda key, _: 60 + len(key[1]))
    )
    logged: Recent[str, bool] = field(default_factory=lambda: Recent(_TASKS_BYTES, lambda task, _: len(task)))
    counting: Any = field(default_factory=threading.Lock)


class Decider:
    def __init__(self, setup: Setup, policy: Policy | None = None, cache: Path | None = None) -> None:
        """A study gives the part of the folder's `policy` that it may ask, and its `cache` of answers."""
        self._setup, folder = setup, setup.folder
        self.policy = policy or Policy.read(folder)
        check_extras(self.policy, folder)
        self.key = self.policy.key
        self.sites = Sites(self.policy)
        self.decision_rules = [rule for rule in self.policy.rules.values() if rule.together and rule.origin == "shadow"]
        self.stopped = setup.trial.is_stopped(self.key)
        self.audits = Audits(setup.audit_folder, self.policy, setup.log_audits, setup.trial)
        self._comparer = Comparer(self.policy, folder)
        self._waiting = WaitingAudits(self.policy, self.audits.observe)
        self._versions = {choice_id: self.policy.versions_of(choice_id) for choice_id in self.policy.choices}
        self._differences: set[tuple[str, str]] = set()
        shared: dict[str, Candidate] = {}
        self._candidates: dict[str, Candidate] = {}
        for choice_id, rule in self.policy.rules.items():
            if (key := digest(rule.model, rule.settings, rule.whole_call)) not in shared:
                shared[key] = Chain(rule, Workplace(self.policy, folder, setup.timeout_s, setup.wallet, cache))
            self._candidates[choice_id] = shared[key]

    @property
    def routes_calls(self) -> bool:
        """Whether any chat call could be answered now."""
        return not self.stopped and not all(self.is_switched_off(site.rules) for site in self.sites.routed)

    def is_switched_off(self, rules: Iterable[Rule]) -> bool:
        return any(self.audits.of(rule).broken for rule in rules)

    def propose_call(self, asked: list[str], request: ChatRequest, task_id: str) -> list[Proposal]:
        return as_one_call(asked, self.settled(self.open(asked, task_id, request, None, None)))

    def audit_call(self, proposals: list[Proposal], reply: Message) -> None:
        self.observe(proposals, {name: Answer(said) for name, said in self._read(proposals, reply).items()}, reply)

    def hold_out(self, proposals: list[Proposal]) -> list[Proposal]:
        """A task whose first call is drawn for the audit is logged whole, since parts of tasks would mislead."""
        first, setup = proposals[0], self._setup
        logged = first.audit and first.reason != "audit"  # a call that an audit waits for was not drawn
        if first.task_id is not None and setup.log_audits:
            with setup.counting:
                known = setup.logged.get(first.task_id)
                logged = setup.logged.put(first.task_id, logged) if known is None else known
        for proposal in proposals:
            proposal.logged = logged
            if logged and proposal.routable and not proposal.audit:
                proposal.reason = "held_out"
        return proposals

    def tell_difference(self, name: str, unlike: Unlike) -> None:
        if (name, unlike.part) not in self._differences and len(self._differences) < _DIFFERENCES_TOLD:
            self._differences.add((name, unlike.part))
            log.warning("%r is not routed where the request is unlike those judged, in %s.", name, unlike.part)

    def observe(self, proposals: Iterable[Proposal], main: Mapping[str, Answer], reply: Message | None = None) -> None:
        """Tell the audit what the main model answered, by each proposal's name. Only those drawn for it count."""
        known = [each for each in proposals if each.audit and each.rule]
        answers = {each.choice_id: main[each.name] for each in known if each.name in main}
        known = [each for each in known if not self._observed_whole(each, known, main.get(each.name), reply)]
        together = [each for each in known if each.rule and each.rule.together]
        for call in (together, *([each] for each in known if each not in together)):
            routed, compared = all(each.routable for each in call), [each for each in call if each.name in main]
            differs = bool(routed and compared) and self._comparer.differs(compared, answers, reply)
            for rule in (each.rule for each in call if each.rule and compared):
                if routed or rule.proof.budget_of == "all":
                    self.audits.observe(rule, differs)

    def _observed_whole(
        self, proposal: Proposal, call: list[Proposal], main: Answer | None, reply: Message | None
    ) -> bool:
        """Whether it is an audit of a whole reply, or a later call that one waits for, and has been dealt with."""
        if proposal.reason == "audit":
            self._waiting.go_on(proposal, reply)
            return True
        if not (proposal.reply and reply and main and is_whole_reply(self.policy, proposal, main.answer, reply)):
            return False
        if routed := all(each.routable for each in call):
            self._waiting.begin(proposal, reply)
        return routed

    def close(self) -> None:
        for candidate in set(self._candidates.values()):
            candidate.close()
        self._waiting.close()
        self._comparer.close()
        self.audits.close()

    async def aclose(self) -> None:
        for candidate in set(self._candidates.values()):
            await candidate.aclose()
        self._waiting.close()
        self._comparer.close()
        self.audits.close()

    def open(
        self, asked: list[str], task_id: object, request: Any, state: State, options: Sequence[Any] | None
    ) -> list[Proposal]:
        call, state = None if request is None else exchange.request_in(request), exchange.as_logged(state)
        whole = None if call and call.lost else without_secrets(call)  # a model sees it as the cases were stored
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
            own_state = without_secrets(own_state)
            proposals.append(Proposal(name, choice_id, rule, question, own_state, _text(task_id), request=whole))
        return self._admitted(proposals)

    def open_typed(self, request: Request, task_id: object, model: str | None) -> list[Proposal]:
        state, proposals = None if request.images else without_secrets(exchange.as_logged(request.state)), []
        for name, asked in request.questions.items():
            question = question_without_secrets(asked)
            rule = self.policy.rule_for(name, question, model)
            if not rule and question is not asked:  # a policy of format 1 has the question with its secrets
                rule = self.policy.rule_for(name, question := asked, model)
            proposals.append(Proposal(name, rule.choice_id if rule else name, rule, question, state, _text(task_id)))
        return self._admitted(proposals)

    def _version_of(self, name: str, call: ChatRequest) -> tuple[Choice, State]:
        """The choice in the version of its site that the request is of, and its state, or else None."""
        for choice in self._versions[name]:
            state = state_or_difference(choice.template, call)
            if not isinstance(state, Unlike):
                return choice, state
        if choice.id in self.policy.rules:
            self.tell_difference(name, state)
        return choice, None

    def _admitted(self, asked: list[Proposal]) -> list[Proposal]:
        """Apply the tests that need no model. A proposal that passes them is routable until the model is asked."""
        proposals = [*asked, *self._companions(asked)]
        # Drawn before the model has answered, so that the log is a fair sample of traffic and not just of easy cases.
        rates = (self.audits.rate(each.rule) for each in asked if each.rule)
        audit = self._setup.random.random() < (
            max(rates, default=USUAL_RATE) if self._setup.audit_rate is None else self._setup.audit_rate
        )
        awaited = any(map(self._waiting.follows, asked))
        for place, proposal in enumerate(proposals):
            rule, question, proposal.audit = proposal.rule, proposal.question, audit or awaited
            if rule is None or question is None:
                continue
            counted = place < len(asked) and self._count(rule, proposal.task_id)
            if awaited:
                proposal.reason = "audit"
            elif counted > rule.cases_per_task:
                proposal.reason = "task_cap"
            elif self.stopped:
                proposal.reason = "trial_worse"
            elif self.audits.of(rule).broken:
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
        """A chat model that takes the whole call and is sent the messages alone would be sure that it needs no tool."""
        if not rule.whole_call:
            return False
        choice, call = self.policy.choices[rule.choice_id], proposal.request
        needs_offer = bool(choice.template.offer or choice.field == TOOL) and rule.settings["api"] != "student"
        return call is None or (needs_offer and not offer_of(call))

    def _count(self, rule: Rule, task_id: str | None, more: int = 1) -> int:
        if task_id is None:
            return 1
        key = rule.choice_id, task_id
        with self._setup.counting:
            return self._setup.made.put(key, (self._setup.made.get(key) or 0) + more)

    def _shares(self, proposals: Iterable[Proposal]) -> Iterable[tuple[Candidate, list[Proposal]]]:
        """Proposals for one model share a call, unless each site read a state of its own from the request."""
        shares: dict[tuple[Candidate, str | None], list[Proposal]] = {}
        for proposal in proposals:
            if (rule := proposal.rule) and proposal.routable:
                key = self._candidates[rule.choice_id], rule.site if proposal.request else None
                shares.setdefault(key, []).append(proposal)
        return [(candidate, share) for (candidate, _), share in shares.items()]

    def settled(self, proposals: list[Proposal]) -> list[Proposal]:
        for candidate, share in self._shares(proposals):
            candidate.settle(share)
        return self._uncounted(proposals)

    async def asettled(self, proposals: list[Proposal]) -> list[Proposal]:
        await asyncio.gather(*(candidate.asettle(share) for candidate, share in self._shares(proposals)))
        return self._uncounted(proposals)

    def _uncounted(self, proposals: list[Proposal]) -> list[Proposal]:
        for each in proposals:
            if each.rule and each.rule.caps_offers and each.reason == "held_back":
                self._count(each.rule, each.task_id, -1)
        return proposals

    def escalated(self, asked: list[str], proposals: list[Proposal], reply: Any) -> Decision:
        choices = self.policy.choices
        answers = {
            name: exchange.option_in(reply, choices[name].question, choices[name])
            for name in asked
            if name in choices and all(name != each.name for each in proposals)
        }
        answers |= self._read(proposals, reply)
        if proposals[0].audit or proposals[0].logged:
            message = exchange.message_in(reply)
            self.audits.log_call(proposals, answers, message)
            # Where `main` gave just the option that was asked for, nothing is known of the call's other choices.
            given = {name: Answer(answer) for name, answer in answers.items() if message and (answer or name in asked)}
            self.observe(proposals, given, message)
        reason: Reason = next((proposal.reason for proposal in proposals if not proposal.routable), "audit")
        return Decision.of(proposals, dict.fromkeys(asked) | answers, reason, reply)

    def _read(self, proposals: list[Proposal], reply: Any) -> dict[str, str | None]:
        choices = self.policy.choices
        return {each.name: exchange.option_in(reply, each.question, choices.get(each.choice_id)) for each in proposals}


def _text(task_id: object) -> str | None:
    return None if task_id is None else str(task_id)
