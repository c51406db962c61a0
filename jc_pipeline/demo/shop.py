"""A synthetic tool-using agent: a shop's support desk, which can be logged or run live with any model."""

import json
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from jc_pipeline.core.calls import ChatRequest, Message, Tool, ToolCall
from jc_pipeline.demo.agent import MAIN_MODEL, PRICE_IN, PRICE_OUT
from jc_pipeline.demo.shop_model import ASKS_AGAIN, ASKS_TO_CONFIRM, ASKS_WHO, SLIPS, main_model
from jc_pipeline.demo.shoppers import COLOURS, ITEMS, REASONS, Shopper, shoppers
from jc_pipeline.router.exchange import wire_call

MOST_STEPS, SITE = 30, "support_desk"
SYSTEM = (
    "You are the support desk of a shop. Find the customer's account before anything else, and then the order that "
    "they mean. A pending order can be cancelled, a shipped one tracked, and a delivered one returned or exchanged. "
    "Ask before you change anything."
)


def _tool(name: str, description: str, *texts: str, **enums: list[str]) -> Tool:
    fields = {key: {"type": "string"} for key in texts} | {key: {"enum": values} for key, values in enums.items()}
    return Tool(name, description, {"type": "object", "properties": fields, "required": list(fields)})


_READING = [
    _tool("find_customer_by_email", "Finds a customer's id.", "email"),
    _tool("find_customer_by_name", "Finds a customer's id.", "first_name", "last_name", "postcode"),
    _tool("get_customer", "Gets an account and its orders.", "customer_id"),
    _tool("get_order", "Gets an order.", "order_id"),
    _tool("get_shipment", "Gets the whereabouts of a parcel.", "tracking"),
    _tool("get_product", "Gets the colours of a product.", "product_id"),
    _tool("search_help", "Searches the help pages.", "query"),
]
LOOK_UPS = frozenset(tool.name for tool in _READING)
TOOLS = [
    *_READING,
    _tool("cancel_order", "Cancels a pending order.", "order_id", reason=list(REASONS)),
    _tool("return_order", "Starts a return.", "order_id"),
    _tool("exchange_order", "Sends another colour.", "order_id", colour=list(COLOURS)),
]


class Visit:
    """One task. Send `request` to a model and give its reply to `step`, until `done`."""

    def __init__(self, shopper: Shopper) -> None:
        self.shopper, self.done = shopper, False
        self.messages = [Message("system", SYSTEM), Message("user", shopper.opening)]
        self._calls: list[ToolCall] = []
        self._steps = 0

    @property
    def request(self) -> ChatRequest:
        return ChatRequest(list(self.messages), TOOLS)

    def step(self, reply: Message) -> None:
        self.messages.append(reply)
        self._calls += reply.tool_calls
        self._steps += 1
        for call in reply.tool_calls:
            self.messages.append(Message("tool", json.dumps(self.use(call)), tool_call_id=call.id))
        if not reply.tool_calls and (answer := self._answer(reply.content)):
            self.messages.append(Message("user", answer))
        self.done = self.messages[-1] is reply or self._steps >= MOST_STEPS

    def _answer(self, text: str) -> str | None:
        chance = random.Random(f"{self.shopper.id}/{self._steps}")
        if text.endswith(ASKS_WHO):
            return self.shopper.identity
        if text.endswith(ASKS_TO_CONFIRM) and not self.shopper.confirms:
            return chance.choice(("No, leave it.", "No thanks, I have changed my mind."))
        if text.endswith((ASKS_TO_CONFIRM, ASKS_AGAIN)):
            return chance.choice(("Yes.", "Yes please!", "Sure.", "That's fine.", "OK, thanks."))
        return None

    def use(self, call: ToolCall) -> dict[str, Any]:
        """A tool's result."""
        shopper = self.shopper
        given = " ".join(str(value) for _, value in sorted(call.arguments.items()))
        account = {"customer_id": shopper.customer_id}
        results: dict[tuple[str, str], dict[str, Any]] = {
            ("find_customer_by_email", shopper.email): account,
            ("find_customer_by_name", f"{shopper.name} {shopper.postcode}"): account,
            ("get_customer", shopper.customer_id): {"name": shopper.name, "orders": [one.id for one in shopper.orders]},
            ("search_help", given): {"text": "Anything delivered can go back within 30 days."},
        }
        for order in shopper.orders:
            product, days = f"P{4100 + 7 * ITEMS.index(order.item)}", int(order.tracking[-1]) + 2
            fields = {"status": order.status, "item": order.item, "colour": order.colour, "product_id": product}
            results["get_order", order.id] = {"order_id": order.id, **fields, "tracking": order.tracking}
            results["get_shipment", order.tracking] = {"place": "at the depot" if days > 4 else "nearby", "days": days}
            results["get_product", product] = {"item": order.item, "colours": list(COLOURS)}
            if call.name not in LOOK_UPS and call.arguments.get("order_id") == order.id:
                return {"done": True}
        return results.get((call.name, given), {"error": "not found"})

    @property
    def score(self) -> float:
        """1 if exactly the right change was made, and the last words are about the right order."""
        shopper, order = self.shopper, self.shopper.order
        is_due = shopper.confirms and order.status == ("pending" if shopper.wish == "cancel" else "delivered")
        wanted = [(f"{shopper.wish}_order", {order.id, shopper.detail or order.id})] if is_due else []
        made = [(call.name, set(call.arguments.values())) for call in self._calls if call.name not in LOOK_UPS]
        return float(made == ([] if shopper.wish == "track" else wanted) and order.id in self.messages[-1].content)


def serve(shopper: Shopper, model: Callable[[ChatRequest], Message] = main_model) -> Visit:
    visit = Visit(shopper)
    while not visit.done:
        visit.step(model(visit.request))
    return visit


def conversations(count: int, seed: int = 0, most_orders: int = 4, slips: float = SLIPS) -> Iterator[dict[str, Any]]:
    """Records that `jcp import` reads, one to a line."""
    tools = wire_call(ChatRequest(tools=TOOLS))["tools"]
    for shopper in shoppers(count, seed, most_orders):
        visit = serve(shopper, partial(main_model, slips=slips))
        turns, sent = wire_call(visit.request)["messages"], tokens_in(tools)
        for turn in turns:
            size = tokens_in(turn)
            if turn["role"] == "assistant":
                turn["usage"] = {"prompt_tokens": sent, "completion_tokens": size}
                turn["cost"] = (sent * PRICE_IN + size * PRICE_OUT) / 1e6
            sent += size
        record = {"task_id": shopper.id, "site": SITE, "model": MAIN_MODEL, "tools": tools}
        yield record | {"messages": turns, "reward": visit.score}


def tokens_in(part: Any) -> int:
    """Made up: a quarter of the characters."""
    return len(json.dumps(part)) // 4
