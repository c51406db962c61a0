"""What the router makes of one case, and what it hands back to the agent."""

from dataclasses import dataclass, field
from typing import Any, Literal

from jc_pipeline.calls import ChatRequest, Message
from jc_pipeline.questions import Answer, Question, State, Usage
from jc_pipeline.routing.policy import Rule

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
]


@dataclass(slots=True)
class Proposal:
    """The policy's word on one question, before the main model has been asked."""

    rule: Rule | None
    question: Question | None
    state: State
    task_id: str | None
    audit: bool = False  # drawn for the audit, so the main model answers even if this is routable
    request: ChatRequest | None = None
    reason: Reason = "no_rule"  # "routed" if it passed every test
    answer: Answer = field(default_factory=Answer)
    reply: Message | None = None  # from a model that takes the whole call
    version: str | None = None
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
    reply: Any = None
    """What `main` returned. If a whole call was routed, the small model's message in chat completions form."""

    @property
    def answer(self) -> str | None:
        """The option for the only choice, or for the first."""
        return next(iter(self.answers.values()))

    @property
    def routed(self) -> bool:
        return self.reason == "routed"
