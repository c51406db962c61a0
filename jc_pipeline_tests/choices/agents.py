"""What the invented call sites are made of. All of it is synthetic."""

from dataclasses import dataclass, field

from jc_pipeline_tests.choices.logs import call, message

YES_NO = ("true", "false")
TEXT = {"type": "string"}
NAMES = ("Amara", "Bo", "Chidi", "Dana", "Emil", "Farah", "Goran")
CAPITALS = {"France": "Paris", "Peru": "Lima", "Kenya": "Nairobi", "Japan": "Tokyo", "Chile": "Santiago"}
WHY = ("the order was placed twice.", "nothing here supports it.", "the customer says so, and the log agrees.")


@dataclass
class Agent:
    site: str
    system: object  # text, or a function of the call's number; so are the next two
    user: object
    reply: object
    expected: dict  # field -> options
    request: object = field(default_factory=dict)
    declared: bool = True  # one call is enough

    def call(self, number, named=True):
        system, user, reply, request = (
            part(number) if callable(part) else part for part in (self.system, self.user, self.reply, self.request)
        )
        return call(number, self.site if named else None, system, user, reply, **request)


def cycle(*values):
    return lambda number: values[number % len(values)]


def pick(number, *values):
    return values[number % len(values)]


def prose(number):
    opening = pick(number, "Thanks for writing.", "We are sorry.", "Yes, we can help.")
    return f"{opening} About {message(number)}: {pick(number, *WHY)}"


def team(number):
    return [f"{name.lower()}_desk" for name in (NAMES * 2)[number % 5 :][: 3 + number % 2]]


def passages(number):
    return "\n".join(f"({place}) A note on {message(number + place)}." for place in range(1, 4 + number % 3))
