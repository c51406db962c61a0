"""100,000 mixed chat calls, while the policy is replaced and the recorder is killed."""

import asyncio
import json
import random
from collections import Counter

import aiohttp
import psutil
import uvloop
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.dialects.replies import read_reply
from jc_pipeline.core.dialects.sse import reply_body
from jc_pipeline_tests.benchmarks.chat_load import PATHS, exported_policy, reply_to, request_of, upstream
from jc_pipeline_tests.benchmarks.measure import Figure
from jc_pipeline_tests.commands import Jcp, wait_until
from jc_pipeline_tests.live.main_model import TOPICS
from jc_pipeline_tests.proxy.proxying import shadowing

STAGES, CONNECTIONS = 10, 8
_TYPES = {
    "chat": (ChatCompletion, ChatCompletionChunk),
    "responses": (Response, ResponseStreamEvent),
    "messages": (Message, RawMessageStreamEvent),
}
_VALIDATORS = {api: [TypeAdapter(kind) for kind in kinds] for api, kinds in _TYPES.items()}


def _is_valid(api, stream, content, media_type):
    """By the official clients' own types, and with one of the options in it."""
    events = [line[6:] for line in content.splitlines() if line.startswith(b"data: {")] if stream else [content]
    try:
        for event in events:
            _VALIDATORS[api][stream].validate_json(event)
        return read_reply(reply_body(content, media_type)).content in TOPICS
    except ValueError:
        return False


async def _stage(url, numbers, counts, midway):
    async def client(session):
        for number in pending:
            if number == numbers[len(numbers) // 2]:
                midway()
            dice = random.Random(-number)
            api, stream, routable = dice.choice(list(PATHS)), dice.random() < 0.5, dice.random() < 0.4
            body = request_of(api, number, stream, routable=routable, size=6000 if routable else 2000)
            headers = {"Authorization": "Bearer k", "X-Number": str(number), "Content-Type": "application/json"}
            async with session.post(url + PATHS[api], data=body, headers=headers) as reply:
                content = await reply.read()
            if "X-Jcp-Routed" in reply.headers:
                counts["routed" if routable and _is_valid(api, stream, content, reply.content_type) else "invalid"] += 1
            else:
                status, _, pieces = reply_to(api, number, stream)
                counts["relayed" if (reply.status, content) == (status, b"".join(pieces)) else "altered"] += 1

    pending = iter(numbers)
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(CONNECTIONS)))


def run(folder, quick):
    def disturb():
        if stage % 2:
            exported = json.loads(file.read_text())
            for rule in exported["rules"].values():
                rule["threshold"] += 1e-6
            write_atomically(file, json.dumps(exported))
        elif stage % 4 == 2:
            for recorder in relay.children():
                recorder.kill()

    each, counts, memory, policies = (2000 if quick else 100_000) // STAGES, Counter(), [], set()
    file = exported_policy(Jcp(folder / "proven")) / "policy.json"
    # The stand-in's replies hold no option, so any audit would rightly switch routing off.
    route = ("--route", file, "--audit-rate", 0)
    with upstream() as port, shadowing(Jcp(folder / "live"), "--upstream", f"http://127.0.0.1:{port}", *route) as proxy:
        relay = psutil.Process(proxy.process.pid)
        for stage in range(STAGES):
            uvloop.run(_stage(proxy.url, range(1000 + stage * each, 1000 + (stage + 1) * each), counts, disturb))
            memory.append(relay.memory_info().rss / 2**20)
            policies.add(wait_until(lambda: (health := proxy.health())["recording"] and health)["policy"])
        health, restarts = proxy.stop(), proxy.log.count("started again")
    yield Figure("Routed replies, valid", counts["routed"], "calls", f"{counts['invalid']} invalid (target 0)")
    yield Figure(
        "Relayed replies, byte for byte", counts["relayed"], "calls", f"{counts['altered']} altered (target 0)"
    )
    yield Figure("Policies routed by", len(policies), "", f"{restarts} recorders killed, {health['faults']} faults")
    yield Figure(
        "The relay's memory at the end", memory[-1], "MB", "by tenths: " + " ".join(f"{mb:.0f}" for mb in memory)
    )
