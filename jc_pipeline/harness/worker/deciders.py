"""Who answers a harness's decisions in each arm."""

import os
import re
from contextlib import ExitStack
from typing import Any, Protocol

import msgspec

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import NOUL_OPTIONS, Answer, Question, Request, State
from jc_pipeline.core.templates import split
from jc_pipeline.harness.attempts import Arm, AttemptStep
from jc_pipeline.harness.options import QUESTION_IN_STATE, case_state, choice_id_of, option_of
from jc_pipeline.harness.worker.meter import spend
from jc_pipeline.models.cost.wallet import Wallet
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.models.settings import ModelSettings
from jc_pipeline.router.exchange import message_in
from jc_pipeline.router.policy import Rule
from jc_pipeline.router.router import Router
from jc_pipeline.student.fitted import StudentModel
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.settings.harness import HarnessSettings

ASKED = "decision"

_ABSTAIN = "cannot tell"
_WARM_UP = Request("This request only opens the connection.", {ASKED: Question("noul", "It is a test.", NOUL_OPTIONS)})
_SECRET_NAME = re.compile("key|token|secret|password", re.IGNORECASE)


class Decider(Protocol):
    def decide(
        self, task_id: str, step: AttemptStep, state: State, question: Question, abstain: bool | str
    ) -> Answer | None:
        """The answer to use, or None to leave it to the main model. What happened is noted in `step`."""


class CandidateDecider:
    def __init__(self, arm: Arm, general: Evaluator | None, students: dict[str, Evaluator]) -> None:
        self._arm, self._general, self._students = arm, general, students

    def decide(
        self, task_id: str, step: AttemptStep, state: State, question: Question, abstain: bool | str
    ) -> Answer | None:
        choice_id = choice_id_of(step.name, question.type)
        tau = self._arm.tau_by_site.get(step.name, self._arm.tau) if self._arm.kind == "hybrid" else 0
        evaluator = self._general or self._students.get(choice_id)
        if evaluator is None or step.name in self._arm.keep:
            return None
        if tau > 1:
            step.escalated = "tau is above 1"
            return None
        asked = question
        if self._general is None:
            state = case_state(self._arm.students[choice_id][1], question, state)
        elif abstain:
            asked = _with_abstain(question, abstain)
        response = evaluator.evaluate_one(Request(state, {ASKED: asked}))
        spend(step, response.usage, main=False)
        answer = response.answers[ASKED]
        step.response = response if asked is question else None
        step.source, step.proposed, step.confidence = str(self._arm.decider), answer.answer, answer.confidence
        step.escalated = _reason_to_escalate(answer, question, tau)
        if step.escalated:
            return None
        shares = {option: share for option, share in (answer.probabilities or {}).items() if option in question.options}
        return Answer(answer.answer, {option: share / sum(shares.values()) for option, share in shares.items()} or None)


class PolicyDecider:
    """The Router, as the user's agent will call it."""

    def __init__(self, router: Router) -> None:
        self._router = router

    def decide(
        self, task_id: str, step: AttemptStep, state: State, question: Question, abstain: bool | str
    ) -> Answer | None:
        if not (found := self._rule(step.name, question)):
            return None
        rule, names = found
        step.choice_id = rule.choice_id
        asked = rule.question.offering(tuple(names))
        if rule.origin == "harness":
            state = case_state(rule.question, question, state)
            asked = asked if rule.question.instructions == QUESTION_IN_STATE else question
        proposals = self._router.propose(Request(state, {rule.choice_id: asked}), task_id)
        proposal = proposals[rule.choice_id]
        answer = proposal.answer
        if answer.answer or proposal.usage.cost_usd:
            spend(step, proposal.usage, main=False)
        step.source, step.proposed, step.confidence = rule.model, names.get(answer.answer or ""), answer.confidence
        if reason := next((each.reason for each in proposals.values() if not each.routable), None):
            step.escalated = reason.replace("_", " ")
            return None
        shares = {names[name]: share for name, share in (answer.probabilities or {}).items()}
        return Answer(step.proposed, shares or None, confidence=answer.confidence)

    def write(self, task_id: str, step: AttemptStep, request: ChatRequest) -> Message | None:
        """A whole reply, where a site that the request is of has a rule for one and that routes it."""
        policy = self._router.policy
        whole = (rule for rule in policy.rules.values() if rule.whole_call and rule.together)
        rule = next((each for each in whole if split(policy.choices[each.choice_id].template, request)), None)
        if rule is None:
            return None
        decision = self._router.decide(rule.together, request=request, main=lambda: None, task_id=task_id)
        if decision.routed or decision.usage.cost_usd:
            spend(step, decision.usage, main=False)
        step.choice_id, step.confidence = rule.choice_id, decision.confidence
        if not decision.routed:
            step.escalated = decision.reason.replace("_", " ")
            return None
        step.source = rule.model
        return message_in(decision.reply)

    def _rule(self, site: str, question: Question) -> tuple[Rule, dict[str, str]] | None:
        """The rule for a site, with the harness's name for each of its options. Real traffic outranks the harness's."""
        rules = self._router.policy.rules
        for rule in rules.values():
            if rule.origin == "traces" and not rule.whole_call and site in (rule.site, rule.choice_id):
                names = {option_of(option, rule.question.options): option for option in question.options}
                if names.keys() == set(rule.question.options):
                    return rule, {option: names[option] for option in rule.question.options}
        own = rules.get(choice_id_of(site, question.type))
        return (own, {option: option for option in question.options}) if own else None


