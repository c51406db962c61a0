"""Whole tasks, run each way."""

from jc_pipeline.study.schemas.table import Table

RUNS = Table(
    "runs",
    "One task under one arm.",
    {
        "task_id": ("text", "The task."),
        "arm": ("text", "baseline, or the way in which a candidate was used."),
        "score": ("float", "From 0 to 1."),
        "duration_ms": ("float", "Replayed tools are charged their recorded time."),
        "main_calls": ("int", "Calls to the main model."),
        "input_tokens": ("int", "The main model's."),
        "output_tokens": ("int", "The main model's."),
        "cost_usd": ("float", "All models together."),
        "error": ("text", "Why the task stopped."),
    },
)

COMPARISONS = Table(
    "comparisons",
    "One arm against the baseline on one metric, paired by task.",
    {
        "arm": ("text", "The arm."),
        "metric": ("text", "score, duration_ms, main_calls, input_tokens, output_tokens or cost_usd."),
        "baseline": ("float", "The baseline's mean."),
        "value": ("float", "The arm's mean."),
        "difference": ("float", "value less baseline."),
        "low": ("float", "The interval's lower end."),
        "high": ("float", "The interval's upper end."),
        "verdict": ("text", "safe, worse or not proven."),
        "tasks": ("int", "Paired tasks."),
        "more_tasks": ("int", "An estimate of the further tasks that would settle a not proven."),
    },
)
