"""What the router makes of one case, and what it hands back to the agent."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote

from typing_extensions import Self

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.questions import Answer, Question, Response, State, Usage
from jc_pipeline.core.replies.fields import TOOL
from jc_pipeline.models.batching import merged
from jc_pipeline.router.exchange import wire_message
from jc_pipeline.router.policy import Rule
from jc_pipeline.student.gate import STUDENT

Reason = Literal[
    "routed",
    "audit",
    "no_rule",
    "input_changed",
    "task_cap",
    "switched_off",
    "model_error",
    "model_changed",
    "held_back",
    "never_route",
    "low_confidence",
    "needs_reply",
    "held_out",
    "trial_worse",
    "key_unchecked",
    "cannot_write",
]


@dataclass(slots=True)
class Proposal:
    """Whether to route one question, and why. The main model has not been asked yet."""

    name: str  # what the agent calls the question
    choice_id: str
    rule: Rule | None
    question: Question | None
    state: State
    task_id: str | None
    audit: bool = False  # drawn for the audit, so the main model answers even if this is routable
    logged: bool = False  # its task is one that the audit logs whole
    request: ChatRequest | None = None
    reason: Reason = "no_rule"  # "routed" if it passed every test
    answer: Answer = field(default_factory=Answer)
    reply: Message | None = None  # from a model that takes the whole call
    version: str | None = None
    by_student: bool = False  # the student of its rule's chain answered, and the candidate was not asked
    usage: Usage = field(default_factory=Usage)  # of a call that the other questions may have shared

    @property
    def routable(self) -> bool:
        return self.reason == "routed"

    def judge(self, answer: Answer, version: str | None, usage: Usage) -> None:
        assert self.rule is not None
        self.answer, self.version, self.usage = answer, version, usage
        confidence = answer.confidence
        if answer.error is not None or (answer.answer is None and not answer.held_back):
            self.reason = "model_error"
        elif version != self.rule.model_version:
            self.reason = "model_changed"
        elif answer.held_back:
            self.reason = "held_back"
        elif answer.answer in self.rule.never_route:
            self.reason = "never_route"
        elif self.rule.all_or_nothing or (confidence is not None and confidence >= self.rule.threshold):
            self.reason = "routed"
        else:
            self.reason = "low_confidence"


@dataclass(frozen=True, slots=True)
class Decision:
    answers: dict[str, str | None]
    """The option for each choice id. None where the main model's reply holds none of the options."""
    reason: Reason
    """`routed`, or why the main model was asked."""
    confidence: float | None
    """The small model's, and the lowest if there are several. It is given even when the main model was asked."""
    usage: Usage
    """What asking the small model took."""
    reply: Any = None
    """What `main` returned. If a whole call was routed, the small model's message in chat completions form."""
    spares_call: bool = False
    """Whether the answers are all that the reply would have held, so that the main model need not be called at all."""

    @classmethod
    def of(cls, proposals: list[Proposal], answers: dict[str, str | None], reason: Reason, reply: Any) -> Self:
        confidences = [each.answer.confidence for each in proposals if each.answer.confidence is not None]
        spared = reason == "routed" and all(each.rule and each.rule.together for each in proposals)
        return cls(answers, reason, min(confidences, default=None), usage_of(proposals), reply, spared)

    @classmethod
    def if_routed(cls, asked: list[str], proposals: list[Proposal]) -> Self | None:
        """One call makes all the choices, so it is spared only if every one of them is routed."""
        if not all(proposal.routable and not proposal.audit for proposal in proposals):
            return None
        reply = next((wire_message(each.reply) for each in proposals if each.reply), None)
        answers = dict.fromkeys(asked) | {each.name: each.answer.answer for each in proposals}
        return cls.of(proposals, answers, "routed", reply)

    @property
    def answer(self) -> str | None:
        """The option for the only choice, or for the first."""
        return next(iter(self.answers.values()))

    @property
    def routed(self) -> bool:
        return self.reason == "routed"


def usage_of(proposals: Iterable[Proposal]) -> Usage:
    """Those that shared a call hold one usage, which counts once."""
    calls = {id(each.usage): Response({}, usage=each.usage) for each in proposals}
    return merged(list(calls.values()), at_once=False).usage


def answered_by(proposals: Iterable[Proposal]) -> str:
    """The names of the models whose answers these are, as a header can hold them."""
    names = (STUDENT if each.by_student else each.rule.model for each in proposals if each.rule)
    return ",".join(dict.fromkeys(map(quote, names)))


def as_one_call(asked: list[str], proposals: list[Proposal]) -> list[Proposal]:
    """The answered proposals that the call turns out to hold, held back if they would not spare it."""
    tool = next((each for each in proposals if each.rule and each.rule.field == TOOL and each.rule.together), None)
    if tool and tool.routable:
        unused = [each for each in proposals if each.rule and _is_of_another_tool(each.rule, tool.answer.answer)]
        if tool.name not in asked and any(each.name in asked for each in unused):
            tool.reason = "needs_reply"
        else:
            proposals = [each for each in proposals if each not in unused]
    if all(each.routable and each.rule and each.answer.answer in each.rule.needs_reply for each in proposals):
        for each in proposals:
            each.reason = "needs_reply"
    return proposals


def _is_of_another_tool(rule: Rule, tool: str | None) -> bool:
    field = rule.field or ""
    return field.startswith("argument:") and not field.startswith(f"argument:{tool}.")
