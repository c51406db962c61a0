"""The synthetic shop agent as a harness, and its stand-in main model."""

import json
from functools import cache

from jc_pipeline.demo import shop
from jc_pipeline.demo.agent import MAIN_MODEL, PRICE_IN, PRICE_OUT
from jc_pipeline.demo.shop_model import main_model
from jc_pipeline.demo.shoppers import shoppers
from jc_pipeline.router.exchange import message_in, request_in, wire_call, wire_message

_shoppers = cache(shoppers)


def run(task, ctx):
    visit = shop.Visit(_shoppers(*task["among"])[task["number"]])
    while not visit.done:
        visit.step(message_in(ctx.llm.reply(**wire_call(visit.request))))
    return visit.score


def score(task, output):
    return output


def chat(request):
    reply = wire_message(main_model(request_in(request)))
    sent = shop.tokens_in(request["tools"]) + sum(map(shop.tokens_in, request["messages"]))
    usage = {"prompt_tokens": sent, "completion_tokens": shop.tokens_in(reply)}
    return {"choices": [{"message": reply}], "usage": usage}


def add_harness(study, count, most_orders=4):
    """Its tasks are in no log, and all are kept back to verify on."""
    tasks = ({"id": f"fresh-{number}", "number": number, "among": [count, 1, most_orders]} for number in range(count))
    (study.root / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
    llm = {"api": "python", "path": __file__, "model": MAIN_MODEL, "price_in": PRICE_IN, "price_out": PRICE_OUT}
    with study.editing_settings() as settings:
        settings["harness"] = {"path": __file__, "tasks": "tasks.jsonl", "llm": llm, "holdout": 1}
