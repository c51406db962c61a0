"""How students were fitted."""

from jc_pipeline.study.schemas.table import Table

SPLITS = Table(
    "splits",
    "The side that a task is on for a choice. It never changes.",
    {
        "choice_id": ("text", "The choice."),
        "task_id": ("text", "The task."),
        "side": ("text", "fit or test."),
    },
)

PILOTS = Table(
    "pilots",
    "A student's out-of-fold answer on its fitting side, which tells the test where to start.",
    {
        "choice_id": ("text", "The choice."),
        "model": ("text", "The candidate."),
        "model_version": ("text", "The fitted student."),
        "task_id": ("text", "The task."),
        "confidence": ("float", "Null where the answer would be held back."),
        "disagreed": ("bool", "Whether it differed from the reference."),
    },
    published=False,
)
