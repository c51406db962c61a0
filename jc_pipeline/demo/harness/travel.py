"""An example harness: the synthetic travel agent, with each small choice marked by ctx.decide."""

from typing import Any

from jc_pipeline.demo.agent import MAX_SEARCHES, PROMPTS, search
from jc_pipeline.demo.travellers import DESKS, SEARCH_DESKS

SHOW_OFFER = "This offer is within the traveller's budget."


def book(city: str, price: int) -> str:
    return f"Booked {city} for ${price}."


TOOLS = {"search": search, "book": book}
SIDE_EFFECTS = {"book"}  # only the baseline may really book


def run(task: dict[str, Any], ctx: Any) -> dict[str, Any]:
    message, shown, booked = task["message"], [], False
    desk = ctx.decide.choice("triage", message, PROMPTS["triage"], DESKS).selected
    if desk in SEARCH_DESKS:
        seen: list[int] = []
        for attempt in range(MAX_SEARCHES):
            prices = ctx.tool("search", city=task["city"], attempt=attempt, task_id=task["id"])
            seen += prices
            offers = f"Request: {message}\nOffers: {', '.join(f'${price}' for price in prices)}"
            step = ctx.decide.choice("check_offers", offers, PROMPTS["check_offers"], ["search_again", "show_options"])
            if step.selected == "show_options":
                break
        for price in sorted(set(seen)):
            if ctx.decide.noul("show_offer", f"Request: {message}\nOffer: ${price}", SHOW_OFFER, key=price).is_true:
                shown.append(price)
        if ctx.decide.noul("may_book", message, PROMPTS["may_book"]).is_true and shown:
            booked = bool(ctx.tool("book", city=task["city"], price=shown[0]))
    notes = f"Desk: {desk}. Offers: {shown}. Booked: {booked}."
    reply = ctx.llm.chat(f"{PROMPTS['write_reply']}\nMessage: {message}\nNotes: {notes}", max_tokens=200)
    return {"desk": desk, "shown": shown, "booked": booked, "reply": reply}


def score(task: dict[str, Any], output: dict[str, Any]) -> bool:
    """The right desk, just the offers that the traveller can afford, and a booking only if one was wanted."""
    return all(output[name] == right for name, right in task["expected"].items())
