"""Rules that stand in for two models, so that the example needs no key or server. Their token counts are made up.

The main one is always right. The small one misjudges 3 offers in 100, and is less sure of those.
"""

import json
import random
import re
from typing import Any

_DESK_WORDS = {
    "change_booking": "my booking|reservation|reschedule|needs new dates",
    "flights": "flight|fares|fly|plane|whole trip",
    "hotels": "hotel|stay|room|guesthouse|accommodation",
    "advice": "",
}
_MISJUDGED = 0.03


def evaluate(request: dict[str, Any]) -> dict[str, Any]:
    state = request["state"] if isinstance(request["state"], str) else json.dumps(request["state"])
    small = "small" in request["model"]
    answers = {name: _answer(state, question, small) for name, question in request["questions"].items()}
    return {"answers": answers, "usage": {"input_tokens": len(json.dumps(request)) // 4, "output_tokens": 1}}


def chat(request: dict[str, Any]) -> dict[str, Any]:
    prompt = request["messages"][-1]["content"]
    reply = f"Thanks for getting in touch! {prompt.rpartition('Notes: ')[2]}"
    usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": len(reply) // 4}
    return {"choices": [{"message": {"role": "assistant", "content": reply}}], "usage": usage}


def _answer(state: str, question: dict[str, Any], small: bool) -> dict[str, Any]:
    chance = random.Random(state)
    sure = chance.uniform(0.86, 1) if small else 1.0
    budget, *prices = [int(amount) for amount in re.findall(r"\$(\d+)", state)] or [0]
    affordable = any(price <= budget for price in prices)
    if question["type"] == "noul":
        yes = affordable if prices else bool(re.search("Go ahead|Just book|reserve it", state))
        if small and prices and chance.random() < _MISJUDGED:
            yes, sure = not yes, chance.uniform(0.55, 0.88)
        return {"type": "noul", "noul": sure if yes else 1 - sure}
    options = list(question["criteria"])
    if "show_options" in options:
        picked = "show_options" if affordable else "search_again"
    elif "advice" not in options:
        picked, sure = chance.choice(options), 1 / len(options)  # it knows nothing of the shop, and guesses
    else:
        picked = next(desk for desk, words in _DESK_WORDS.items() if re.search(words, state, re.IGNORECASE))
    shares = {option: sure if option == picked else (1 - sure) / (len(options) - 1) for option in options}
    return {"type": "choice", "choice": picked, "probabilities": shares}
