"""Made-up customers of a shop, each with orders and one thing that they want."""

import random
from dataclasses import dataclass

ITEMS = (
    *("kettle", "desk lamp", "backpack", "rain jacket", "headphones", "yoga mat", "frying pan", "wall clock"),
    *("keyboard", "water bottle", "tent", "bookshelf", "hair dryer", "chess set", "umbrella", "toaster"),
)
COLOURS = ("black", "white", "green", "blue", "red")
REASONS = {
    "found_cheaper": ("I found it cheaper elsewhere", "another shop has a better price"),
    "not_needed": ("I don't need it any more", "a friend gave me one"),
    "too_slow": ("it is taking too long", "I can't wait that long"),
}
WISHES = {
    "track": ("where is my {}?", "my {} still hasn't arrived.", "any news on the delivery of my {}?", "track my {}."),
    "cancel": ("please cancel my {}, {why}.", "I want to call off the {}: {why}.", "don't ship the {}, {why}."),
    "return": ("I'd like to return the {}.", "can I get my money back for the {}?", "the {} has to go back."),
    "exchange": (
        "could I swap the {} for a {colour} one?",
        "I'd rather have the {} in {colour}.",
        "please exchange my {}, I want {colour}.",
    ),
}
_SYLLABLES = ("ba", "del", "fi", "gor", "ha", "jun", "ka", "lo", "mir", "na", "os", "pe", "ri", "sa", "tu", "vel")
_OPENINGS = ("", "", "Hi, ", "Hello there, ", "Sorry to bother you, but ", "Quick one: ", "Good evening, ")
_CLOSINGS = ("", "", "", " Thanks.", " Cheers!", " It was meant as a present.", " I have shopped with you since 2019.")
_BY_EMAIL = ("My email is {email}.", "You have me as {email}.", "{email} is the account.", "Try {email} please.")
_BY_NAME = (
    "I'm {first} {last}, postcode {postcode}.",
    "The name is {first} {last} and I live in {postcode}.",
    "Postcode {postcode}, under {first} {last}.",
    "This is {first} {last} ({postcode}).",
)
_ORDER = (" It's order {}.", " The order number is {}.", " See {}.")


@dataclass(frozen=True)
class Order:
    id: str
    status: str
    item: str
    colour: str
    tracking: str


@dataclass(frozen=True)
class Shopper:
    id: str
    customer_id: str
    name: str
    email: str
    postcode: str
    orders: tuple[Order, ...]
    wish: str
    order: Order  # the one that the wish is about
    detail: str | None  # the reason to cancel, or the new colour
    opening: str
    identity: str  # what they say when asked who they are
    confirms: bool


def shoppers(count: int, seed: int = 0, most_orders: int = 4) -> list[Shopper]:
    chances = (random.Random(f"shop/{seed}/{number}") for number in range(count))
    return [_shopper(f"shop-{seed}-{number:04}", chance, most_orders) for number, chance in enumerate(chances)]


def _shopper(task_id: str, chance: random.Random, most_orders: int) -> Shopper:
    first, last = ("".join(chance.choices(_SYLLABLES, k=size)).title() for size in (2, 3))
    email, postcode = f"{first}.{last}{chance.randrange(99)}@example.com".lower(), str(chance.randrange(10000, 99999))
    wish = chance.choices(list(WISHES), (40, 20, 20, 20))[0]
    items = chance.sample(ITEMS, chance.randint(1, most_orders))
    target = chance.randrange(len(items))
    statuses = [chance.choice(("pending", "shipped", "delivered")) for _ in items]
    if chance.random() < 0.9:  # the rest ask for something that the order's status rules out
        statuses[target] = {"track": "shipped", "cancel": "pending"}.get(wish, "delivered")
    orders = tuple(
        Order(f"A{chance.randrange(10**6, 10**7)}", status, item, chance.choice(COLOURS), f"TR{chance.getrandbits(30)}")
        for item, status in zip(items, statuses, strict=True)
    )
    reason = chance.choice(list(REASONS))
    colour = chance.choice([colour for colour in COLOURS if colour != orders[target].colour])
    ask = chance.choice(WISHES[wish]).format(items[target], why=chance.choice(REASONS[reason]), colour=colour)
    opening = chance.choice(_OPENINGS) + ask
    if chance.random() < 0.3:
        opening += chance.choice(_ORDER).format(orders[target].id)
    wording = chance.choice(_BY_EMAIL if chance.random() < 0.6 else _BY_NAME)
    identity = wording.format(email=email, first=first, last=last, postcode=postcode)
    if chance.random() < 0.65:
        misspelt = chance.random() < 0.08
        opening += " " + (identity.replace("example", "exampel") if misspelt else identity)
    return Shopper(
        task_id,
        f"C{chance.randrange(10**5, 10**6)}",
        f"{first} {last}",
        email,
        postcode,
        orders,
        wish,
        orders[target],
        {"cancel": reason, "exchange": colour}.get(wish),
        opening[0].upper() + opening[1:] + chance.choice(_CLOSINGS),
        identity,
        confirms=chance.random() < 0.9,
    )
