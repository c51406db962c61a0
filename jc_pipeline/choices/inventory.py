"""What the last detection found. choices.yaml lays the reviewer's word over it."""

from pathlib import Path

import msgspec

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.replies.fields import TEXT, TEXT_FIELDS
from jc_pipeline.core.templates import Template
from jc_pipeline.study.folder import Study


class Evidence(msgspec.Struct, frozen=True, omit_defaults=True):
    """Shares and counts of answers come from a sample of the site's calls."""

    why: str = ""
    sampled: int = 0
    answers: dict[str, int] = {}
    off_menu: int = 0
    stateless: int = 0
    rest: tuple[str, ...] = ()  # what else the replies hold
    alone: float = 0.0  # the share of replies that hold nothing but choices
    cost_usd: float | None = None  # of all the calls that make the choice
    example: str | None = None  # a trace


class Rest(msgspec.Struct, frozen=True, omit_defaults=True):
    """What some of a site's replies hold besides their choices."""

    fields: tuple[str, ...]
    tools: tuple[str, ...]
    share: float
    plain: bool  # it is written in a form that the student can write too


class WholeCall(msgspec.Struct, frozen=True, omit_defaults=True):
    """For the choice that stands for a reply that holds more than options."""

    rests: tuple[Rest, ...]
    look_ups: tuple[str, ...]
    prose: tuple[str, ...]
    lacks_schemas: bool


class Found(msgspec.Struct, frozen=True, omit_defaults=True):
    choice: Choice
    evidence: Evidence = Evidence()
    doubt: str | None = None  # why the rules did not propose it
    whole: WholeCall | None = None


class Site(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    template: Template = Template()
    settled: bool = False  # the template came from enough tasks to be kept for as long as it fits
    variables: tuple[str, ...] = ()  # the reviewer's, with which it was learnt
    earlier: tuple[Template, ...] = ()  # the versions that it took over from
    beside: str | None = None  # the site that it is another version of, where both are in use
    witnesses: tuple[str, ...] = ()  # some of its steps, by which it keeps its name
    named_by_prompt: bool = False
    answered: int = 0
    without_tools: int = 0
    tool_uses: dict[str, int] = {}

    def cases(self, field: str) -> int:
        kind, _colon, path = field.partition(":")
        if kind == "argument":
            return sum(uses for tool, uses in self.tool_uses.items() if f"{path}.".startswith(f"{tool}."))
        return self.answered if kind == "tool" else self.without_tools


class Ruling(msgspec.Struct, frozen=True):
    judge: str
    closed: bool


class Inventory(msgspec.Struct, omit_defaults=True):
    stamp: str = ""
    format: int = 1
    sites: dict[str, Site] = {}
    found: list[Found] = []  # best first
    rulings: dict[str, Ruling] = {}  # on doubtful finds, by `place`
    set_aside: list[str] = []  # notes on the tasks since the last export that are no evidence
    whole_states: bool = False  # answers to uncut conversations may have been paid for, under format 1

    def proposed(self) -> dict[str, Found]:
        """The finds that the rules or a judge stand behind, by `place`."""
        places = {place(found.choice.site, found.choice.field): found for found in self.found}
        return {
            key: found
            for key, found in places.items()
            if found.doubt is None or (key in self.rulings and self.rulings[key].closed)
        }

    def unclear(self) -> dict[str, Found]:
        """The doubtful finds on which no judge has ruled."""
        places = {place(found.choice.site, found.choice.field): found for found in self.found if found.doubt}
        return {key: found for key, found in places.items() if key not in self.rulings}


def place(site: str, field: str) -> str:
    """A reply's text holds one choice at most, however it is read."""
    return f"{site}\n{TEXT if field in TEXT_FIELDS else field}"


def inventory_file(study: Study) -> Path:
    return study.state / "detected.json"


def load_inventory(study: Study) -> Inventory:
    path = inventory_file(study)
    inventory = msgspec.json.decode(path.read_bytes(), type=Inventory) if path.exists() else Inventory()
    inventory.whole_states |= inventory.format == 1 and bool(inventory.sites)
    return inventory


def save_inventory(study: Study, inventory: Inventory) -> None:
    write_atomically(inventory_file(study), msgspec.json.encode(inventory))