def _with_abstain(question: Question, abstain: bool | str) -> Question:
    """A noul or a scale has no room for another option, so it is asked as a choice."""
    option = abstain if isinstance(abstain, str) else _ABSTAIN
    return msgspec.structs.replace(question, type="choice", options=tuple(dict.fromkeys((*question.options, option))))


def _reason_to_escalate(answer: Answer, question: Question, tau: float) -> str | None:
    if answer.answer is None or answer.held_back:
        return answer.error or answer.held_back
    if answer.answer not in question.options:
        return "abstained"
    if tau > 0 and answer.confidence is None:
        return "no confidence"
    return "below the threshold" if (answer.confidence or 0) < tau else None


class Models:
    """A worker's models. None has a cache, so every time that is measured is that of a real call."""

    def __init__(self, study: Study, settings: HarnessSettings, arms: list[Arm], stack: ExitStack) -> None:
        self._study, self._stack, self._wallet = study, stack, Wallet.of(study)
        self._evaluators: dict[tuple[str, str], Evaluator] = {}
        self._routers: list[Router] = []
        self._key_names = {name for name in os.environ if _SECRET_NAME.search(name)}
        self.main = self._evaluator(BASELINE, settings.model_dump()["llm"])
        self.deciders = {arm.name: self._decider(arm) for arm in arms}

    @property
    def keys(self) -> set[str]:
        """What must not be stored if a harness's error message holds it."""
        return {value for name in self._key_names if len(value := os.environ.get(name, "")) >= 8}

    def warm_up(self) -> None:
        """Connecting, loading and learning a server's limits happen here, off every arm's clock."""
        for evaluator in self._evaluators.values():
            try:
                evaluator.evaluate_one(_WARM_UP)
            except InputError:
                if evaluator is not self.main or evaluator.settings.api != "python":  # which may only define `chat`
                    raise
        for router in self._routers:
            router.propose(
                Request(_WARM_UP.state, {key: rule.question for key, rule in router.policy.rules.items()}), None
            )

    def _decider(self, arm: Arm) -> Decider | None:
        if arm.kind == "baseline":
            return None
        if arm.policy:
            router = self._stack.enter_context(Router(arm.policy, audit_rate=0, wallet=self._wallet))
            self._routers.append(router)
            return PolicyDecider(router)
        name = str(arm.decider)
        students = {choice_id: self._evaluator(name, model) for choice_id, (model, _) in arm.students.items()}
        return CandidateDecider(arm, None if arm.model is None else self._evaluator(name, arm.model), students)

    def _evaluator(self, name: str, model: dict[str, Any]) -> Evaluator:
        settings = ModelSettings.model_validate(model)
        self._key_names.add(settings.key_env or "")
        if (key := (name, str(settings.path))) not in self._evaluators:
            evaluator = Evaluator(name, settings, root=self._study.root, wallet=self._wallet, fitted=StudentModel)
            self._evaluators[key] = self._stack.enter_context(evaluator)
        return self._evaluators[key]
