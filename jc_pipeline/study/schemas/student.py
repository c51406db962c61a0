"""How students were fitted."""

from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.table import Table

SPLITS = Table(
    "splits",
    "The side that a task is on for a choice. It never changes.",
    {
        "choice_id": ("text", "The choice."),
        "task_id": ("text", "The task."),
        "side": ("text", "fit or test."),
        "draw": ("float", "The task's random number, from 0 to 1. Identical tasks share one."),
        "test_share": ("float", "A draw below this is on the test side. It is fixed when the choice is first split."),
    },
)

STUDENTS = Table(
    "students",
    "The student that is fitted for a choice, or the reason why there is none.",
    {
        "choice_id": ("text", "The choice."),
        "model": ("text", "The candidate."),
        "model_version": ("text", "Its features and a digest of its weights. Null if there is no student."),
        "path": ("text", "Its folder, from the study's."),
        "features": (
            "text",
            "replies, tfidf, tfidf+encoder, tfidf-encoder-off or tfidf-encoder-unavailable.",
        ),
        "tasks": ("int", "Independent tasks that it learnt from."),
        "cases": ("int", "Cases that it learnt from."),
        "reason": ("text", "Why there is no student."),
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

LEARNT_COPIES = Table(
    "learnt_copies",
    "A student's answer to each case of a much repeated task on its fitting side. It can only count against a swap.",
    ANSWERS.columns,
    published=False,
)

FITTED_GATES = Table(
    "fitted_gates",
    "What was fitted to tell when a candidate agrees, and the chain of models that it stands in.",
    {
        "choice_id": ("text", "The choice."),
        "model": ("text", "The candidate."),
        "model_version": ("text", "The candidate's version."),
        "gate": ("text", "The gate's version: a digest of its definition."),
        "chain": ("texts", "The models that answer, in the order that they are asked."),
        "student_path": ("text", "The folder of the student whose view it reads."),
        "definition": ("text", "Its steps and weights, as JSON."),
        "taught_by": ("text", "A digest of the answers that it learnt from."),
        "applied_to": ("text", "A digest of the answers that it was last applied to."),
    },
)

GATED_ANSWERS = Table(
    "gated_answers",
    "What a gate made of its chain's answers to a test case, or to a much repeated one. The version is the gate's.",
    ANSWERS.columns,
)
