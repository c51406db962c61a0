"""Made-up requests to a travel agent, each with the answers that a careful agent would give."""

import random
from dataclasses import dataclass

CITIES = (
    *("Lisbon", "Osaka", "Seattle", "Nairobi", "Lima", "Oslo", "Hanoi", "Austin", "Krakow", "Perth"),
    *("Quebec", "Seville", "Accra", "Busan", "Tallinn", "Cusco", "Naples", "Denver", "Goa", "Riga"),
)
_DATES = (
    *("next Friday", "in March", "over Easter", "on the 14th", "this weekend", "in early June"),
    *("the week after next", "in October", "around New Year", "on Tuesday"),
)
_OPENINGS = ("", "", "", "Hi! ", "Hello, ", "Quick one: ", "Good morning. ", "Sorry to bother you, but ", "Hey, ")
_CLOSINGS = ("", "", "", " Thanks.", " Cheers!", " Thank you so much.", " No rush.", " It's a bit urgent.")
# Either desk could take this one, so no model can predict it, and a threshold has to leave it out.
_EITHER_DESK = "sort out the whole trip to {city} for me, {date}."
_WORDINGS = {
    "flights": (
        "find me a flight to {city} {date}.",
        "what are the fares to {city} {date}?",
        "I need to fly to {city} {date}, economy is fine.",
        "any nonstop flights into {city} {date}?",
        "two plane tickets to {city} {date}, please.",
        "which airlines fly to {city} {date}?",
        "looking for a return flight, {city}, leaving {date}.",
        _EITHER_DESK,
    ),
    "hotels": (
        "I need a hotel in {city} {date}.",
        "where could we stay in {city} {date}? Three nights.",
        "find a quiet room near the centre of {city} {date}.",
        "any guesthouses with breakfast in {city} {date}?",
        "looking for accommodation in {city}, checking in {date}.",
        "a double room in {city} for four nights {date}, please.",
        _EITHER_DESK,
    ),
    "change_booking": (
        "please move my booking {code} so that I leave {date}.",
        "I have to cancel reservation {code} for {city}.",
        "can you reschedule my trip to {city}? The reference is {code}.",
        "my plans changed, so booking {code} needs new dates.",
        "the name on reservation {code} is misspelt, can you change it?",
    ),
    "advice": (
        "what is the weather like in {city} {date}?",
        "do I need a visa to visit {city}?",
        "what should we see in {city} {date}?",
        "is {city} safe for a solo traveller?",
        "how much do people tip in {city}?",
        "any tips on getting around {city} {date}?",
    ),
}
_SHARES = {"flights": 36, "hotels": 30, "change_booking": 14, "advice": 20}
_LIMITS = (" My budget is ${}.", " Under ${} if possible.", " I can spend up to ${}.", " Max ${}.")
_GO_AHEAD = (" Go ahead and book the best one.", " Just book it.", " You can reserve it on my card.")
_HOLD_OFF = (" Don't book anything yet.", " Only browsing for now.", " I'll decide later.", "", "")

DESKS = tuple(_WORDINGS)
SEARCH_DESKS = ("flights", "hotels")


@dataclass(frozen=True)
class Traveller:
    id: str
    message: str
    desk: str
    city: str
    budget: int | None
    wants_booking: bool


def travellers(count: int, seed: int = 0) -> list[Traveller]:
    return [_traveller(f"trip-{seed}-{number:04}", random.Random(f"{seed}/{number}")) for number in range(count)]


def _traveller(task_id: str, chance: random.Random) -> Traveller:
    desk = chance.choices(DESKS, [_SHARES[desk] for desk in DESKS])[0]
    city = chance.choice(CITIES)
    code = "".join(chance.choices("ABCDEFGHJKLMNPQRSTUVWXYZ23456789", k=6))
    opening = chance.choice(_OPENINGS)
    ask = chance.choice(_WORDINGS[desk]).format(city=city, date=chance.choice(_DATES), code=code)
    message = opening + (ask if opening.endswith((", ", ": ", "but ")) else ask[0].upper() + ask[1:])
    budget, wants_booking = None, False
    if desk in SEARCH_DESKS:
        budget, wants_booking = chance.randrange(300, 1200, 10), chance.random() < 0.35
        message += chance.choice(_LIMITS).format(budget) + chance.choice(_GO_AHEAD if wants_booking else _HOLD_OFF)
    return Traveller(task_id, message + chance.choice(_CLOSINGS), desk, city, budget, wants_booking)
