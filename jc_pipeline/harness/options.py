"""From a harness's own values to questions and options."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jc_pipeline.core.calls import Message
from jc_pipeline.core.options import matcher
from jc_pipeline.core.questions import Question, QuestionType, State
from jc_pipeline.core.replies.fields import FIRST, LAST, parts_of
from jc_pipeline.core.replies.reading import read_field

Options = Iterable[Any] | Mapping[Any, Any]

# Stands for the instructions of a site that words them anew for each call.
QUESTION_IN_STATE = "Answer the question about the input."


def choice_id_of(site: str, kind: QuestionType) -> str:
    return f"harness.{site}.{kind}"


def question_of(kind: QuestionType, instructions: Any, options: Options) -> Question:
    if isinstance(options, str):
        raise TypeError("options must be a list, or a map to their definitions")
    names = tuple(dict.fromkeys(map(label, options)))
    if not names:
        raise ValueError("a decision needs at least one option")
    defined = options.items() if isinstance(options, Mapping) else ()
    return Question(kind, instructions, names, {label(name): text for name, text in defined if text})


def case_state(definition: Question, asked: Question, state: State) -> State:
    """The state that goes with a choice's one definition, for a call that may have been worded otherwise."""
    if definition.instructions != QUESTION_IN_STATE:
        return state
    return {"question": asked.instructions, "input": state} | (
        {"options": asked.descriptions} if asked.descriptions else {}
    )


def label(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def option_of(value: Any, options: Sequence[str]) -> str:
    """The option that a value stands for. One that stands for none is kept as it is, and so matches no answer."""
    menu, text = tuple(options), label(value)
    if (option := matcher(menu).whole(value if type(value) in (int, float) else text)) is not None:
        return option
    parts = parts_of(Message("assistant", text))
    for field in (FIRST, LAST, *parts.values):
        if (reading := read_field(field, parts, menu)) and reading.said in menu:
            return reading.said
    return text.strip()
