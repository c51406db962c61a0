"""A synthetic tool-using agent through `jcp run`, and then live on fresh tasks: does the report hold?"""

import re

from jc_pipeline.core.agreement import agrees
from jc_pipeline.demo import shop
from jc_pipeline.demo.shop_model import main_model
from jc_pipeline.demo.shoppers import shoppers
from jc_pipeline.router.exchange import message_in
from jc_pipeline.router.live.trial import LIVE_SHARE
from jc_pipeline.router.router import Router
from jc_pipeline.study.folder import Study
from jc_pipeline_tests.benchmarks.measure import Figure
from jc_pipeline_tests.benchmarks.shop_harness import add_harness
from jc_pipeline_tests.commands import Jcp
from jc_pipeline_tests.rows import row, write_lines

CHOICE = "support_desk.tool"


def run(folder, quick):
    yield from live(Jcp(folder / "live"), 2000, 500)
    if not quick:
        yield from asked_for(Jcp(folder / "small"))


def live(jcp, logged, fresh):
    jcp("run", write_lines(jcp.folder / "log.jsonl", shop.conversations(logged)), "--approve", "all")
    study = Study.open(jcp.study)
    report = row(study, "savings")
    spared = report["calls_per_1000_tasks"] / report["main_calls_per_1000_tasks"]
    yield Figure(f"calls spared, proven on {logged:,} synthetic tasks", 100 * spared, "%", "target 40%")
    jcp("export")
    with Router(study.root / "policy", audit_rate=0) as router:
        differed = [flag for shopper in shoppers(fresh, 1) for flag in served(router, shopper)[1]]
    yield Figure(f"of {len(differed):,} replies routed live, differed", 100 * sum(differed) / len(differed), "%", "5%")
    add_harness(study, fresh)
    jcp("run", "--verify")
    score = row(study, "comparisons", arm="policy", metric="score")
    yield Figure(f"task score on {fresh} fresh tasks", score["value"], "", f"{score['baseline']}: {score['verdict']}")
    for metric, unit in (("main_calls", "calls"), ("cost_usd", "usd")):
        saved, told = (
            -1000 * row(study, "comparisons", arm="policy", metric=metric)["difference"],
            report[f"{unit}_per_1000_tasks"] / LIVE_SHARE,  # a harness has no audit or holdout
        )
        yield Figure("saved live per 1,000 tasks", saved, unit, f"the report's {told:,.2f}: {saved / told - 1:+.1%}")


def served(router, shopper):
    """The visit and, for each routed reply, whether it differs from what the main model would have done from there."""
    visit, differed = shop.Visit(shopper), []
    while not visit.done:
        request = visit.request
        decision = router.decide(CHOICE, request=request, main=lambda r=request: main_model(r), task_id=shopper.id)
        reply = message_in(decision.reply)
        if decision.routed:
            differed.append(not agrees(reply, _left_alone(visit), shop.LOOK_UPS))
        visit.step(reply)
    return visit, differed


def _left_alone(visit):
    other = shop.Visit(visit.shopper)
    other.messages = list(visit.messages)
    while not other.done:
        yield (reply := main_model(other.request))
        other.step(reply)


def asked_for(jcp):
    printed = jcp("run", write_lines(jcp.folder / "few.jsonl", shop.conversations(100)), "--approve", "all").stdout
    more = int(re.search(r"Import about ([\d,]+) more", " ".join(printed.split()))[1].replace(",", ""))
    jcp("run", write_lines(jcp.folder / "more.jsonl", shop.conversations(more, seed=2)))
    verdict = row(Study.open(jcp.study), "verdicts", choice_id=CHOICE)["verdict"]
    yield Figure("more tasks asked for, after 100", more, "tasks", f"with those: {verdict}")
