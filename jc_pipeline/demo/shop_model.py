"""The shop agent's "main model": noisy rules that stand in for a language model, and see only the request."""

import json
import random
import re
from typing import Any

from jc_pipeline.core.calls import ChatRequest, Message, ToolCall
from jc_pipeline.core.digest import digest
from jc_pipeline.demo.shoppers import COLOURS, ITEMS, REASONS, WISHES

ASKS_WHO, ASKS_TO_CONFIRM, ASKS_AGAIN = "name and postcode?", "Shall I go ahead?", "Is that right?"
SLIPS = 0.015  # the share of calls in which it asks the customer again, for no reason
_NEEDS = {"track": "shipped", "cancel": "pending", "return": "delivered", "exchange": "delivered"}
_WRITES = {"cancel": "cancel_order", "return": "return_order", "exchange": "exchange_order"}
_CUES = {
    wish: re.compile("|".join(re.sub(r"\\\{\w*\\\}", ".+", re.escape(wording)) for wording in wordings), re.I)
    for wish, wordings in WISHES.items()
}
_COURTESIES = ("Thanks for waiting.", "Right.", "I see.", "Of course.", "Happy to help.", "Let me see.")
_TOPICS = ("return policy", "how to return", "returns window", "refund rules", "sending back", "return label")


def main_model(request: ChatRequest, slips: float = SLIPS) -> Message:
    """The same request gets the same reply. Some whims last a whole task, and others one call."""
    return _Thinking(request).reply(slips)


class _Thinking:
    def __init__(self, request: ChatRequest) -> None:
        self.messages = messages = request.messages
        self.said = [message.content for message in messages if message.role == "user"]
        self.chance, self.habit = random.Random(digest(len(messages), self.said)), random.Random(self.said[0])
        calls = {call.id: call for message in messages for call in message.tool_calls}
        self.results = [(calls[one.tool_call_id], json.loads(one.content)) for one in messages if one.role == "tool"]
        self.wish = next(wish for wish, cue in _CUES.items() if cue.search(self.said[0]))
        self.item = next(item for item in ITEMS if item in self.said[0])

    def got(self, tool: str) -> list[Any]:
        return [result for call, result in self.results if call.name.startswith(tool) and "error" not in result]

    def say(self, text: str) -> Message:
        return Message("assistant", f"{self.chance.choice(_COURTESIES)} {text}")

    def call(self, tool: str, *each: dict[str, Any]) -> Message:
        calls = [ToolCall(tool, arguments, f"call_{len(self.messages)}_{at}") for at, arguments in enumerate(each)]
        return Message("assistant", tool_calls=calls)

    def reply(self, slips: float) -> Message:
        if self.chance.random() < slips:
            return self.say(f"This is about the {self.item}. {ASKS_AGAIN}")
        if not (found := self.got("find_customer")):
            return self.identify()
        named = re.findall(r"A\d{7}", self.said[0])
        skips_account, at_once, backwards = (self.habit.random() < share for share in (0.1, 0.2, 0.06))
        order = next((order for order in self.got("get_order") if order["item"] == self.item), None)
        if order:
            return self.serve(order)
        if not (accounts := self.got("get_customer")) and not (named and skips_account):
            return self.call("get_customer", {"customer_id": found[0]["customer_id"]})
        seen = {order["order_id"] for order in self.got("get_order")}
        left = [{"order_id": one} for one in named or accounts[0]["orders"] if one not in seen]
        return self.call("get_order", *(left if at_once else left[-1:] if backwards else left[:1]))

    def identify(self) -> Message:
        tried = [call.arguments for call, _ in self.results]
        for text in reversed(self.said):
            email = re.search(r"[\w.]+@[\w.]+\w", text)
            name, postcode = re.search(r"(?:I'm|is|under) ([A-Z]\w+) ([A-Z]\w+)", text), re.search(r"\b\d{5}\b", text)
            if email and (arguments := {"email": email[0]}) not in tried:
                return self.call("find_customer_by_email", arguments)
            if name and postcode:
                arguments = {"first_name": name[1], "last_name": name[2], "postcode": postcode[0]}
                if arguments not in tried:
                    return self.call("find_customer_by_name", arguments)
        return self.say(f"To find your {self.item} I need your account. What is your email, or your {ASKS_WHO}")

    def serve(self, order: dict[str, Any]) -> Message:
        about = f"order {order['order_id']} ({order['colour']} {self.item})"
        if self.wish in _WRITES and any(call.name in _WRITES.values() for call, _ in self.results):
            return self.say(f"That is done for {about}. You will get an email about it.")
        if order["status"] != _NEEDS[self.wish]:
            return self.say(f"Your {about} is {order['status']}, so there is nothing that I can do for now.")
        if self.wish == "track":
            if shipments := self.got("get_shipment"):
                return self.say(f"Your {about} is {shipments[0]['place']}, {shipments[0]['days']} days away.")
            return self.call("get_shipment", {"tracking": order["tracking"]})
        if any(message.content.endswith(ASKS_TO_CONFIRM) for message in self.messages):
            if any(text.startswith("No") for text in self.said[1:]):
                return self.say(f"I have left {about} as it is.")
            return self.call(_WRITES[self.wish], {"order_id": order["order_id"], **self.detail()})
        if self.wish == "exchange" and not self.got("get_product"):
            return self.call("get_product", {"product_id": order["product_id"]})
        if self.wish == "return" and not self.got("search_help") and self.habit.random() < 0.6:
            return self.call("search_help", {"query": f"{self.chance.choice(_TOPICS)} {self.item}"})
        return self.say(f"I can {self.wish} {about}. {ASKS_TO_CONFIRM}")

    def detail(self) -> dict[str, str]:
        slips = self.chance.random() < 0.06
        if self.wish == "cancel":
            given = next(reason for reason, texts in REASONS.items() if any(text in self.said[0] for text in texts))
            return {"reason": self.chance.choice(list(REASONS)) if slips else given}
        if self.wish == "exchange":
            given = next(colour for colour in COLOURS if re.search(rf"\b{colour}\b", self.said[0]))
            return {"colour": self.chance.choice(COLOURS) if slips else given}
        return {}
