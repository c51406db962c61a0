"""What was proven."""

from jc_pipeline.study.schemas.table import Table

VERDICTS = Table(
    "verdicts",
    "The verdict on one candidate for one choice, at the study's budget.",
    {
        "choice_id": ("text", "The choice."),
        "model": ("text", "The candidate."),
        "model_version": ("text", "The version that was judged."),
        "budget": ("float", "The share of routed cases that may differ from the reference."),
        "level": ("float", "How sure a swap is."),
        "verdict": ("text", "swap, keep or not proven."),
        "threshold": ("float", "Route at or above this confidence. Null unless swap."),
        "coverage": ("float", "The share of cases routed. Null unless swap."),
        "agreement": ("float", "Over all judged cases, with no threshold."),
        "cases": ("int", "Cases judged, failures included."),
        "tasks": ("int", "Independent tasks among them."),
        "more_cases": ("int", "An estimate of the further cases that would settle a not proven."),
        "saving_per_1000": ("float", "USD per 1,000 cases. Null unless swap."),
    },
)
