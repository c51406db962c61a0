"""Certify a cheap model against the main one on a sample, then let it answer the entries that it is sure of."""

import math
from collections.abc import Iterator

from jc_pipeline.core.progress import note
from jc_pipeline.scan.asking.assessor import Assessor, blocks
from jc_pipeline.scan.asking.sample_cases import Pair
from jc_pipeline.scan.asking.sample_trial import SampleTrial
from jc_pipeline.scan.asking.sampling import sample_of
from jc_pipeline.scan.job import Job
from jc_pipeline.scan.results import Result
from jc_pipeline.stats.promise import Promise


class Escalation:
    """Making one asks both models about the sample."""

    def __init__(self, job: Job, scan: str, main: Assessor, cheap: Assessor) -> None:
        self._job, self._main, self._cheap = job, main, cheap
        sample = sample_of(job.entries(), job.settings.sample)
        note(f"Asking both models about {len(sample):,} random entries.")
        # The cheap model goes first, so that its failure to start costs nothing.
        guesses = list(cheap.results(sample))
        self.pairs: list[Pair] = list(zip(main.results(sample), guesses, strict=True))
        study = job.study.settings
        promise = Promise(job.settings.budget or study.budget, study.level)
        self._trial = SampleTrial(scan, cheap.evaluator.name, self.pairs, promise, job.settings.miss_budget)
        self._verdict = self._trial.judged(job.study)
        self._routed = self._escalated = 0

    def results(self) -> Iterator[Result]:
        sampled = {main.id: main for main, _cheap in self.pairs}
        for block in blocks(self._job.entries()):
            found = {entry.id: sampled[entry.id] for entry in block if entry.id in sampled and not entry.error}
            if self._verdict.threshold is not None:
                cheap = self._cheap.results(entry for entry in block if not entry.error and entry.id not in found)
                sure = {result.id: result for result in cheap if self._is_sure(result)}
                self._routed += len(sure)
                found |= sure
            rest = [entry for entry in block if entry.error or entry.id not in found]
            self._escalated += sum(not entry.error for entry in rest)
            asked = iter(list(self._main.results(rest)))
            yield from (next(asked) if entry.error or entry.id not in found else found[entry.id] for entry in block)

    def _is_sure(self, result: Result) -> bool:
        threshold, covered = self._verdict.threshold, len(result.fields) <= self._verdict.cases_per_task
        return covered and threshold is not None and self._trial.confidence(result) >= threshold

    def __str__(self) -> str:
        main, cheap, trial, verdict = self._main.evaluator.name, self._cheap.evaluator.name, self._trial, self._verdict
        budget, misses = f"{100 * trial.promise.budget:g}%", f"{100 * self._job.settings.miss_budget:g}%"
        seen = f"on a sample of {trial.calls:,} entries, {trial.warned:,} of which {main} warned about"
        if verdict.threshold is not None:
            sure = "" if trial.all_or_nothing else f" at a confidence of {verdict.threshold:g} or more"
            return (
                f"{cheap}: swap{sure}, {seen}. It is {100 * trial.promise.level:g}% sure that at most {budget} of "
                f"such answers differ, and that at most {misses} of the entries that {main} would warn about lose a "
                f"warning.{self._look} Of the other entries, {cheap} answered {self._routed:,} and passed on "
                f"{self._escalated:,}."
            )
        if verdict.reason == "misses":
            why = f"It may lose a warning in more than {misses} of such entries; on its own it did in {trial.missed:,}."
        else:
            why = f"It may differ on more than {budget} of the fields, or be sure of too few."
        why += self._look
        enough = trial.calls * (1 + (verdict.more_cases or 0) / (verdict.cases or 1))
        if trial.calls < enough < trial.calls + self._escalated:
            why += f" About --sample {_rounded_up(enough)} might settle that."
        elif trial.calls < enough:
            why += " No sample smaller than the file is likely to settle that."
        return f"{cheap}: {verdict.verdict}, {seen}. {why} So {main} answered every entry."

    @property
    def _look(self) -> str:
        look = self._trial.look
        if look is None or (look.number, look.calls) == (1, self._trial.calls):
            return ""
        part = "" if look.calls == self._trial.calls else f", on the first {look.calls:,} of the sample"
        return f" This is from try {look.number} at this scan{part}, which had {look.share:.1%} of the allowed error."


def _rounded_up(number: float) -> int:
    """To two figures."""
    step: int = 10 ** max(len(str(int(number))) - 2, 0)
    return math.ceil(number / step) * step
