"""Certify a cheap model against the main one on a sample, then let it answer the entries that it is sure of."""

from collections.abc import Iterator

import numpy as np

from jc_pipeline.progress import note
from jc_pipeline.scan.assessor import Assessor, blocks
from jc_pipeline.scan.job import Job
from jc_pipeline.scan.results import Result
from jc_pipeline.scan.sample_cases import Pair, differs, write_sample
from jc_pipeline.scan.sampling import sample_of
from jc_pipeline.stats.evidence import Answers, Evidence, Verdict
from jc_pipeline.stats.promise import Promise
from jc_pipeline.study.digest import digest


class Escalation:
    def __init__(self, job: Job, scan: str, main: Assessor, cheap: Assessor) -> None:
        self._job, self._scan, self._main, self._cheap = job, scan, main, cheap
        study = job.study.settings
        self._promise = Promise(job.settings.budget or study.budget, study.level, looks=study.looks)
        self._version: str | None = None
        self._all_or_nothing = False
        self._sampled = self._warned = self._routed = self._escalated = 0
        self._verdict: Verdict | None = None

    def results(self) -> Iterator[Result]:
        job = self._job
        sample = sample_of(job.entries(), job.settings.sample)
        note(f"Asking both models about {len(sample):,} random entries.")
        # The cheap model goes first, so that its failure to start costs nothing.
        guesses = list(self._cheap.results(sample))
        pairs = list(zip(self._main.results(sample), guesses, strict=True))
        self._verdict = verdict = self._certify(pairs)
        write_sample(job.study, self._scan, pairs, self._cheap, job.settings.miss_budget)
        sampled = {main.id: main for main, _cheap in pairs}
        for block in blocks(job.entries()):
            found = {entry.id: sampled[entry.id] for entry in block if entry.id in sampled and not entry.error}
            if verdict.threshold is not None:
                tried = self._cheap.results(entry for entry in block if not entry.error and entry.id not in found)
                sure = {result.id: result for result in tried if self._is_sure(result, verdict)}
                self._routed += len(sure)
                found |= sure
            rest = [entry for entry in block if entry.error or entry.id not in found]
            self._escalated += sum(not entry.error for entry in rest)
            asked = iter(list(self._main.results(rest)))
            yield from (next(asked) if entry.error or entry.id not in found else found[entry.id] for entry in block)

    def _confidences(self, result: Result) -> list[float]:
        """NaN for an answer that may not be used."""
        if result.held_back or result.model != self._version:
            return [np.nan] * len(result.fields)
        unstated = 1.0 if self._all_or_nothing else np.nan
        return [np.nan if field.error else field.confidence or unstated for field in result.fields]

    def _is_sure(self, result: Result, verdict: Verdict) -> bool:
        """One unsure field sends the whole entry on, which can only take disagreements away."""
        covered = len(result.fields) <= verdict.cases_per_task
        return covered and bool(np.min(self._confidences(result)) >= verdict.threshold)

    def _certify(self, pairs: list[Pair]) -> Verdict:
        cheap = [result for _main, result in pairs]
        self._version = next((result.model for result in reversed(cheap) if result.model), None)
        self._all_or_nothing = all(field.confidence is None for result in cheap for field in result.fields)
        self._sampled, self._warned = len(pairs), sum(bool(main.warning) for main, _cheap in pairs)
        first_copy: dict[str, int] = {}
        original = [first_copy.setdefault(digest(result.entry), task) == task for task, result in enumerate(cheap)]
        task = np.repeat(np.arange(len(pairs)), [len(result.fields) for result in cheap])
        fields = [both for main, other in pairs for both in zip(main.fields, other.fields, strict=True)]
        answers = Answers(
            confidence=np.array([value for result in cheap for value in self._confidences(result)], dtype=float),
            disagreed=np.array([differs(*both) for both in fields], dtype=bool),
            task=task,
            original=np.array(original, dtype=bool)[task],
            guarded=np.array([bool(reference.warning) for reference, _answer in fields], dtype=bool),
            missed=np.array(
                [bool(reference.warning and not answer.warning) for reference, answer in fields], dtype=bool
            ),
        )
        evidence = Evidence(answers, all_or_nothing=self._all_or_nothing, miss_budget=self._job.settings.miss_budget)
        return evidence.verdict(self._promise)

    def __str__(self) -> str:
        main, cheap, verdict = self._main.evaluator.name, self._cheap.evaluator.name, self._verdict
        budget, misses = f"{100 * self._promise.budget:g}%", f"{100 * self._job.settings.miss_budget:g}%"
        seen = f"a sample of {self._sampled:,} entries, {self._warned:,} of them with a warning from {main}"
        if verdict and verdict.threshold is not None:
            sure = "" if self._all_or_nothing else f" at a confidence of {verdict.threshold:g} or more"
            return (
                f"{cheap}: swap{sure}, on {seen}. At a level of {100 * self._promise.level:g}%, at most {budget} of the "
                f"fields that it is sure of differ from {main}'s, and at most {misses} of the entries that {main} "
                f"would warn about lose a warning. Of the other entries it answered {self._routed:,} and passed on "
                f"{self._escalated:,}."
            )
        return f"{cheap}: {verdict and verdict.verdict}, on {seen}. {main} answered every entry."
