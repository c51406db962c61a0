"""One request's answers put through the app's code: what it would have done, and which answer changed that."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from jc_pipeline.core.app_code.process import Outcome, action_changed, decision_of
from jc_pipeline.models.wire.validation import as_text
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.table import Row

Wire = dict[str, msgspec.Raw]  # answers by question name, in System One's shape


@dataclass
class Side:
    """The answers that one version of one candidate gave to a request."""

    answers: Wire = field(default_factory=dict)
    error: str | None = None
    recorded: Outcome | None = None


@dataclass
class Comparison:
    step_id: str
    task_id: str
    state: str
    expected: dict[str, Any] | None
    reference: Wire = field(default_factory=dict)
    upstream_version: str | None = None
    recorded: Outcome | None = None
    sides: dict[tuple[str, str], Side] = field(default_factory=dict)

    def calls(self) -> list[str]:
        """The reference's answers; then for each candidate all of its own, and each of its own alone.

        Questions are routed one by one, so the app may meet either. A failed answer falls back to the reference.
        """
        variants = [self.reference]
        for side in self.sides.values():
            if side.answers:
                variants.append(self.reference | side.answers)
            if self._tried_alone(side):
                variants += [self.reference | {name: answer} for name, answer in side.answers.items()]
        return [msgspec.json.encode(variant).decode() for variant in variants]

    def judged(self, outcomes: list[Outcome] | None) -> tuple[list[Row], list[Row]]:
        """Rows of ACTIONS, and `differs` for answers. With no outcomes, those that the record holds are used."""
        remaining = iter(outcomes or ())
        first = next(remaining, self.recorded)
        original = first if self.reference else None
        actions = [self._row(BASELINE, self.upstream_version, original, original)] if original else []
        differing: list[Row] = []
        for (model, version), side in self.sides.items():
            together = next(remaining, side.recorded) if side.answers else None
            alone = dict(zip(side.answers, remaining, strict=False)) if self._tried_alone(side) else {}
            row = self._row(model, version, original, together)
            changed = original and together and action_changed(original, together)
            actions.append(row | {"changed": changed, "error": row["error"] or side.error})
            if original and changed is not None:
                causes = {name for name, outcome in alone.items() if action_changed(original, outcome)}
                differing += [
                    {"case_id": f"{self.step_id}/{name}", "model": model, "model_version": version}
                    # A change that no one answer explains counts against them all.
                    | {"differs": name in causes if causes else changed}
                    for name in side.answers
                ]
        return actions, differing

    def _tried_alone(self, side: Side) -> bool:
        return bool(self.reference) and len(side.answers) > 1

    def _row(self, model: str, version: str | None, original: Outcome | None, outcome: Outcome | None) -> Row:
        return {
            "step_id": self.step_id,
            "task_id": self.task_id,
            "model": model,
            "model_version": version,
            "reference_action": _action_text(original),
            "action": _action_text(outcome),
            "as_expected": None if self.expected is None else _includes(outcome, self.expected),
            "error": outcome.error[:200] if outcome and outcome.error else None,
        }


def _includes(outcome: Outcome | None, expected: dict[str, Any]) -> bool:
    if outcome is None or outcome.error:
        return False
    decision = decision_of(outcome)
    return all(decision.get(name) == part for name, part in expected.items())


def _action_text(outcome: Outcome | None) -> str | None:
    if outcome is None or outcome.error or outcome.value is None:
        return None
    details = decision_of(outcome)
    action = as_text(details.pop("action"))
    return f"{action} {msgspec.json.encode(details, order='sorted').decode()}" if details else action
