"""Whole tasks, run each way."""

from jc_pipeline.study.schemas.table import ColumnType, Table

_MODE: tuple[ColumnType, str] = (
    "text",
    "logged, replay, harness or attached. Only harness and attached can show what a changed choice does downstream.",
)

RUNS = Table(
    "runs",
    "One task under one arm.",
    {
        "task_id": ("text", "The task."),
        "arm": ("text", "baseline, or the way in which a candidate was used."),
        "mode": _MODE,
        "score": ("float", "From 0 to 1. Null for a replayed candidate."),
        "duration_ms": ("float", "Replayed tools are charged their recorded time."),
        "main_calls": ("int", "Calls to the main model."),
        "input_tokens": ("int", "The main model's."),
        "output_tokens": ("int", "The main model's."),
        "cost_usd": ("float", "All models together."),
        "error": ("text", "Why the task stopped."),
        "stopped": ("text", "crash, timeout, side effect or model error. A stopped harness task scores 0."),
        "decisions": ("int", "Choices made."),
        "routed": ("int", "Those that the candidate answered."),
        "compared": ("int", "Routed choices that the baseline also faced."),
        "changed": ("int", "Compared choices that differ from the baseline's."),
        "new_tool_calls": ("int", "Tool calls that the baseline did not make."),
        "output": ("text", "What a harness returned."),
        "turn": (
            "int",
            "This arm's place, from 0, among the arms of a harness task. Null if it ran apart from the baseline.",
        ),
        "concurrency": ("int", "How many harness tasks ran at once."),
        "same_as": ("text", "The task that this one repeats. Comparisons count the two as one."),
    },
)

RUN_STEPS = Table(
    "run_steps",
    "One call that a harness made, or one logged step that was sent again.",
    {
        "task_id": ("text", "The task."),
        "arm": ("text", "The arm."),
        "mode": _MODE,
        "position": ("int", "Order within the run, from 0."),
        "step_id": ("text", "In a replay, the logged step."),
        "kind": ("text", "llm, tool or decision."),
        "name": ("text", "The site or tool."),
        "key": ("text", "The item that a decision is about."),
        "choice_id": ("text", "A decision's choice."),
        "source": ("text", "main or the candidate's name. For a tool: live, replayed or blocked."),
        "input": ("text", "The prompt, state or arguments."),
        "output": ("text", "The reply, option or result."),
        "proposed": ("text", "The candidate's answer, whether or not it was used."),
        "confidence": ("float", "The candidate's."),
        "escalated": ("text", "Why the main model decided after the candidate was asked."),
        "truth": ("text", "The right answer, if known."),
        "changed": ("bool", "A decision that differs from the baseline's, or a tool call that it did not make."),
        "duration_ms": ("float", "For a replayed tool, the recorded time."),
        "main_calls": ("int", "Calls to the main model."),
        "input_tokens": ("int", "The main model's."),
        "output_tokens": ("int", "The main model's."),
        "cost_usd": ("float", "All models together."),
        "error": ("text", "Set if the step failed."),
        "asked": ("text", "In a replay, a digest of the model's settings, which tells when to send it again."),
    },
)

ARMS = Table(
    "arms",
    "One way of running the tasks, and how far its measurements can be trusted.",
    {
        "arm": ("text", "The arm."),
        "mode": _MODE,
        "label": ("text", "What it does, for people."),
        "kind": ("text", "baseline, menu, hybrid, policy or attached."),
        "model": ("text", "The candidate that decides."),
        "tasks": ("int", "Tasks run."),
        "stopped": ("int", "Those that crashed, timed out or reached a tool with side effects."),
        "coverage": ("float", "The share of choices that the candidate answered."),
        "agreement": ("float", "The share of those that match the baseline, where it faced the same choice."),
        "new_tool_calls": ("int", "Tool calls that the baseline did not make."),
        "concurrent": ("bool", "Whether calls overlapped, which distorts times."),
        "alternated": ("bool", "Whether it took turns with the baseline at going first."),
        "notes": ("texts", "What a reader must know about this arm, in sentences."),
    },
)

ARM_CHOICES = Table(
    "arm_choices",
    "One choice under one arm of a harness, and how the tasks fared in which its answer changed.",
    {
        "arm": ("text", "The arm."),
        "choice_id": ("text", "The harness's choice or, in the policy arm, that of the rule applied."),
        "site": ("text", "Its site."),
        "decisions": ("int", "How often it was made."),
        "routed": ("int", "Those that the candidate answered."),
        "agreement": ("float", "The share of those that match the baseline, where it faced the same choice."),
        "changed_tasks": ("int", "Tasks in which an answer differed."),
        "score_change": (
            "float",
            "The mean score of those tasks, less the baseline's. Other choices may share the blame.",
        ),
    },
)

COMPARISONS = Table(
    "comparisons",
    "One arm against the baseline on one metric, paired by task.",
    {
        "arm": ("text", "The arm."),
        "mode": _MODE,
        "metric": ("text", "score, duration_ms, main_calls, input_tokens, output_tokens or cost_usd."),
        "baseline": ("float", "The baseline's mean."),
        "value": ("float", "The arm's mean. A stopped task is charged at least what the baseline took."),
        "difference": ("float", "value less baseline."),
        "low": ("float", "The interval's lower end."),
        "high": ("float", "The interval's upper end."),
        "verdict": ("text", "safe, worse or not proven. Null except for score."),
        "margin": ("float", "The loss of score that still counts as safe."),
        "tasks": ("int", "Independent paired tasks."),
        "higher": ("int", "Tasks on which the arm's value is the higher."),
        "lower": ("int", "Tasks on which it is the lower."),
        "more_tasks": ("int", "An estimate of the further tasks that would settle a not proven."),
    },
)

REPLAYS = Table(
    "replays",
    "What a live baseline did with the logged model calls of one site.",
    {
        "site": ("text", "The site."),
        "outcome": ("text", "resent, failed, left as logged or not replayable."),
        "reason": ("text", "Why, unless they were resent."),
        "steps": ("int", "How many calls."),
    },
)

ATTACHED_SCORES = Table(
    "attached_scores",
    "A task's score, from jcp attach.",
    {
        "task_id": ("text", "The task."),
        "arm": ("text", "The arm that earned it."),
        "score": ("float", "From 0 to 1."),
    },
)

ATTACHED_TRUTHS = Table(
    "attached_truths",
    "A right answer, from jcp attach.",
    {
        "choice_id": ("text", "The choice."),
        "task_id": ("text", "The task, if the answer holds for all its cases of this choice."),
        "step_id": ("text", "Otherwise, the call."),
        "truth": ("text", "The right option."),
    },
)
