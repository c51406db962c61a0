"""Attempts as rows of RUNS and RUN_STEPS."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.core.questions import total
from jc_pipeline.harness.attempt_journal import Ledger
from jc_pipeline.harness.attempts import MAIN, Attempt, AttemptStep
from jc_pipeline.harness.options import choice_id_of
from jc_pipeline.harness.plan import ORIGIN, Plan, PlannedArm
from jc_pipeline.harness.tasks import Task
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.study.schemas.runs import RUN_STEPS, RUNS
from jc_pipeline.study.store import frame_of

_LONGEST_TEXT = 20_000
_STEPS_PER_FRAME = 20_000
_STEP_COLUMNS = [name for name in AttemptStep.__struct_fields__ if name in RUN_STEPS.columns]


def finished(plan: Plan, ledger: Ledger, arms: list[PlannedArm]) -> Iterator[tuple[Task, Attempt, list[Attempt]]]:
    """Each task that the baseline has run, with the attempts of `arms` at it."""
    for task in plan.tasks:
        done = ledger.round_of(task.id)
        keys = [(planned.arm.name, planned.stamp) for planned in arms if task.id in planned.task_ids]
        if keys and (baseline := done.get((BASELINE, ""))):
            yield task, baseline, [done[key] for key in keys if key in done]


def write_runs(plan: Plan, ledger: Ledger, arms: list[PlannedArm], part: str) -> None:
    runs, rows, frames = [], [], []
    originals: dict[str, str] = {}
    for task, baseline, attempts in finished(plan, ledger, arms):
        baseline_steps = baseline.steps()
        faced = {step.identity: step.output for step in baseline_steps if step.identity}
        # Tasks that differ only in their ids are still distinct if the harness did other things for them.
        course = digest(task.content, [(step.identity, step.input, step.input_tokens) for step in baseline_steps])
        original = originals.get(task.given_id) or originals.setdefault(course if baseline_steps else task.id, task.id)
        originals[task.given_id] = original
        for attempt in attempts:
            steps = [_step_row(attempt, position, step, faced) for position, step in enumerate(attempt.steps())]
            runs.append(_run_row(attempt, baseline, steps) | {"same_as": None if original == task.id else original})
            rows += steps
        if len(rows) > _STEPS_PER_FRAME:
            frames.append(frame_of(RUN_STEPS, rows))
            rows = []
    plan.study.tables.write(RUN_STEPS, pl.concat([*frames, frame_of(RUN_STEPS, rows)]), part)
    plan.study.tables.write(RUNS, frame_of(RUNS, runs), part)


def _step_row(attempt: Attempt, position: int, step: AttemptStep, faced: dict[str, str | None]) -> dict[str, Any]:
    row = {name: getattr(step, name) for name in _STEP_COLUMNS}
    row.update(task_id=attempt.task_id, arm=attempt.arm, mode=ORIGIN, position=position)
    row.update(input=_shown(step.input), output=_shown(step.output))
    if step.question:
        row["choice_id"] = step.choice_id or choice_id_of(step.name, step.question.type)
    if attempt.arm != BASELINE and step.identity:
        if step.kind == "tool":
            row["changed"] = step.identity not in faced
        elif step.output is not None and faced.get(step.identity) is not None:
            row["changed"] = step.output != faced[step.identity]
    return row


def _shown(text: str | None) -> str | None:
    return (
        f"{text[:_LONGEST_TEXT]} [and {len(text) - _LONGEST_TEXT:,} more characters]"
        if text and len(text) > _LONGEST_TEXT
        else text
    )


def _run_row(attempt: Attempt, baseline: Attempt, steps: list[dict[str, Any]]) -> dict[str, Any]:
    decisions = [step for step in steps if step["kind"] == "decision" or step["choice_id"]]
    routed = [step.get("changed") for step in decisions if step["source"] != MAIN]
    ending = attempt.ending
    return {
        "task_id": attempt.task_id,
        "arm": attempt.arm,
        "mode": ORIGIN,
        **{name: getattr(ending, name) for name in ("score", "duration_ms", "error", "stopped")},
        **{
            name: total(step[name] for step in steps)
            for name in ("main_calls", "input_tokens", "output_tokens", "cost_usd")
        },
        "output": _shown(ending.output),
        "decisions": len(decisions),
        "routed": len(routed),
        "compared": len(routed) - routed.count(None),
        "changed": routed.count(True),
        "new_tool_calls": sum(step["kind"] == "tool" and bool(step.get("changed")) for step in steps),
        "turn": attempt.turn if attempt.sitting == baseline.sitting else None,
        "concurrency": attempt.concurrency,
    }
