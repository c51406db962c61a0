"""Tables of the live trial."""

from jc_pipeline.study.schemas.table import Table

LIVE_TASKS = Table(
    "live_tasks",
    "One task of an agent that routes, through the proxy or a wrapped client.",
    {
        "task_id": ("text", "The task."),
        "trial": ("text", "The trial in which it began."),
        "held_out": ("bool", "Whether it was drawn to stay with the main model."),
        "started_at": ("time", "Its first call."),
        "main_calls": ("int", "Calls that the main model answered."),
        "spared_calls": ("int", "Calls that it was spared."),
        "cost_usd": ("float", "Of all its calls, the smaller model's included."),
        "estimated": ("bool", "Whether that rests on list prices, or on tokens estimated from the text."),
        "duration_ms": ("float", "The time that it waited for models, summed over calls."),
        "score": ("float", "Its latest reported outcome, from 0 to 1."),
    },
)

LIVE_TRIALS = Table(
    "live_trials",
    "One exported policy at one share of held-out tasks.",
    {
        "trial": ("text", "Its id."),
        "policy": ("text", "A digest of the policy's rules."),
        "choices": ("texts", "The choices that it routes."),
        "budgets": ("text", "The budget of each, as JSON."),
        "holdout": ("float", "The share of tasks that stay with the main model."),
        "first_at": ("time", "Its first call."),
        "last_at": ("time", "Its last call."),
        "routed_tasks": ("int", "Tasks in the routed arm."),
        "held_out_tasks": ("int", "Tasks in the other."),
        "main_calls": ("int", "Calls that the main model answered, in both arms."),
        "spared_calls": ("int", "Calls that it was spared."),
        "estimated": ("bool", "Whether its money is an estimate."),
        "verdict": ("text", "On outcomes: safe, worse or not proven. Null if none was reported. A worse stays."),
    },
)

LIVE_COMPARISONS = Table(
    "live_comparisons",
    "A trial's routed tasks against its held-out ones, on one metric.",
    {
        "trial": ("text", "The trial."),
        "metric": ("text", "score, main_calls, cost_usd or duration_ms."),
        "baseline": ("float", "The mean of the held-out tasks."),
        "value": ("float", "The mean of the routed arm."),
        "difference": ("float", "value less baseline."),
        "low": ("float", "The lower end of an interval that holds over repeated looks."),
        "high": ("float", "Its upper end."),
        "promised": ("float", "The difference that the study expected when the policy was exported."),
        "tasks": ("int", "Tasks with this metric, in both arms."),
        "verdict": ("text", "safe, worse or not proven. Null except for score."),
    },
)

LIVE_REASONS = Table(
    "live_reasons",
    "What became of a trial's calls.",
    {
        "trial": ("text", "The trial."),
        "site": ("text", "Null for a call of no site in the policy."),
        "reason": ("text", "routed, or why the main model answered."),
        "calls": ("int", "How many."),
        "first_at": ("time", "The first."),
        "last_at": ("time", "The last."),
    },
)
