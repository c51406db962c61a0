"""The student that writes whole replies: how many calls of real agents it takes, and what it costs."""

import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from jc_pipeline.core.agreement import agrees, call_key, calls_in
from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.digest import digest
from jc_pipeline.demo import shop
from jc_pipeline.demo.shoppers import shoppers
from jc_pipeline.student.replies.examples import examples_in
from jc_pipeline.student.replies.fitting import fit
from jc_pipeline_tests.benchmarks.agent_runs import AGENTS, read_agent
from jc_pipeline_tests.benchmarks.measure import Figure, cost_of
from jc_pipeline_tests.benchmarks.tool_counts_peer import ToolCounts

FOLDS, BUDGET = 4, 0.05
TARGETS = {"tau2 retail": 38, "tau2 telecom": 50, "tau airline": 10, "WorkBench": 10}


def run(folder, quick):
    if samples := os.environ.get("JCP_SAMPLES"):
        for name in list(AGENTS)[: 2 if quick else None]:
            yield from shares(name, *read_agent(Path(samples) / AGENTS[name], folder / name))
    yield from costs(1000 if quick else 10_000)


def shares(name, examples, look_ups, writes):
    """The threshold is the loosest with 5% observed disagreement over the four folds, so these are not proofs."""
    tasks = sorted({example.task_id for example in examples}, key=lambda task: digest("fold", task))
    fold_of = {task: rank % FOLDS for rank, task in enumerate(tasks)}
    for setting, allowed in (("default", set()), ("writes allowed", writes)):
        ours, peers = [], []
        for fold in range(FOLDS):
            learnt = [example for example in examples if fold_of[example.task_id] != fold]
            student, peer = fit(learnt, look_ups, allowed).student, ToolCounts(learnt, look_ups | allowed)
            for example in examples:
                if fold_of[example.task_id] == fold:
                    ours.append(judged(*student.reply(example.request)[:2], example, look_ups))
                    peers.append(judged(*peer.reply(example.request), example, look_ups))
        taken = routed(ours)
        beside = [
            f"tool-to-tool counts {len(routed(peers)) / len(peers):.1%}",
            f"{sum(whole for *_, whole in taken) / len(ours):.1%} hold all of the very next reply",
            f"{len(routed(ours, 2 * BUDGET)) / len(ours):.1%} at 10%",
            *([f"target {TARGETS[name]}%"] if name in TARGETS else []),
        ]
        what = f"{name}, {setting}: routed of all {len(ours):,} calls"
        yield Figure(what, 100 * len(taken) / len(ours), "%", "; ".join(beside))


def judged(reply, confidence, example, look_ups):
    if reply is None:
        return None
    whole = set(map(call_key, calls_in(example.reply))) <= set(map(call_key, calls_in(reply)))
    return confidence, not agrees(reply, example.replies(), look_ups), whole


def routed(answers, budget=BUDGET):
    ranked = sorted(filter(None, answers), key=lambda answer: -answer[0])
    wrong = np.cumsum([differs for _, differs, _ in ranked])
    ends = [end for end in range(1, len(ranked) + 1) if end == len(ranked) or ranked[end][0] < ranked[end - 1][0]]
    return ranked[: max((end for end in ends if wrong[end - 1] <= budget * end), default=0)]


def shop_examples(count):
    visits = map(shop.serve, shoppers(count))
    return [example for visit in visits for example in examples_in(visit.shopper.id, visit.request, shop.LOOK_UPS)]


def costs(count):
    cost = cost_of([sys.executable, "-m", __name__, count])
    yield Figure(f"making and fitting {count:,} synthetic conversations", cost.cpu_s, "s of CPU", "target 300 s")
    yield Figure("its peak memory", cost.peak_mb, "MB", "target 2,000 MB")
    student = fit(shop_examples(200), shop.LOOK_UPS).student
    turns = [message for shopper in shoppers(200, 1) for message in shop.serve(shopper).messages[1:]]
    for size in (30, 60, 1000):
        ends = [end for end in range(size, len(turns)) if turns[end - 1].role != "assistant"][:200]
        requests = [ChatRequest(turns[end - size : end], shop.TOOLS) for end in ends]
        yield Figure(f"answering after {size:,} messages, median", answering_ms(student, requests), "ms", "target 5 ms")


def answering_ms(student, requests):
    times = []
    for request in requests:
        started = time.process_time()
        student.reply(request)
        times.append(1000 * (time.process_time() - started))
    return statistics.median(times)


if __name__ == "__main__":
    fit(shop_examples(int(sys.argv[1])), shop.LOOK_UPS)
