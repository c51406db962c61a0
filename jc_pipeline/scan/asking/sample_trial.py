"""A scan's try at a swap: whole entries handed to the cheap model, within what the ledger of looks allows."""

import math
from dataclasses import replace

import numpy as np

from jc_pipeline.core.digest import digest
from jc_pipeline.scan.asking.sample_cases import Pair, differs
from jc_pipeline.scan.results import Result
from jc_pipeline.stats.evidence import Answers, Evidence, Misses, Verdict
from jc_pipeline.stats.looks import GROWTH
from jc_pipeline.stats.promise import Promise
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.schemas.verdicts import LOOKS
from jc_pipeline.verdicts.looks import Ledger
from jc_pipeline.verdicts.trial import Look


class SampleTrial:
    """`pairs` are in the order of their draw, so a larger sample of a file begins with the smaller one."""

    def __init__(self, scan: str, model: str, pairs: list[Pair], promise: Promise, miss_budget: float) -> None:
        self._pairs, self.promise, self._miss_budget = pairs, promise, miss_budget
        cheap = [result for _main, result in pairs]
        self._version = next((result.model for result in reversed(cheap) if result.model), None)
        self.all_or_nothing = all(field.confidence is None for result in cheap for field in result.fields)
        self._confidences = np.array([self.confidence(result) for result in cheap], dtype=float)
        self.calls, self.tasks = len(pairs), int(np.isfinite(self._confidences).sum())
        self.warned = sum(bool(main.warning) for main, _cheap in pairs)
        self.missed = sum(any(_lost_warnings(pair)) for pair in pairs)
        # The choice scan:NAME has looks of its own. It is about single fields, and hands nothing over.
        self.choice_ids = [f"scan-entries:{scan}"]
        names = {"choice_id": self.choice_ids[0], "model": model, "model_version": self._version}
        self.members: list[Row] = [names | {"gate": None, "may_gate": False}]
        self.looks: list[Look] = []
        self.next_share = 1.0

    def confidence(self, result: Result) -> float:
        """That of the entry's least sure field, since an entry is handed over whole. NaN if it may not be."""
        if result.held_back or result.model != self._version:
            return np.nan
        unstated = 1.0 if self.all_or_nothing else np.nan
        return float(np.min([np.nan if field.error else field.confidence or unstated for field in result.fields]))

    def evidence(self, calls: int) -> str:
        """A digest of what both models were asked about the first so many entries, and of what they said."""
        said = (
            (result.request_hash, result.model, [(field.label, field.warning) for field in result.fields])
            for pair in self._pairs[:calls]
            for result in pair
        )
        return digest(self._miss_budget, list(said), self._confidences[:calls].tolist())

    @property
    def look(self) -> Look | None:
        """The one that the verdict rests on: of those that stand, that which saw most."""
        return max(self.looks, key=lambda look: look.calls, default=None)

    def judged(self, study: Study) -> Verdict:
        with study.locked():
            ledger = Ledger(study)
            ledger.open([self], apart=False)
            study.tables.write(LOOKS, ledger.table())
        if look := self.look:
            verdict = self._tallied(look.calls).verdict(self.promise.sharing(look.share))
            if verdict.verdict == "swap":
                return verdict
        next_try = self.promise.sharing(self.next_share)
        verdict = self._tallied(self.calls).without_swap(self.promise, next_try)
        if verdict.more_cases is None or not self.tasks:
            return verdict
        growth = max(GROWTH * (look.tasks if look else 0), next_try.fewest_tasks) / self.tasks - 1
        return replace(verdict, more_cases=max(verdict.more_cases, math.ceil(growth * verdict.cases)))

    def _tallied(self, entries: int) -> Evidence:
        pairs = self._pairs[:entries]
        first_copy: dict[str, int] = {}
        original = [first_copy.setdefault(digest(main.entry), task) == task for task, (main, _) in enumerate(pairs)]
        task = np.repeat(np.arange(len(pairs)), [len(main.fields) for main, _cheap in pairs])
        fields = [both for main, cheap in pairs for both in zip(main.fields, cheap.fields, strict=True)]
        answers = Answers(
            confidence=self._confidences[task],
            disagreed=np.array([differs(*both) for both in fields], dtype=bool),
            task=task,
            original=np.array(original, dtype=bool)[task],
        )
        warned = np.array([bool(main.warning) for main, _cheap in fields], dtype=bool)
        lost = np.array([each for pair in pairs for each in _lost_warnings(pair)], dtype=bool)
        return Evidence(answers, all_or_nothing=self.all_or_nothing, misses=[Misses(warned, lost, self._miss_budget)])


def _lost_warnings(pair: Pair) -> list[bool]:
    main, cheap = pair
    return [bool(one.warning) and not other.warning for one, other in zip(main.fields, cheap.fields, strict=True)]
