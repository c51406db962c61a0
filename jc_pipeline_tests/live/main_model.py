"""A stand-in main model on loopback. It speaks the three chat APIs, and refuses a next turn as their providers do."""

import gzip
import json
import random
import re
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from jc_pipeline_tests.student.tickets import ENDINGS, OPENINGS

DESK = json.loads((Path(__file__).parent / "programs/desk.json").read_text())
KEY = "sk-the-desks-own-key"
TOPICS = {"billing": "invoice charge", "delivery": "parcel courier", "login": "password lock"}
TOOL_OF = dict(zip(TOPICS, DESK["tools"], strict=True))
USD_PER_CALL = (200 * 2 + 10 * 10) / 1e6
SETTINGS = """\
task_partitions: 0
budget: 0.1
price_in: 2
price_out: 10
candidates:
  student: {api: student, encoder: none}
"""


def ticket(number):
    """Its text and team. One in twenty names no topic, so that its team is a guess."""
    dice = random.Random(number)
    team = dice.choice(list(TOPICS))
    topic = "thing" if number % 20 == 7 else TOPICS[team]
    return f"{dice.choice(OPENINGS)} {topic} {dice.choice(ENDINGS)} (ref {number})", team


def tickets(numbers):
    return [ticket(number)[0] for number in numbers]


def is_urgent(text):
    return "today" in text or "missing" in text


class Refused(Exception):
    pass


def require(condition, why):
    if not condition:
        raise Refused(why)


