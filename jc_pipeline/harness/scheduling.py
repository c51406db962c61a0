"""Running the arms that each task still lacks, back to back and taking turns to go first."""

import queue
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass

import msgspec

from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.figures import counted, usd
from jc_pipeline.core.progress import note, progress
from jc_pipeline.harness.attempt_journal import Ledger
from jc_pipeline.harness.attempts import Attempt, Job, Setup
from jc_pipeline.harness.plan import Plan, PlannedArm
from jc_pipeline.harness.supervisor import Supervisor
from jc_pipeline.harness.tasks import Task
from jc_pipeline.study.schemas.answers import BASELINE
from jc_pipeline.trials.assignments import in_random_order

_ESTIMATE_AFTER_TASKS = 3


@dataclass(frozen=True)
class Sitting:
    """Arms that run one task back to back."""

    task: Task
    arms: list[PlannedArm]
    round: str
    place: int  # among the tasks that the same arms run, so that a resumed run keeps to the same turns
    redoes: bool = False  # it would take the place of attempts in which the main model answered


def in_turn(arms: list[PlannedArm], place: int) -> list[PlannedArm]:
    """Over 2n tasks each of n arms has every position twice, and runs as often before another arm as after it."""
    lap, shift = divmod(place, len(arms))
    rotated = arms[shift:] + arms[:shift]
    return rotated[::-1] if lap % 2 and len(arms) > 2 else rotated


