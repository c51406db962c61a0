"""Synthetic call logs, and studies made from them."""

import itertools
import json
import random

from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.traces.importing import import_exports

_FILES = itertools.count()
_OPENERS = ("Hello, ", "Hi there. ", "", "Quick one: ", "Sorry to bother you, ", "Good morning! ")
_THINGS = ("kettle", "invoice", "account", "parcel", "router", "subscription", "lamp", "password", "ticket", "desk")
_TROUBLES = ("never came", "looks wrong", "stopped working", "was charged twice", "is locked", "needs changing")


def message(number):
    """What some customer wrote. No two are the same."""
    draw = random.Random(number)
    return f"{draw.choice(_OPENERS)}my {draw.choice(_THINGS)} {draw.choice(_TROUBLES)} (ref {7000 + number})"


def call(task, site, system, user, reply, **request):
    messages = [{"role": "system", "content": system}] if system else []
    messages += user if isinstance(user, list) else [{"role": "user", "content": user}]
    if not isinstance(reply, str | dict):
        calls = [
            {
                "id": f"call_{task:09}{name}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(given)},
            }
            for name, given in reply
        ]
        reply = {"role": "assistant", "content": None, "tool_calls": calls}
    elif isinstance(reply, dict):
        reply = json.dumps(reply)
    answer = reply if isinstance(reply, dict) else {"role": "assistant", "content": reply}
    record = {
        "task_id": f"t{task}",
        "request": {"model": "main", "messages": messages, **request},
        "response": {"choices": [{"message": answer}], "usage": {"prompt_tokens": 100, "completion_tokens": 10}},
    }
    return record | {"site": site} if site else record


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": f"Runs {name}.", "parameters": parameters}}


def schema(**properties):
    return {
        "type": "json_schema",
        "json_schema": {"name": "out", "schema": {"type": "object", "properties": properties}},
    }


def write_log(folder, calls):
    path = folder / f"calls-{next(_FILES)}.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in calls), encoding="utf-8")
    return path


def imported(study, calls):
    import_exports(study, [write_log(study.root.parent, calls)])
    return detect_choices(study)


def routed(numbers, options=("billing", "shipping", "other"), system=None, site="router"):
    system = system or f"Route the customer's message. Reply with exactly one of: {', '.join(options)}"
    return [call(number, site, system, message(number), options[number % len(options)]) for number in numbers]
