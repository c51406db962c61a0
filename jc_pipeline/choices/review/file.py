"""The form of choices.yaml. Every value in it is read as text first, so that `no` and `007` stay as typed."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator

from jc_pipeline.core.questions import QuestionType
from jc_pipeline.core.replies.fields import FIELD_PATTERN
from jc_pipeline.models.settings_section import Section
from jc_pipeline.study.folder import Study
from jc_pipeline.study.yaml_file import read_yaml, validated, write_yaml

HEADER = """\
The choices found in your traces, best first. No model is asked about one until `approve` is true.
Correct `options` or `question` if need be: your edits and comments survive a new import.
To add a choice that was missed, give it a name, a `site`, a `field` and `options`.
You can also add these to a choice:
  rest_unused: true            the app ignores what else the reply writes; or name the parts: [reason]
  prose: [summary]             arguments whose wording need not match when whole calls are compared
  whole_call: true             candidates write the whole reply, where it holds more than options
  look_ups: [get_order]        tools that only read, whose arguments the student may fill. Check these
  writes_allowed: [cancel]     other tools whose arguments it may fill
  never_route: [refund]        answers that are left to the main model
  option_budgets: {book: 0.01} how often an answer may be given wrongly, where that is costly
  miss_budgets: {block: 0.1}   how often an option that the main model picks may be missed
  variables: [Acme Ltd]        text in the prompts that will vary, though the log has only this value
"""

_NOTHING = ("", "~", "null", "none")


def _or_nothing(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() in _NOTHING else value


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [] if value in ("", "~", "null") else [item.strip() for item in value.split(",")]
    return value


def _with_meanings(value: Any) -> Any:
    """Options are a list, a map to what each means, or a list with some of each."""
    items = [value] if isinstance(value, dict) else _as_list(value)
    if not isinstance(items, list):
        return value
    meanings: dict[Any, Any] = {}
    for item in items:
        if isinstance(item, list) or item == "":
            raise ValueError("each option is a piece of text, such as [billing, refund].")
        for option, meaning in item.items() if isinstance(item, dict) else [(item, "")]:
            if option in meanings:
                raise ValueError(f"{option!r} is listed twice.")
            meanings[option] = meaning or ""
    return meanings


def _flag_or_names(value: Any) -> Any:
    flags = {"true": True, "yes": True, "false": False, "no": False}
    return flags.get(value.lower(), _as_list(value)) if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class Entry(Section):
    approve: Annotated[bool | None, BeforeValidator(_or_nothing)] = None
    """true to test the choice, false to leave it alone, null while undecided."""
    site: str
    """Where it is asked, as `jcp show` names it."""
    field: str = "text"
    """The part of the reply that holds it."""
    type: QuestionType | None = None
    """choice, score (options from lowest to highest) or noul (true or false)."""
    options: Annotated[dict[str, str], BeforeValidator(_with_meanings)] = {}
    """A list, or a map from each option to its meaning."""
    question: str = ""
    """What a candidate is asked. The default is the fixed wording of the site's prompts."""
    rest_unused: Annotated[bool | tuple[str, ...], BeforeValidator(_flag_or_names)] = False
    """true if the app ignores all that the reply writes besides its choices, or the names of the parts it ignores."""
    prose: Names = ()
    """Arguments or keys that are free wording, which a whole-call comparison skips."""
    whole_call: bool = False
    """true to have the student and chat candidates write the whole reply, where it holds more than options."""
    look_ups: Names = ()
    """The tools that only read. Any other is taken to write."""
    writes_allowed: Names = ()
    """Tools that write, and whose arguments the student may fill all the same."""
    never_route: Names = ()
    """Answers that are left to the main model. A swap that is seen to miss them is not given."""
    option_budgets: dict[str, Annotated[float, Field(gt=0, lt=1)]] = {}
    """A tighter budget for each costly option."""
    miss_budgets: dict[str, Annotated[float, Field(gt=0, le=1)]] = {}
    """For each option, the share of the main model's picks of it that may be answered otherwise. 1 allows all."""
    variables: Names = ()
    """Text in the site's prompts that is not wording, such as a customer's name. Dates and ids need no mention."""
    may_fit: bool = True
    """false if the main model's terms bar fitting a student on its answers."""
    notice: str = ""
    """Written by an import, when something changed that you should know of."""
    evidence: dict[str, Any] = {}
    """Written by each import."""
    detected: str = ""
    """Fingerprints of what was detected, which tell your edits from it."""

    @field_validator("field")
    @classmethod
    def _is_a_field(cls, field: str) -> str:
        if not re.fullmatch(FIELD_PATTERN, field):
            raise ValueError("expected text, first, last, tool, argument:TOOL.NAME, json:KEY, tag:NAME or line:NAME.")
        return field.lower() if field.startswith(("tag:", "line:")) else field

    @model_validator(mode="after")
    def _has_options(self) -> Self:
        if len(self.options) < 2 and (self.options or self.type != "noul"):
            raise ValueError("give at least two `options`, or `type: noul` for true or false.")
        return self


class ReviewFile(BaseModel, extra="forbid"):
    choices: Annotated[dict[str, Entry], BeforeValidator(lambda value: _or_nothing(value) or {})] = {}

    @field_validator("choices")
    @classmethod
    def _ids_are_plain(cls, choices: dict[str, Entry]) -> dict[str, Entry]:
        for name in choices:
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise ValueError(f"{name!r} cannot be an id. Use letters, digits, dots, dashes and underscores.")
        return choices


def read_review(study: Study) -> tuple[dict[str, Any], dict[str, Entry]]:
    """The document as it can be written back, and its entries by id."""
    document = read_yaml(study.choices_file, as_text=True)
    return document, validated(study.choices_file, document, ReviewFile).choices


def read_entries(study: Study) -> dict[str, Entry]:
    """The file is read every time, and parsed again only if its content differs."""
    path = study.choices_file
    return _entries(path, path.read_bytes() if path.exists() else b"")


@lru_cache(maxsize=2)
def _entries(path: Path, _content: bytes) -> dict[str, Entry]:
    return validated(path, read_yaml(path, as_text=True), ReviewFile).choices


def write_review(study: Study, document: dict[str, Any]) -> None:
    write_yaml(study.choices_file, document, as_text=True)
