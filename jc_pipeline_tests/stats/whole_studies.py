"""Whole studies on synthetic traffic of known risk, through the verdict engine. Each choice or pair is one study."""

import tempfile
from contextlib import contextmanager

import numpy as np
import polars as pl
from msgspec import json

from jc_pipeline.student.gate import Gate, Step
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.choices import CASES, CHOICES
from jc_pipeline.study.schemas.student import FITTED_GATES, GATED_ANSWERS, SPLITS
from jc_pipeline.study.schemas.verdicts import RECOMMENDATIONS
from jc_pipeline.study.store import frame_of
from jc_pipeline.trials.students.gate_store import keep_gates, part_of
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.stats.worlds import BUDGET, CURVE, FLAT, World, flat
from jc_pipeline_tests.verdicts.studies import configure


class Studies:
    def __init__(self, study, count, tasks, choices=1):
        self.study, self.count, self.rng = study, count, np.random.default_rng(tasks)
        numbers = (pl.DataFrame({name: range(size)}) for name, size in (("n", tasks), ("s", count), ("c", choices)))
        self.cases = next(numbers).join(next(numbers), how="cross").join(next(numbers), how="cross")
        self.cases = self.cases.with_columns(
            choice_id=pl.format("{}.{}", "s", "c"),
            step_id=pl.format("{}-{}", "s", "n"),
            task_id=pl.col("n").cast(pl.String),
            reference=pl.when(pl.col("n") % 2 == 0).then(pl.lit("a")).otherwise(pl.lit("b")),
            call_choices=choices,
        ).with_columns(case_id=pl.format("{}@{}", "choice_id", "n"))
        described = self.cases.select("choice_id").unique().with_columns(approved=True, options=["a", "b", "c"])
        study.tables.write(CHOICES, described)
        self.swaps = {}

    def _drawn(self, world, model):
        confidence, disagreed, _ = world.draw(self.rng, len(self.cases))
        answer = pl.when(pl.Series(disagreed)).then(pl.lit("c")).otherwise("reference")
        return self.cases.with_columns(
            answer=answer, confidence=confidence, model=pl.lit(model), model_version=pl.lit("v1")
        )

    def ask(self, world, model="m", probabilities=True):
        """Another draw of answers, as a new candidate or wording gives."""
        answers = self._drawn(world, model)
        self.study.tables.write(ANSWERS, answers if probabilities else answers.drop("confidence"), model)

    def allow_gates(self, *models):
        configure(self.study, candidates={model: {"api": "python"} for model in models})
        self.study.tables.write(CHOICES, self.study.tables.read(CHOICES).with_columns(origin=pl.lit("traces")))
        side = pl.when(pl.col("n") % 4 < 2).then(pl.lit("test")).otherwise(pl.lit("fit"))
        self.study.tables.write(SPLITS, self.cases.with_columns(side=side))

    def gate(self, world, model="m"):
        """Another gate, whose mistakes have nothing to do with the candidate's own: the worst case for the level."""
        gate = Gate(str(self.rng.random()), (Step(model, "v1", (), {}),))
        row = {"model": model, "model_version": "v1", "gate": gate.version, "definition": json.encode(gate).decode()}
        answers = self._drawn(world, model).filter(pl.col("n") % 4 < 2).with_columns(model_version=pl.lit(gate.version))
        rows = []
        for (choice_id,), own in answers.partition_by("choice_id", as_dict=True).items():
            rows.append(row | {"choice_id": choice_id})
            self.study.tables.write(GATED_ANSWERS, own, part_of(rows[-1]))
        keep_gates(
            self.study,
            pl.concat([self.study.tables.read(FITTED_GATES).remove(model=model), frame_of(FITTED_GATES, rows)]),
        )

    def run(self, tasks=None):
        self.study.tables.write(CASES, self.cases if tasks is None else self.cases.filter(pl.col("n") < tasks))
        compute_verdicts(self.study)
        self.latest = self.study.tables.read(RECOMMENDATIONS).filter(pl.col("calls_saved") > 0)
        for choice_id, threshold in self.latest.select("choice_id", "threshold").iter_rows():
            self.swaps.setdefault(choice_id.partition(".")[0], set()).add(threshold)

    def ever_wrong(self, risk):
        return sum(any(risk(each) > BUDGET for each in thresholds) for thresholds in self.swaps.values()) / self.count

    def coverage(self):
        return self.latest["coverage"].sum() / self.count


@contextmanager
def studies(count, tasks, choices=1):
    with tempfile.TemporaryDirectory() as folder:
        yield Studies(Study.open(folder), count, tasks, choices)


def daily_runs(count, world=FLAT, days=100, per_day=30):
    with studies(count, days * per_day) as many:
        many.ask(world)
        for day in range(1, days + 1):
            many.run(day * per_day)
        return many.ever_wrong(world.risk), many.coverage()


def rewordings(count, world=FLAT, wordings=6, tasks=300):
    with studies(count, tasks) as many:
        for _ in range(wordings):
            many.ask(world)
            many.run()
        return many.ever_wrong(world.risk), many.coverage()


def candidates(count, world=FLAT, models=3, tasks=300):
    with studies(count, tasks) as many:
        for model in range(models):
            many.ask(world, f"m{model}")
        many.run()
        return many.ever_wrong(world.risk), many.coverage()


def two_choices(count, each=0.026, tasks=1500):
    """Each choice keeps the budget easily, and the two together just break it."""
    with studies(count, tasks, choices=2) as many:
        many.ask(World(flat(each)))
        many.run()
        return many.ever_wrong(lambda _threshold: 1 - (1 - each) ** 2), many.coverage() / 2


def gates(count, world=FLAT, tasks=600, refits=2):
    """A candidate with probabilities and one without, each with a gate that is refitted on the same tasks."""
    with studies(count, tasks) as many:
        many.allow_gates("m0", "m1")
        many.ask(world, "m0")
        many.ask(world, "m1", probabilities=False)
        for _ in range(refits):
            many.gate(world, "m0")
            many.gate(world, "m1")
            many.run()
        return many.ever_wrong(world.risk), many.coverage()


def first_look(count, tasks, may_gate=False):
    with studies(count, tasks) as many:
        if may_gate:
            many.allow_gates("m")
        many.ask(CURVE)
        many.run()
        return many.ever_wrong(CURVE.risk), many.coverage()
