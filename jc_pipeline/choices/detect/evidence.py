"""What a reviewer is shown about a find."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from jc_pipeline.choices.detect.guesses import GUESS
from jc_pipeline.choices.detect.misreads import is_misread
from jc_pipeline.choices.detect.proposals import SiteReader
from jc_pipeline.choices.inventory import Found, Inventory, place
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.replies.reading import CallReading, options_of_call, read_field, read_parts
from jc_pipeline.core.templates import split

_SHOWN = 8


def with_evidence(finds: Sequence[Found], reader: SiteReader) -> list[Found]:
    """Read the sample just as cases will be read."""
    proposed = [found.choice for found in finds if found.doubt is None]
    read_calls: dict[tuple[str, str | None], CallReading] = {}
    states: dict[str, bool] = {}

    def read(call: Call, found: Found) -> CallReading:
        key = (call.step_id, found.doubt and found.choice.id)
        if key not in read_calls:
            choices = [*proposed, found.choice] if found.doubt else proposed
            read_calls[key] = read_parts(choices, call.parts, options_of_call(choices, call.request))
        return read_calls[key]

    def has_state(call: Call) -> bool:
        if call.step_id not in states:
            states[call.step_id] = call.complete and split(reader.site.template, call.request) is not None
        return states[call.step_id]

    enriched = []
    for found in finds:
        name, field = found.choice.id, found.choice.field
        calls = [call for call in reader.sample_for(field) if read_field(field, call.parts, ())]
        if not calls:
            continue
        made = [read(call, found) for call in calls]
        answers = Counter(reading.readings[name].said for reading in made if name not in reading.off_menu)
        rest = Counter(part for reading in made for part in dict.fromkeys(map(_short, reading.rest)))
        costs = [call.cost_usd for call in calls if call.cost_usd is not None]
        evidence = msgspec.structs.replace(
            found.evidence,
            sampled=len(made),
            answers=dict(answers.most_common(_SHOWN)),
            off_menu=len(made) - answers.total(),
            stateless=sum(not has_state(call) for call in calls),
            rest=tuple(part for part, _count in rest.most_common(_SHOWN)),
            alone=sum(not reading.rest for reading in made) / len(made),
            cost_usd=sum(costs) / len(costs) * reader.site.cases(field) if costs else None,
            example=calls[0].trace_id,
        )
        enriched.append(msgspec.structs.replace(found, evidence=evidence))
    return enriched


def _short(name: str) -> str:
    """`rest_unused` accepts a key without its path."""
    last = name.rpartition(".")[2]
    return name if last in ("answer", "value") else last


def ranked(finds: Sequence[Found], inventory: Inventory) -> list[Found]:
    """By what could be saved as things stand, then by what the calls cost. Without costs, calls are counted."""
    for found in filter(is_misread, finds):  # an earlier ruling was about other replies
        inventory.rulings = {
            k: v for k, v in inventory.rulings.items() if k != place(found.choice.site, found.choice.field)
        }
    priced = all(found.evidence.cost_usd for found in finds)

    def worth(found: Found) -> tuple[float, float]:
        evidence = found.evidence
        size = (evidence.cost_usd or 0) if priced else inventory.sites[found.choice.site].cases(found.choice.field)
        usable = 1 - evidence.stateless / evidence.sampled
        return size * usable * evidence.alone, size * usable

    return sorted((as_ruled(found, inventory) for found in finds), key=worth, reverse=True)


def as_ruled(found: Found, inventory: Inventory) -> Found:
    """Once a judge has ruled on a guess, it stands or falls by that ruling."""
    if is_guess(found) and place(found.choice.site, found.choice.field) in inventory.rulings:
        return msgspec.structs.replace(found, doubt="it is a guess from few calls")
    return found


def is_guess(found: Found) -> bool:
    return found.doubt is None and found.evidence.why.startswith(GUESS)
