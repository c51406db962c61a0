"""Puts the example harness into a study, as files that can be read and changed."""

import json
from importlib.resources import files
from typing import Any

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.errors import InputError
from jc_pipeline.demo.agent import MAIN_MODEL, PRICE_IN, PRICE_OUT, run_agent
from jc_pipeline.demo.travellers import Traveller, travellers
from jc_pipeline.study.folder import Study

TASKS = 1300
_HARNESS = "harness/travel.py"


def set_up_harness_demo(study: Study, tasks: int = TASKS) -> None:
    """A study that already has the example keeps it, with any changes."""
    if harness := study.settings.harness:
        if harness.path != _HARNESS:
            raise InputError(f"{study.root} has a harness of its own. Give the demo another folder with --study.")
        return
    for name in ("travel.py", "stand_ins.py"):
        write_atomically(study.root / "harness" / name, files(__package__).joinpath(name).read_bytes())
    lines = (json.dumps(_task(traveller)) + "\n" for traveller in travellers(tasks, seed=1))
    write_atomically(study.root / "harness" / "tasks.jsonl", "".join(lines))
    stand_in = {"api": "python", "path": "harness/stand_ins.py"}
    with study.editing_settings() as settings:
        settings["synthetic"] = True
        small = stand_in | {"model": "stand-in-small-model", "price_in": 0.05, "price_out": 0.2}
        settings.setdefault("candidates", {})["small"] = small
        settings["harness"] = {
            "path": _HARNESS,
            "llm": stand_in | {"model": MAIN_MODEL, "price_in": PRICE_IN, "price_out": PRICE_OUT},
            "arms": {
                "menu": {"kind": "menu", "decider": "small"},
                "hybrid": {"kind": "hybrid", "decider": "small", "tau": 0.9},
            },
            "holdout": 0.5,
            "keep": [],
        }


def _task(traveller: Traveller) -> dict[str, Any]:
    steps = list(run_agent(traveller))
    prices = {price for step in steps if step.name.startswith("search_") for price in json.loads(step.output)}
    affordable = {price: price <= (traveller.budget or 0) for price in sorted(prices)}
    either_desk = "whole trip" in traveller.message
    return {
        "id": traveller.id,
        "message": traveller.message,
        "city": traveller.city,
        "expected": {
            **({} if either_desk else {"desk": traveller.desk}),
            "shown": [price for price, fits in affordable.items() if fits],
            "booked": any(step.name == "book" for step in steps),
        },
        "truth": {
            "triage": None if either_desk else traveller.desk,
            "may_book": traveller.wants_booking,
            "show_offer": affordable,
        },
    }
