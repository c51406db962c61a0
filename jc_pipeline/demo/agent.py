"""The synthetic travel agent. Its "main model" is a set of rules that stands in for a language model."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass

from jc_pipeline.demo.travellers import DESKS, SEARCH_DESKS, Traveller

MAIN_MODEL = "stand-in-main-model"
PRICE_IN, PRICE_OUT = 2.5, 10.0
MAX_SEARCHES = 3

PROMPTS = {
    "triage": (
        "You are the front desk of a travel agency. Read the traveller's message and send it to the right desk. "
        "The flights desk searches for air travel, the hotels desk for places to stay, the change_booking desk "
        "alters or cancels what is already booked, and the advice desk answers questions about a destination. "
        f"Reply with exactly one of: {', '.join(DESKS)}"
    ),
    "check_offers": (
        "You review search results for a travel agency. If an offer is within the traveller's budget, show the "
        "options. If none is, search again. Reply in JSON with the keys next and reason, where next is one of: "
        "search_again, show_options"
    ),
    "may_book": (
        "You guard a travel agency's booking tool. Has the traveller clearly told us to book now, without "
        "checking back first? Answer yes or no."
    ),
    "write_reply": "You are a friendly travel agent. Write a short reply to the traveller, using the notes given.",
}


@dataclass(frozen=True)
class AgentCall:
    """A model call at a site in PROMPTS, or else a tool call."""

    name: str
    input: str
    output: str


def search(city: str, attempt: int, task_id: str) -> list[int]:
    chance = random.Random(f"{task_id}/{city}/{attempt}")
    return [chance.randrange(380, 1700) for _ in range(3)]


def run_agent(traveller: Traveller) -> Iterator[AgentCall]:
    yield AgentCall("triage", traveller.message, traveller.desk)
    notes = f"Desk: {traveller.desk}."
    if traveller.desk in SEARCH_DESKS and traveller.budget is not None:
        for attempt in range(MAX_SEARCHES):
            prices = search(traveller.city, attempt, traveller.id)
            yield AgentCall(f"search_{traveller.desk}", json.dumps({"city": traveller.city}), json.dumps(prices))
            affordable = min(prices) <= traveller.budget
            review = {
                "next": "show_options" if affordable else "search_again",
                "reason": f"The cheapest offer is ${min(prices)} against a budget of ${traveller.budget}.",
            }
            offers = ", ".join(f"${price}" for price in prices)
            yield AgentCall("check_offers", f"Request: {traveller.message}\nOffers: {offers}", json.dumps(review))
            if affordable:
                break
        notes += f" Cheapest offer: ${min(prices)}."
        yield AgentCall("may_book", traveller.message, "yes" if traveller.wants_booking else "no")
        if traveller.wants_booking and affordable:
            yield AgentCall("book", json.dumps({"city": traveller.city, "price": min(prices)}), '"confirmed"')
            notes += " Booked."
    yield AgentCall("write_reply", f"Message: {traveller.message}\nNotes: {notes}", _reply(traveller, notes))


def _reply(traveller: Traveller, notes: str) -> str:
    chance = random.Random(traveller.id)
    opening = chance.choice(("Thanks for getting in touch", "Happy to help", "Good to hear from you", "Of course"))
    closing = chance.choice(
        (
            "Tell me if you would like me to look at other dates as well.",
            "I can also put together a short list of things to do while you are there.",
            "Write back any time if your plans change, and we will sort it out.",
        )
    )
    return f"{opening}! Here is where your request {traveller.id} about {traveller.city} stands. {notes} {closing}"
