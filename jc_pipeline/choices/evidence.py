"""What a reviewer is shown about a find."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from jc_pipeline.choices.extraction import offered_options, read_call
from jc_pipeline.choices.inventory import Found, Inventory, place
from jc_pipeline.choices.sample import Call
from jc_pipeline.choices.splitting import split

_SHOWN = 8


def with_evidence(finds: Sequence[Found], calls: Sequence[Call], site_calls: int) -> list[Found]:
    """Read the sample just as cases will be read."""
    proposed = [found.choice for found in finds if found.doubt is None]
    answered = [(call, call.reply) for call in calls if call.reply]
    stateless = {
        call.step_id
        for call in calls
        if finds and (not call.complete or not split(finds[0].choice.template, call.request))
    }
    offered = [
        {found.choice.id: offered_options(found.choice, call.request) for found in finds} for call, _ in answered
    ]
    together = [read_call(proposed, reply, menus) for (_call, reply), menus in zip(answered, offered, strict=True)]
    enriched = []
    for found in finds:
        name = found.choice.id
        made = [
            (call, reading, reading.readings[name].said in menus[name])
            for (call, reply), menus, shared in zip(answered, offered, together, strict=True)
            if name
            in (reading := read_call([*proposed, found.choice], reply, menus) if found.doubt else shared).readings
        ]
        if not made:
            continue
        answers = Counter(reading.readings[name].said for _call, reading, known in made if known)
        rest = Counter(part for _call, reading, _known in made for part in reading.rest)
        costs = [call.cost_usd for call, _reading, _known in made if call.cost_usd is not None]
        evidence = msgspec.structs.replace(
            found.evidence,
            sampled=len(made),
            answers=dict(answers.most_common(_SHOWN)),
            off_menu=len(made) - answers.total(),
            stateless=sum(call.step_id in stateless for call, _reading, _known in made),
            rest=tuple(part for part, _count in rest.most_common(_SHOWN)),
            alone=sum(not reading.rest for _call, reading, _known in made) / len(made),
            cost_usd=sum(costs) / len(costs) * site_calls * len(made) / len(answered) if costs else None,
            example=made[0][0].trace_id,
        )
        enriched.append(msgspec.structs.replace(found, evidence=evidence))
    return enriched


def ranked(finds: Sequence[Found], inventory: Inventory) -> list[Found]:
    """By what could be saved as things stand, then by what the calls cost. Without costs, calls are counted."""
    priced = all(found.evidence.cost_usd for found in finds)

    def worth(found: Found) -> tuple[float, float]:
        evidence = found.evidence
        size = (evidence.cost_usd or 0) if priced else inventory.sites[found.choice.site].cases(found.choice.field)
        usable = 1 - evidence.stateless / evidence.sampled
        return size * usable * evidence.alone, size * usable

    return sorted(finds, key=worth, reverse=True)


def described(found: Found, inventory: Inventory) -> dict[str, str]:
    """The evidence as lines for people, by heading."""
    choice, evidence = found.choice, found.evidence
    cases = inventory.sites[choice.site].cases(choice.field)
    sample = f" (in a sample of {evidence.sampled})" if evidence.sampled < cases else ""
    ruling = inventory.rulings.get(place(choice.site, choice.field)) if found.doubt else None
    lines = {
        "why": f"{ruling.judge} judged it a closed set, though {found.doubt}" if ruling else evidence.why,
        "calls": f"{cases:,}" + (f", costing about ${evidence.cost_usd:,.4g}" if evidence.cost_usd else ""),
        "answers": ", ".join(f"{option} {count}" for option, count in evidence.answers.items()) + sample,
        "saving": _saving(evidence.alone, evidence.rest),
    }
    if choice.options_vary:
        lines["varies"] = "each call has options of its own, and a candidate is given those"
    if choice.writes:
        lines["writes"] = f"{', '.join(choice.writes[:_SHOWN])} may change something. Consider never_route"
    if evidence.off_menu:
        lines["off_menu"] = (
            f"{evidence.off_menu} of {evidence.sampled} replies are no option, and count as disagreement"
        )
    if evidence.stateless:
        lines["untestable"] = (
            f"{evidence.stateless} of {evidence.sampled} prompts are missing, incomplete or unlike the others"
        )
    return lines | {"example": f"trace {evidence.example}"}


def _saving(alone: float, rest: tuple[str, ...]) -> str:
    if not rest:
        return "every call could be saved"
    share = f"{min(max(alone, 0.01), 0.99):.0%} of calls could be saved, as the others" if alone else "none, as replies"
    return f"{share} also write {', '.join(rest)}. See rest_unused"
