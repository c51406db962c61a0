"""A find's evidence in words, as choices.yaml holds it."""

from jc_pipeline.choices.inventory import Found, Inventory, place
from jc_pipeline.core.figures import usd

_SHOWN = 8


def described(found: Found, inventory: Inventory) -> dict[str, str]:
    """The evidence as lines for people, by heading."""
    choice, evidence = found.choice, found.evidence
    cases = inventory.sites[choice.site].cases(choice.field)
    sample = f" (in a sample of {evidence.sampled})" if evidence.sampled < cases else ""
    ruling = inventory.rulings.get(place(choice.site, choice.field)) if found.doubt else None
    lines = {
        "why": f"{ruling.judge} judged it a closed set, though {found.doubt}" if ruling else evidence.why,
        "calls": f"{cases:,}" + (f", costing about {usd(evidence.cost_usd)}" if evidence.cost_usd else ""),
        "answers": ", ".join(f"{option} {count}" for option, count in evidence.answers.items()) + sample,
        "saving": _saving(evidence.alone, evidence.rest),
    }
    if found.whole:
        alone = f"picking an option alone would save {evidence.alone:.0%} of calls"
        lines["saving"] = f"{alone}, as replies also write {', '.join(evidence.rest)}. See whole_call and rest_unused"
    if choice.options_vary:
        lines["varies"] = "each call has options of its own, and a candidate is given those"
    if writes := _writes(found):
        lines["writes"] = f"{', '.join(writes[:_SHOWN])} may change something. Consider never_route"
    if evidence.off_menu:
        lines["off_menu"] = (
            f"{evidence.off_menu} of {evidence.sampled} replies are no option, and count as disagreement"
        )
    if evidence.stateless:
        lines["untestable"] = (
            f"{evidence.stateless} of {evidence.sampled} prompts are missing, incomplete or unlike the others"
        )
    return lines | {"example": f"trace {evidence.example}"}


def _writes(found: Found) -> list[str]:
    """A tool that is no look-up is taken to write."""
    whole, choice = found.whole, found.choice
    tools = {tool for rest in whole.rests for tool in rest.tools} - {*whole.look_ups} if whole else set()
    return [option for option in choice.question.options if option in choice.writes or option in tools]


def _saving(alone: float, rest: tuple[str, ...]) -> str:
    if not rest:
        return "every call could be saved"
    share = f"{min(max(alone, 0.01), 0.99):.0%} of calls could be saved, as the others" if alone else "none, as replies"
    return f"{share} also write {', '.join(rest)}. See rest_unused"
