"""What run(task, ctx) is given."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.questions import NOUL_OPTIONS, Answer, Question, Request, State, state_to_columns
from jc_pipeline.core.templates import turn_text
from jc_pipeline.harness.attempts import MAIN, AttemptStep
from jc_pipeline.harness.options import Options, label, option_of, question_of
from jc_pipeline.harness.worker.deciders import ASKED, Decider, PolicyDecider
from jc_pipeline.harness.worker.meter import Meter, as_text, spend
from jc_pipeline.harness.worker.tools import Tools
from jc_pipeline.models.evaluator import Evaluator
from jc_pipeline.router.exchange import request_in, wire_message


class ModelError(Exception):
    """The main model gave no usable reply, even after retries."""


@dataclass(frozen=True, slots=True)
class Decision:
    """So that a harness can always do sums with them, an answer without probabilities reads as certain here.

    In the study's tables its confidence is null.
    """

    selected: str
    confidence: float
    probabilities: dict[str, float]
    value: float | None  # a score's mean level, or a noul's p_true
    source: str
    escalated: bool
    latency_ms: float

    @property
    def is_true(self) -> bool:
        return self.selected == "true"

    @property
    def p_true(self) -> float:
        return self.probabilities.get("true", 0.0)


class Llm:
    """ctx.llm. Calls made on behalf of a decision are charged to its step."""

    def __init__(
        self,
        main: Evaluator,
        meter: Meter,
        capture: bool,
        decision: AttemptStep | None = None,
        decider: Decider | None = None,
    ) -> None:
        self._main, self._meter, self._capture, self._decision = main, meter, capture, decision
        self._policy = decider if isinstance(decider, PolicyDecider) else None

    def chat(
        self,
        prompt: str | Sequence[Mapping[str, Any]],
        max_tokens: int | None = None,
        temperature: float | None = 0,
        site: str = "llm",
    ) -> str:
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        messages = [Message(turn["role"], as_text(turn.get("content") or "")) for turn in turns]
        return self._write(ChatRequest(messages, temperature=temperature, max_tokens=max_tokens), prompt, site).content

    def reply(self, messages: Sequence[Mapping[str, Any]], site: str = "llm", **settings: Any) -> dict[str, Any]:
        """The whole message, tool calls included. `settings` are a chat completions request's, such as `tools`."""
        request = request_in({"messages": list(messages), **settings})
        return wire_message(self._write(request, messages[-1:], site))

    def _write(self, request: ChatRequest, shown: Any, site: str) -> Message:
        self._meter.check()
        started = time.perf_counter()
        step, error = self._decision or AttemptStep("llm", site), None
        try:
            if not (reply := self._policy and self._policy.write(self._meter.task_id, step, request)):
                result = self._main.evaluate_one(request)
                spend(step, result.usage, main=True)
                reply, error = result.message, result.error
        except JcpError as fault:
            self._meter.abort(fault)
        if self._decision is None:
            step.duration_ms, step.error = (time.perf_counter() - started) * 1000, error
            if self._capture:
                step.input = as_text(shown)
                step.output = None if reply is None else turn_text(reply) if reply.tool_calls else reply.content
            self._meter.add(step)
        if reply is None:
            raise ModelError(error)
        return reply


Legacy = Callable[[Llm], Any]


