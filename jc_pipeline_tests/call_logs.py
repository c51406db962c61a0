"""Small synthetic call logs, and a stand-in model that knows their answers."""

import json
import random

from jc_pipeline_tests.rows import write_lines

SUBJECTS = {
    "billing": ("invoice", "charge", "refund", "receipt"),
    "delivery": ("parcel", "courier", "tracking", "shipment"),
    "account": ("password", "login", "profile", "username"),
}
ROUTER = f"Send the message to a team. Reply with exactly one of: {', '.join(SUBJECTS)}"
URGENT = "Does this message need an answer today? Answer yes or no."


def message_of(number):
    chance = random.Random(number)
    subject = chance.choice(SUBJECTS[chance.choice(list(SUBJECTS))])
    complaint = chance.choice(("is wrong", "has gone missing", "needs changing", "confuses me"))
    return f"Ticket {number}: my {subject} {complaint}{chance.choice(('.', ', please hurry.'))}"


def right_answer(state, question):
    """For a Stub: what the logged model said, at a confidence of 0.97."""
    if len(question.options) == 2:
        return question.options["hurry" not in str(state)], 0.97
    return team_of(str(state)), 0.97


def team_of(message):
    return next((team for team, subjects in SUBJECTS.items() if any(word in message for word in subjects)), "account")


def call(number, site, system, reply, message=None):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": message or message_of(number)}]
    usage = {"prompt_tokens": 400, "completion_tokens": 2}
    return {"task_id": f"t{number}", "site": site, "messages": messages, "output": reply, "usage": usage}


def calls_of(number, urgency=False):
    message = message_of(number)
    yield call(number, "router", ROUTER, team_of(message))
    if urgency:
        yield call(number, "urgency", URGENT, "yes" if "hurry" in message else "no")


def write_log(path, numbers, urgency=False):
    return write_lines(path, (entry for number in numbers for entry in calls_of(number, urgency)))


def write_settings(folder, **settings):
    """JSON is YAML."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.yaml").write_text(json.dumps(settings))


STUDENT = {"student": {"api": "student", "encoder": "none"}}


def stub_candidate(url, **more):
    return {"small": {"api": "systemone", "url": url, "model": "stub-1", "price_in": 0, "price_out": 0, **more}}


def cases_asked(stub):
    """A stub's requests, less those that only probe it or ask for its version."""
    return sum("Ticket" in str(body) for body in stub.bodies)
