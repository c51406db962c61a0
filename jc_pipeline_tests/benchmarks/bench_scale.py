"""From export to report with a stub candidate: 1,000,000 steps in 100,000 tasks, a tenth of that, and 1% more."""

import json
import random
import subprocess
from datetime import datetime, timedelta

from jc_pipeline_tests.benchmarks.measure import Figure, cost_of
from jc_pipeline_tests.call_logs import calls_of, message_of, stub_candidate, write_settings
from jc_pipeline_tests.commands import JCP, Jcp
from jc_pipeline_tests.stub_server import stub_process

REVIEW = (
    'Is this article enough to answer the ticket? Reply in JSON: {"next": ..., "reason": ...}, '
    "where next is one of: search_again, answer"
)
WRITER = "Write a short, friendly reply to the ticket."


def generation(name, messages, output):
    usage = {"input": sum(len(message["content"]) for message in messages) // 4, "output": len(output) // 4 + 1}
    return {
        "type": "GENERATION",
        "name": name,
        "model": "gpt-4o",
        "input": messages,
        "output": output,
        "usageDetails": usage,
    }


def steps_of(number):
    """Ten synthetic steps: an agent span, three tools and six model calls, of which five make a choice."""
    chance, ticket = random.Random(number), message_of(number)
    yield {"type": "AGENT", "name": "support", "input": ticket}
    for call in calls_of(number, urgency=True):
        yield generation(call["site"], call["messages"], call["output"])
    for attempt in range(3):
        article = f"Article {chance.randrange(10**6)} explains step {chance.randrange(99)} of the process in detail."
        yield {"type": "TOOL", "name": "search", "input": {"query": ticket}, "output": article}
        messages = [{"role": "system", "content": REVIEW}, {"role": "user", "content": f"{ticket}\n{article}"}]
        reply = {"next": "answer" if attempt == 2 else "search_again", "reason": f"Judged by this: {article}"}
        yield generation("review", messages, json.dumps(reply))
    messages = [{"role": "system", "content": WRITER}, {"role": "user", "content": ticket}]
    yield generation("write", messages, f"Thank you for ticket {number}. {article} Tell us if that does not help.")


def write_traces(path, numbers):
    with path.open("w") as file:
        for number in numbers:
            began = datetime(2026, 1, 1) + timedelta(seconds=20 * number)
            observations = [
                {
                    "id": f"{number}-{place}",
                    "traceId": f"trace-{number}",
                    "parentObservationId": f"{number}-0" if place else None,
                    "startTime": (began + timedelta(seconds=place)).isoformat(),
                    "endTime": (began + timedelta(seconds=place + 0.6 if place else 10)).isoformat(),
                    **step,
                }
                for place, step in enumerate(steps_of(number))
            ]
            file.write(json.dumps({"id": f"trace-{number}", "observations": observations}) + "\n")
    return path


def timed_run(jcp, numbers):
    export = write_traces(jcp.folder / f"from-{numbers.start}.jsonl", numbers)
    cost = cost_of([JCP, "run", export, "--approve", "all", "--study", jcp.study], stderr=subprocess.DEVNULL)
    (judged,) = jcp.sql("SELECT count(answer) AS cases FROM answers WHERE model = 'small'")
    assert judged["cases"] == 5 * numbers.stop
    return cost


def run(folder, quick):
    tasks = 10_000 if quick else 100_000
    small, large = Jcp(folder / "small"), Jcp(folder / "large")
    with stub_process() as url:
        for jcp in (small, large):
            write_settings(jcp.study, candidates=stub_candidate(url))
        tenth = timed_run(small, range(tasks // 10))
        yield Figure(f"{tasks:,} steps, export to report", tenth.wall_s, "s", f"{tenth.peak_mb:,.0f} MB at the peak")
        whole = timed_run(large, range(tasks))
        yield Figure(f"{10 * tasks:,} steps, {5 * tasks:,} requests", whole.wall_s, "s", "target 600 s for 1,000,000")
        yield Figure("Its peak memory", whole.peak_mb, "MB", "target 2,000 MB")
        yield Figure("Its time over a tenth's", whole.wall_s / tenth.wall_s, "times", "target 12")
        more = timed_run(large, range(tasks, tasks + tasks // 100))
        yield Figure(
            "Adding 1% more traces", more.wall_s, "s", f"{more.wall_s / whole.wall_s:.0%} of the full run; target 10%"
        )
