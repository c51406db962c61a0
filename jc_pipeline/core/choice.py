"""A choice found in traces: all that is needed to read it from a reply and to put it to another model."""

from typing import Literal

import msgspec

from jc_pipeline.core.questions import Question
from jc_pipeline.core.templates import Template

ORIGIN = "traces"

OptionsFrom = Literal["schema", "prompt", "observed", "reviewer"]


class Choice(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    id: str
    site: str
    field: str  # see `replies`
    question: Question
    options_from: OptionsFrom
    template: Template = Template()
    options_vary: bool = False
    menu_lead: str | None = None  # the words that come before each prompt's own list of options
    beside: str | None = None  # the site of which its own is another version, where both are in use
    retired: bool = False  # the study no longer has it, but the agent may still ask for it
    writes: tuple[str, ...] = ()  # options that seem to change something outside the agent

    # The rest is the reviewer's to say.
    approved: bool | None = None
    rest_unused: bool | tuple[str, ...] = False
    prose: tuple[str, ...] = ()
    never_route: tuple[str, ...] = ()
    option_budgets: dict[str, float] = {}
    miss_budgets: dict[str, float] = {}
    may_fit: bool = True
    look_ups: tuple[str, ...] = ()
    writes_allowed: tuple[str, ...] = ()
    # The kinds of candidate, as `api` names them, that are tried on the whole reply. Only one choice of a site has any.
    written_by: tuple[str, ...] = ()
