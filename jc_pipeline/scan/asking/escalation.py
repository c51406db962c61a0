"""Certify a cheap model against the main one on a sample, then let it answer the entries that it is sure of."""

from collections.abc import Iterator

import numpy as np

from jc_pipeline.core.digest import digest
from jc_pipeline.core.progress import note
from jc_pipeline.scan.asking.assessor import Assessor, blocks
from jc_pipeline.scan.asking.sample_cases import Pair, differs, write_sample
from jc_pipeline.scan.asking.sampling import sample_of
from jc_pipeline.scan.job import Job
from jc_pipeline.scan.results import Result
from jc_pipeline.stats.evidence import Answers, Evidence, Misses, Verdict
from jc_pipeline.stats.promise import Promise


class Escalation:
    def __init__(self, job: Job, scan: str, main: Assessor, cheap: Assessor) -> None:
        self._job, self._scan, self._main, self._cheap = job, scan, main, cheap
        study = job.study.settings
        self._promise = Promise(job.settings.budget or study.budget, study.level)
        self._version: str | None = None
        self._all_or_nothing = False
        self._sampled = self._warned = self._missed = self._routed = self._escalated = 0
        self._verdict = Verdict("not proven", "no_cases", 0, 0, 0)

    def results(self) -> Iterator[Result]:
        job = self._job
        sample = sample_of(job.entries(), job.settings.sample)
        note(f"Asking both models about {len(sample):,} random entries.")
        # The cheap model goes first, so that its failure to start costs nothing.
        guesses = list(self._cheap.results(sample))
        pairs = list(zip(self._main.results(sample), guesses, strict=True))
        tried = write_sample(job.study, self._scan, pairs, self._cheap, job.settings.miss_budget)
        self._verdict = verdict = self._certify(pairs, tried)
        sampled = {main.id: main for main, _cheap in pairs}
        for block in blocks(job.entries()):
            found = {entry.id: sampled[entry.id] for entry in block if entry.id in sampled and not entry.error}
            if verdict.threshold is not None:
                cheap = self._cheap.results(entry for entry in block if not entry.error and entry.id not in found)
                sure = {result.id: result for result in cheap if self._is_sure(result, verdict)}
                self._routed += len(sure)
                found |= sure
            rest = [entry for entry in block if entry.error or entry.id not in found]
            self._escalated += sum(not entry.error for entry in rest)
            asked = iter(list(self._main.results(rest)))
            yield from (next(asked) if entry.error or entry.id not in found else found[entry.id] for entry in block)

    def _confidence(self, result: Result) -> float:
        """That of the entry's least sure field, since an entry is handed over whole. NaN if it may not be."""
        if result.held_back or result.model != self._version:
            return np.nan
        unstated = 1.0 if self._all_or_nothing else np.nan
        return float(np.min([np.nan if field.error else field.confidence or unstated for field in result.fields]))

    def _is_sure(self, result: Result, verdict: Verdict) -> bool:
        covered = len(result.fields) <= verdict.cases_per_task
        return covered and verdict.threshold is not None and self._confidence(result) >= verdict.threshold

    def _certify(self, pairs: list[Pair], tried: int) -> Verdict:
        """The doubt is shared among the cheap models and versions that were `tried` on this scan."""
        cheap = [result for _main, result in pairs]
        self._version = next((result.model for result in reversed(cheap) if result.model), None)
        self._all_or_nothing = all(field.confidence is None for result in cheap for field in result.fields)
        self._sampled, self._warned = len(pairs), sum(bool(main.warning) for main, _cheap in pairs)
        first_copy: dict[str, int] = {}
        original = [first_copy.setdefault(digest(result.entry), task) == task for task, result in enumerate(cheap)]
        task = np.repeat(np.arange(len(pairs)), [len(result.fields) for result in cheap])
        fields = [both for main, other in pairs for both in zip(main.fields, other.fields, strict=True)]
        warned, warned_too = (np.array([bool(both[side].warning) for both in fields], dtype=bool) for side in (0, 1))
        self._missed = len(np.unique(task[warned & ~warned_too]))
        answers = Answers(
            confidence=np.array([self._confidence(result) for result in cheap], dtype=float)[task],
            disagreed=np.array([differs(*both) for both in fields], dtype=bool),
            task=task,
            original=np.array(original, dtype=bool)[task],
        )
        misses = Misses(warned, warned & ~warned_too, self._job.settings.miss_budget)
        evidence = Evidence(answers, all_or_nothing=self._all_or_nothing, misses=[misses])
        return evidence.verdict(self._promise.sharing(1 / tried))

    def __str__(self) -> str:
        main, cheap, verdict = self._main.evaluator.name, self._cheap.evaluator.name, self._verdict
        budget, misses = f"{100 * self._promise.budget:g}%", f"{100 * self._job.settings.miss_budget:g}%"
        seen = f"on a sample of {self._sampled:,} entries, {self._warned:,} of which {main} warned about"
        if verdict.threshold is not None:
            sure = "" if self._all_or_nothing else f" at a confidence of {verdict.threshold:g} or more"
            return (
                f"{cheap}: swap{sure}, {seen}. It is {100 * self._promise.level:g}% sure that at most {budget} of "
                f"such answers differ, and that at most {misses} of the entries that {main} would warn about lose a "
                f"warning. Of the other entries, {cheap} answered {self._routed:,} and passed on {self._escalated:,}."
            )
        if verdict.reason == "misses":
            why = f"It may lose a warning in more than {misses} of such entries; on its own it did in {self._missed:,}."
        else:
            why = f"It may differ on more than {budget} of the fields, or be sure of too few."
        enough = self._sampled * (1 + (verdict.more_cases or 0) / (verdict.cases or 1))
        if self._sampled < enough < self._sampled + self._escalated:
            why += f" About --sample {int(float(f'{enough:.2g}'))} might settle that."
        return f"{cheap}: {verdict.verdict}, {seen}. {why} So {main} answered every entry."
