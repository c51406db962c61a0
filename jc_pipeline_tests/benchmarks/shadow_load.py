"""A stand-in upstream and a load generator for the decision API, on loopback."""

import asyncio
import json
import re
import time

import uvloop

from jc_pipeline_tests.benchmarks.raw_http import read_message, serve, serving

_TICKET = re.compile(rb"Ticket (\d+)")
_OPTIONS = ("billing", "shipping", "passwords")
_TEAM = {"type": "choice", "instructions": "Which team should take this?", "criteria": dict.fromkeys(_OPTIONS)}
_STATE = "Ticket %d: " + "my parcel has not come, and I was charged twice for it. " * 6
_REQUEST = json.dumps({"model": "jev-latest", "state": _STATE, "questions": {"team": _TEAM}}).encode()


def _reply_picking(pick):
    shares = {option: 0.9 if option == pick else 0.05 for option in _OPTIONS}
    answer = {"type": "choice", "choice": pick, "probabilities": shares, "confidence": 0.85}
    usage = {"input_tokens": 120, "output_tokens": 4}
    return json.dumps({"model": "jev-1.13.0", "answers": {"team": answer}, "usage": usage, "x_ticket": "%d"}).encode()


_REPLIES = [_reply_picking(option) for option in _OPTIONS]


def reply_to(ticket):
    return _REPLIES[ticket % len(_REPLIES)] % ticket


async def _load(port, tickets, connections):
    latencies, damaged, tickets = [], 0, iter(tickets)
    head = (
        b"POST /v1/systemone HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer k\r\nContent-Type: application/json"
    )

    async def client():
        nonlocal damaged
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for ticket in tickets:
            body, started = _REQUEST % ticket, time.perf_counter()
            writer.write(b"%s\r\nContent-Length: %d\r\n\r\n%s" % (head, len(body), body))
            _, reply = await read_message(reader)
            latencies.append(time.perf_counter() - started)
            damaged += reply != reply_to(ticket)
        writer.close()

    await asyncio.wait_for(asyncio.gather(*(client() for _ in range(connections))), timeout=150)
    return latencies, damaged


def load(port, tickets, connections=1):
    """Each request's seconds, and how many replies were not the upstream's very bytes."""
    return uvloop.run(_load(port, tickets, connections))


def upstream():
    return serving(__name__)


def _respond(_head, asked):
    ticket = _TICKET.search(asked)
    body = reply_to(int(ticket[1]) if ticket else 0)
    return [b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)]


if __name__ == "__main__":
    serve(_respond)