def text_in(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


class MainModel(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.refusals, self.requests = 0, [], []
        self.key, self.drifted = KEY, False
        self._responses, self._items = {}, {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_error):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_where):
        """A client may hang up."""

    def think(self, system, text, has_result):
        """The reply's text, or the tool to call."""
        team = ticket(int(re.search(r"ref (\d+)", text)[1]))[1]
        team = "login" if self.drifted and team == "billing" else team
        if "team" in system:
            return f"{team.capitalize()}.", None
        if "complaint" in system:
            return json.dumps({"reason": f"They wrote: {text}", "urgent": is_urgent(text)}), None
        return (
            (f"Thank you for writing that {text}. We have looked into it.", None) if has_result else ("", TOOL_OF[team])
        )

    def chat(self, body):
        waiting = set()
        for turn in body["messages"]:
            if turn["role"] == "tool":
                require(turn["tool_call_id"] in waiting, "a tool result answers no call")
                waiting.remove(turn["tool_call_id"])
                continue
            require(not waiting, "a tool call has no result")
            for call in turn.get("tool_calls") or ():
                require(len(call["id"]) <= 40, "a call's id is too long")
                require("gemini-3" not in body["model"] or call.get("extra_content"), "a thought signature is missing")
                waiting.add(call["id"])
        system, user = (text_in(turn["content"]) for turn in body["messages"][:2])
        text, tool = self.think(system, user, body["messages"][-1]["role"] == "tool")
        call = {"id": _id("call_"), "type": "function", "function": {"name": tool, "arguments": "{}"}}
        message = {"role": "assistant", "content": text or None} | ({"tool_calls": [call]} if tool else {})
        head = {"id": _id("chatcmpl-"), "created": 1, "model": body["model"]}
        end = {"index": 0, "finish_reason": "tool_calls" if tool else "stop"}
        usage = {"usage": {"prompt_tokens": 200, "completion_tokens": 10, "total_tokens": 210}}
        if not body.get("stream"):
            return head | usage | {"object": "chat.completion", "choices": [end | {"message": message}]}
        deltas = [{"role": "assistant", "content": text[:3]}, {"content": text[3:]}]
        if tool:
            opened = call | {"index": 0, "function": {"name": tool, "arguments": "{"}}
            rest = {"index": 0, "function": {"arguments": "}"}}
            deltas = [{"role": "assistant", "tool_calls": [opened]}, {"tool_calls": [rest]}]
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas] + [
            {"choices": [end | {"delta": {}}]}
        ]
        chunks += [usage | {"choices": []}] * bool((body.get("stream_options") or {}).get("include_usage"))
        return [head | chunk | {"object": "chat.completion.chunk"} for chunk in chunks] + ["[DONE]"]

    def responses(self, body):
        previous, given = body.get("previous_response_id"), body["input"]
        require(previous is None or previous in self._responses, "previous_response_not_found")
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        require(all(item["id"] in self._items for item in given if item.get("id")), "an item was not found")
        given = [self._items[item["id"]] if item.get("type") == "item_reference" else item for item in given]
        items = [*self._responses.get(previous, ()), *given]
        called, answered = (
            [item["call_id"] for item in items if item.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        require(called == answered, "calls and their outputs do not pair up")
        texts = {item["role"]: text_in(item["content"]) for item in reversed(items) if "role" in item}
        text, tool = self.think(body.get("instructions") or texts["system"], texts["user"], bool(answered))
        part = {"type": "output_text", "text": text, "annotations": []}
        item = {"type": "message", "id": _id("msg_"), "role": "assistant", "content": [part], "status": "completed"}
        if tool:
            item = {"type": "function_call", "id": _id("fc_"), "call_id": _id("call_"), "name": tool, "arguments": "{}"}
        usage = {"input_tokens": 200, "output_tokens": 10, "total_tokens": 210}
        usage |= {"input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
        usage |= {"output_tokens_details": {"reasoning_tokens": 0}}
        reply = {"id": _id("resp_"), "object": "response", "created_at": 1, "model": body["model"], "error": None}
        reply |= {"status": "completed", "output": [item], "usage": usage, "tools": body.get("tools", [])}
        reply |= {"parallel_tool_calls": True, "tool_choice": "auto", "previous_response_id": previous}
        if body.get("store") is not False:
            self._responses[reply["id"]], self._items[item["id"]] = [*items, item], item
        if not body.get("stream"):
            return reply
        events = [
            {"type": "response.created", "response": reply | {"status": "in_progress", "output": [], "usage": None}},
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": reply},
        ]
        return [event | {"sequence_number": number} for number, event in enumerate(events)]

    def input_tokens(self, body):
        self.responses(body)
        return {"object": "response.input_tokens", "input_tokens": 200}

    def messages(self, body):
        waiting, thinks = [], (body.get("thinking") or {}).get("type") == "enabled"
        for turn in body["messages"]:
            blocks = turn["content"] if isinstance(turn["content"], list) else []
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            require(results == waiting, "tool_use and tool_result blocks do not pair up")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            require(all(re.fullmatch(r"[\w-]+", each) for each in waiting), "a tool_use id has other characters")
            require(not (thinks and waiting) or blocks[0]["type"] == "thinking", "a thinking block must come first")
            require(all(block["text"] for block in blocks if block["type"] == "text"), "a text block is empty")
        text, tool = self.think(text_in(body["system"]), text_in(body["messages"][0]["content"]), bool(results))
        block = (
            {"type": "tool_use", "id": _id("toolu_"), "name": tool, "input": {}}
            if tool
            else {"type": "text", "text": text}
        )
        thoughts = [{"type": "thinking", "thinking": "Hm.", "signature": "signed"}] * thinks
        reply = {"id": _id("msg_"), "type": "message", "role": "assistant", "model": body["model"]}
        end = {"stop_reason": "tool_use" if tool else "end_turn", "stop_sequence": None}
        if not body.get("stream"):
            return reply | end | {"content": [*thoughts, block], "usage": {"input_tokens": 200, "output_tokens": 10}}
        delta = {"type": "input_json_delta", "partial_json": "{}"} if tool else {"type": "text_delta", "text": text}
        return [
            {
                "type": "message_start",
                "message": reply | {"content": [], "usage": {"input_tokens": 200, "output_tokens": 1}},
            },
            {"type": "content_block_start", "index": 0, "content_block": block if tool else block | {"text": ""}},
            {"type": "ping"},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": end, "usage": {"output_tokens": 10}},
            {"type": "message_stop"},
        ]


def _id(prefix):
    return prefix + uuid.uuid4().hex[:24]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *_line):
        pass

    def do_POST(self):
        model, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model.requests.append((self.path, dict(self.headers), body))
        if model.key not in (self.headers["X-Api-Key"], self.headers.get("Authorization", "").removeprefix("Bearer ")):
            return self._send(401, {"error": {"message": "wrong key"}})
        try:
            reply = getattr(model, self.path.replace("/completions", "").rpartition("/")[2])(body)
        except Refused as why:
            model.refusals.append(str(why))
            return self._send(400, {"error": {"message": str(why)}})
        model.calls += 1
        return self._send(200, reply)

    def _send(self, status, reply):
        self.send_response(status)
        if isinstance(reply, dict):
            content = json.dumps(reply).encode()
            self.send_header("Content-Type", "application/json")
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                content = gzip.compress(content, 1)
                self.send_header("Content-Encoding", "gzip")
        else:
            names = (f"event: {each['type']}\n" if "type" in each else "" for each in reply)
            data = (each if isinstance(each, str) else json.dumps(each) for each in reply)
            content = "".join(f"{name}data: {each}\n\n" for name, each in zip(names, data, strict=True)).encode()
            self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(content)
