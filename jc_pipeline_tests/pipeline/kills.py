"""Killing commands at random moments, and comparing what they leave with an undisturbed run's tables."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from jc_pipeline_tests.call_logs import (
    STUDENT,
    SUBJECTS,
    message_of,
    right_answer,
    stub_candidate,
    write_log,
    write_settings,
)
from jc_pipeline_tests.commands import Jcp
from jc_pipeline_tests.proxy.proxying import decision, shadowing
from jc_pipeline_tests.stub_server import Stub, by_hash

IN_FLIGHT = 4
TIMINGS = "^(.*_ms|.*_at|.*seconds.*|source)$"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}


@dataclass
class Outcome:
    kills: int = 0
    differing_tables: int = 0
    most_repeats: int = 0  # calls, after any one kill


def tables(jcp, names):
    def rows(name):
        frame = pl.concat(map(pl.read_parquet, sorted((jcp.study / "tables" / name).glob("*.parquet"))))
        assert frame.height, name
        rounded = frame.select(pl.exclude(TIMINGS)).with_columns(pl.col(pl.Float64).round(9))
        return sorted(map(repr, rounded.rows()))

    return {name: rows(name) for name in names}


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait() == -signal.SIGKILL


def disturb(folder, stub, prepare, command, names, kills, seed=0):
    """Each trial starts afresh, is killed once, and is run again to the end."""
    chance, outcome, calm = random.Random(seed), Outcome(), Jcp(folder / "calm")
    prepare(calm)
    started = time.monotonic()
    calm(*command)
    seconds, expected = time.monotonic() - started, tables(calm, names)
    while outcome.kills < kills:
        jcp = Jcp(folder / f"trial-{chance.random()}")
        prepare(jcp)
        stub.bodies.clear()
        process, started = jcp.start(*command, **QUIET), time.monotonic()
        with suppress(subprocess.TimeoutExpired):
            process.wait(chance.uniform(0.1, 1) * seconds)
            seconds = time.monotonic() - started  # it ended before the kill, so the next one comes sooner
        if kill(process):
            jcp.sql("SELECT count(*) FROM verdicts")  # a reader is never shown half a table
            jcp(*command)
            found, sent = tables(jcp, names), [repr(body) for body in stub.bodies if "Ticket" in repr(body)]
            outcome.kills += 1
            outcome.differing_tables += sum(found[name] != expected[name] for name in names)
            outcome.most_repeats = max(outcome.most_repeats, len(sent) - len(set(sent)))
    return outcome


def during_import(folder, kills):
    for number in range(4):
        write_log(folder / "exports" / f"{number}.jsonl", range(10_000 * number, 10_000 * (number + 1)), urgency=True)
    with Stub() as stub:
        command = ["import", folder / "exports"]
        return disturb(folder, stub, lambda jcp: write_settings(jcp.study), command, ["steps", "choices"], kills)


def during_runs(folder, kills):
    command = ["run", write_log(folder / "calls.jsonl", range(300), urgency=True), "--approve", "all"]
    with Stub(right_answer, latency=0.02) as stub:
        settings = {"candidates": STUDENT | stub_candidate(stub.url, concurrency=IN_FLIGHT), "task_partitions": 0}
        names = ["steps", "choices", "cases", "splits", "answers", "verdicts", "recommendations", "runs"]
        return disturb(folder, stub, lambda jcp: write_settings(jcp.study, **settings), command, names, kills)


def during_scans(folder, kills):
    folder.mkdir(parents=True, exist_ok=True)
    table = folder / "tickets.csv"
    table.write_text("id,text\n" + "".join(f'{number},"{message_of(number)}"\n' for number in range(400)))
    command = ["scan", table, "--id-column", "id", "--guidance", "Check the text.", "--model", "small"]
    with Stub(by_hash, latency=0.02) as stub:
        models = stub_candidate(stub.url, concurrency=IN_FLIGHT)
        return disturb(
            folder, stub, lambda jcp: write_settings(jcp.study, scan_models=models), command, ["findings"], kills
        )


def during_shadowing(folder, kills, requests=200):
    """The app sends again what the killed proxy had not recorded, and a replay fills in the candidate's gaps."""
    question = {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(SUBJECTS)}
    chance, outcome = random.Random(0), Outcome()

    def send(jcp, numbers, killed):
        with shadowing(jcp, "--upstream", upstream.root, start_new_session=True) as proxy:
            for number in numbers:
                assert (
                    proxy.post(decision(message_of(number), team=question), headers={"X-Jcp-Task": f"t{number}"}).status
                    == 200
                )
                time.sleep(0.01)
            kill(proxy.process) if killed else proxy.stop()

    def finished(jcp, killed_at):
        write_settings(jcp.study, candidates=stub_candidate(candidate.url, concurrency=IN_FLIGHT), task_partitions=0)
        candidate.bodies.clear()
        send(jcp, range(killed_at), killed=True)
        jcp("import")
        recorded = {row["task_id"] for row in jcp.sql("SELECT task_id FROM cases")}
        send(jcp, [number for number in range(requests) if f"t{number}" not in recorded], killed=False)
        jcp("replay")
        sent = [repr(body["state"]) for body in candidate.bodies if "Ticket" in repr(body)]
        outcome.most_repeats = max(outcome.most_repeats, len(sent) - len(set(sent)), killed_at - len(recorded))
        return tables(jcp, ["verdicts", "confusion", "thresholds"])

    with Stub(right_answer) as upstream, Stub(right_answer, latency=0.02) as candidate:
        expected = finished(Jcp(folder / "calm"), 0)
        for outcome.kills in range(1, kills + 1):
            found = finished(Jcp(folder / f"trial-{outcome.kills}"), chance.randrange(1, requests))
            outcome.differing_tables += sum(found[name] != expected[name] for name in expected)
    return outcome