class Decide:
    """ctx.decide"""

    def __init__(
        self, task: dict[str, Any], secret: set[str], main: Evaluator, decider: Decider | None, meter: Meter
    ) -> None:
        self._task, self._secret, self._main, self._decider, self._meter = task, secret, main, decider, meter
        self._faced: Counter[str] = Counter()

    def choice(
        self,
        site: str,
        state: State,
        instructions: Any,
        options: Options,
        key: Any = None,
        legacy: Legacy | None = None,
        abstain: bool | str = False,
    ) -> Decision:
        return self._decide(site, state, question_of("choice", instructions, options), key, legacy, abstain)

    def score(
        self,
        site: str,
        state: State,
        instructions: Any,
        levels: Options,
        key: Any = None,
        legacy: Legacy | None = None,
        abstain: bool | str = False,
    ) -> Decision:
        return self._decide(site, state, question_of("score", instructions, levels), key, legacy, abstain)

    def noul(
        self,
        site: str,
        state: State,
        claim: Any,
        key: Any = None,
        legacy: Legacy | None = None,
        abstain: bool | str = False,
    ) -> Decision:
        return self._decide(site, state, Question("noul", claim, NOUL_OPTIONS), key, legacy, abstain)

    def _decide(
        self, site: str, state: State, question: Question, key: Any, legacy: Legacy | None, abstain: bool | str
    ) -> Decision:
        self._meter.check()
        started = time.perf_counter()
        state = self._shown(state)
        step = AttemptStep("decision", str(site), key=None if key is None else label(key), question=question)
        step.input, step.structured = state_to_columns(state)
        step.truth = self._truth(step.name, step.key, question)
        faced = digest(step.name, step.key, step.input, question)
        self._faced[faced] += 1
        step.identity = f"{faced}/{self._faced[faced]}"
        try:
            answer = self._decider and self._decider.decide(self._meter.task_id, step, state, question, abstain)
            answer = answer or self._ask_main(step, state, question, legacy)
            step.output = answer.answer
        except JcpError as error:
            self._meter.abort(error)
        except Exception as error:
            step.error = self._meter.describe(error)
            raise
        finally:
            step.duration_ms = (time.perf_counter() - started) * 1000
            self._meter.add(step)
        return _decision(step, question, answer)

    def _shown(self, state: State) -> State:
        """The state as plain JSON. Where it holds the whole task, the task's right answers are taken out."""
        if isinstance(state, str):
            return as_text(state)
        text = as_text(self._without_answers(state))
        try:
            return "" if state is None else msgspec.json.decode(text)
        except msgspec.DecodeError:
            return text

    def _without_answers(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._without_answers(item) for item in value]
        if not isinstance(value, dict):
            return value
        of_task = "id" in value and as_text(value["id"]) == as_text(self._task["id"])
        return {
            name: self._without_answers(item) for name, item in value.items() if not (of_task and name in self._secret)
        }

    def _truth(self, site: str, key: str | None, question: Question) -> str | None:
        truths = self._task.get("truth")
        truth = truths.get(site) if isinstance(truths, dict) else None
        if isinstance(truth, dict):
            truth = truth.get(key)
        return None if truth is None else option_of(truth, question.options)

    def _ask_main(self, step: AttemptStep, state: State, question: Question, legacy: Legacy | None) -> Answer:
        step.source = MAIN
        if legacy is not None:
            return Answer(option_of(legacy(Llm(self._main, self._meter, False, step)), question.options))
        response = self._main.evaluate_one(Request(state, {ASKED: question}))
        spend(step, response.usage, main=True)
        if (answer := response.answers[ASKED]).answer is None:
            raise ModelError(answer.error)
        return answer


def _decision(step: AttemptStep, question: Question, answer: Answer) -> Decision:
    selected = str(answer.answer)
    shares = answer.probabilities or {option: float(option == selected) for option in question.options}
    value = shares.get("true") if question.type == "noul" else None
    if question.type == "score":
        try:
            levels = [float(option) for option in question.options]
        except ValueError:
            levels = list(map(float, range(len(question.options))))
        value = sum(level * shares.get(option, 0) for level, option in zip(levels, question.options, strict=True))
    confidence = shares.get(selected, 0.0) if answer.confidence is None else answer.confidence
    return Decision(selected, confidence, dict(shares), value, step.source, bool(step.escalated), step.duration_ms)


@dataclass(frozen=True, slots=True)
class Context:
    task: dict[str, Any]
    llm: Llm
    tool: Tools
    decide: Decide