class Runner:
    def __init__(self, plan: Plan, ledger: Ledger, arms: list[PlannedArm]) -> None:
        """The first of `arms` is the baseline."""
        self._plan, self._ledger, self._arms = plan, ledger, arms
        self._versions: dict[str, str | None] = {}
        self._counts: Counter[str] = Counter()
        self._cost_usd = 0.0
        self._lock = threading.Lock()

    def run(self, task_ids: Collection[str] | None, redo: bool, keep_baseline: bool = False) -> Counter[str]:
        wanted = self._arms[0].task_ids if task_ids is None else self._arms[0].task_ids.intersection(task_ids)
        if not wanted:
            return self._counts
        self._versions = {planned.arm.name: self._plan.version_of(planned.arm) for planned in self._arms}
        sittings = list(self._sittings(wanted, redo, keep_baseline))
        if not sittings:
            return self._counts

        needed = {planned.arm.name for sitting in sittings for planned in sitting.arms}
        arms = [planned.arm for planned in self._arms if planned.arm.name in needed]
        note(f"Running the harness on {counted(len(sittings), 'task')}: {', '.join(arm.name for arm in arms)}.")
        harness = self._plan.harness
        setup = Setup(str(self._plan.study.root), harness.model_dump(exclude_defaults=True), arms)
        workers = [Supervisor(setup, harness.timeout_s) for _ in range(min(harness.concurrency, len(sittings)))]
        pending: queue.SimpleQueue[Sitting | None] = queue.SimpleQueue()
        for sitting in [*sittings, *[None] * len(workers)]:
            pending.put(sitting)

        with progress("Running tasks", len(sittings)) as advance, ThreadPoolExecutor(len(workers)) as pool:

            def work(worker: Supervisor) -> None:
                try:
                    while sitting := pending.get():
                        self._sit(worker, sitting, len(workers))
                        self._tally(advance, len(sittings))
                finally:
                    worker.close()

            futures = [pool.submit(work, worker) for worker in workers]
            try:
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                for worker in workers:
                    worker.cancel()
        if failures := self._counts["not_redone"]:
            raise JcpError(
                f"The main model failed in {counted(failures, 'task')} that had run before. Their earlier results are "
                "kept. Check it with `jcp probe`, and run the same command again."
            )
        return self._counts

    def _sittings(self, wanted: Collection[str], redo: bool, keep_baseline: bool) -> Iterator[Sitting]:
        """In a random order, so that a run which stops early has done a random sample."""
        tasks = {task.id: task for task in self._plan.tasks}
        for place, task in enumerate(map(tasks.__getitem__, in_random_order(self._arms[0].task_ids))):
            if task.id not in wanted:
                continue
            done = self._ledger.round_of(task.id)
            baseline = done.get((BASELINE, ""))
            arms = [planned for planned in self._arms if task.id in planned.task_ids]
            redoes = redo and any(attempt.ending.stopped != "model error" for attempt in done.values())
            if (redo and not keep_baseline) or not done or (baseline and baseline.version != self._versions[BASELINE]):
                yield Sitting(task, arms, uuid.uuid4().hex, place, redoes)
                continue
            # An arm that a tool stopped may get further once the baseline has.
            retried = ("model error", "side effect") if self._lacks(baseline, ("model error",)) else ("model error",)
            kept = {(BASELINE, ""): baseline} if redo else done
            lacking = [planned for planned in arms if self._lacks(kept.get((planned.arm.name, planned.stamp)), retried)]
            if lacking:
                yield Sitting(task, lacking, next(iter(done.values())).round, place, redoes)

    def _lacks(self, attempt: Attempt | None, retried: Collection[str]) -> bool:
        return not attempt or attempt.version != self._versions[attempt.arm] or attempt.ending.stopped in retried

    def _sit(self, worker: Supervisor, sitting: Sitting, concurrency: int) -> None:
        task, side_effects = sitting.task, worker.ready().side_effects
        arms = in_turn(sitting.arms, sitting.place)
        if side_effects:  # no other arm can get past such a tool until the baseline has called it
            arms.sort(key=lambda planned: planned.arm.name != BASELINE)
        earlier = (attempt for attempt in self._ledger.round_of(task.id).values() if attempt.round == sitting.round)
        recorded = [step for attempt in earlier for step in attempt.steps() if step.kind == "tool"]
        sitting_id = uuid.uuid4().hex
        held: list[Attempt] = []  # a redo is kept whole or not at all
        for turn, planned in enumerate(arms):
            name = planned.arm.name
            steps, ending = worker.attempt(Job(task.id, task.text, name, sitting.round, recorded))
            recorded += [step for step in steps if step.kind == "tool"]
            (held.append if sitting.redoes else self._ledger.add)(
                Attempt(
                    task_id=task.id,
                    arm=name,
                    task_stamp=self._plan.task_stamps[task.id],
                    arm_stamp=planned.stamp,
                    version=self._versions[name],
                    round=sitting.round,
                    sitting=sitting_id,
                    turn=turn,
                    concurrency=concurrency,
                    ending=ending,
                    packed_steps=msgspec.Raw(msgspec.json.encode(steps)),
                )
            )
            with self._lock:
                self._cost_usd += sum(step.cost_usd or 0 for step in steps)
                self._counts.update(runs=1, calls=sum(step.main_calls + bool(step.proposed) for step in steps))
                self._counts.update(failed=int(ending.stopped == "model error"), stopped=int(bool(ending.stopped)))
                if ending.stopped and self._counts["stopped"] == 1:
                    note(f"Task {task.id} stopped under {name} and scores 0: {ending.error}. The run goes on.")
        if any(attempt.ending.stopped == "model error" for attempt in held):
            with self._lock:
                self._counts["not_redone"] += 1
            return
        for attempt in held:
            self._ledger.add(attempt)

    def _tally(self, advance: Callable[[int], None], total: int) -> None:
        """Only running a harness shows how many calls it makes, so the estimate follows its first tasks."""
        with self._lock:
            advance(1)
            self._counts["tasks"] += 1
            if self._counts["tasks"] == _ESTIMATE_AFTER_TASKS < total and self._cost_usd:
                scale = total / _ESTIMATE_AFTER_TASKS
                note(
                    f"Going by the first tasks, this run makes about {self._counts['calls'] * scale:,.0f} calls "
                    f"and costs about {usd(self._cost_usd * scale)} (estimated). max_cost sets a limit."
                )
