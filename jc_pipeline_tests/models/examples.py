from jc_pipeline.core.questions import NOUL_OPTIONS, Question, Request
from jc_pipeline_tests.stub_server import by_hash

APIS = ("chat", "systemone", "decisions")

TEAM = Question("choice", "Which team?", ("billing", "shipping", "other"), {"billing": "Money matters"})
URGENT = Question("noul", "Is it urgent?", NOUL_OPTIONS, {"true": "It cannot wait"})
MOOD = Question("score", "How upset?", ("calm", "cross", "furious"), {"cross": "Somewhat"})
ALL_TYPES = {"team": TEAM, "urgent": URGENT, "mood": MOOD}


def ticket(number, questions=None):
    return Request(f"ticket {number}", questions or {"team": TEAM})


def tickets(count, questions=None):
    return [ticket(number, questions) for number in range(count)]


def right_answers(requests):
    return [by_hash(request.state, TEAM) for request in requests]


def teams(responses):
    return [response.answers["team"].answer for response in responses]


def number_in(body):
    """The ticket that a request is about, or None for the canary."""
    _, found, rest = str(body).partition("ticket ")
    return int(rest[: len(rest) - len(rest.lstrip("0123456789"))]) if found else None
