"""One run of a scan, recorded in the study."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from jc_pipeline.core.digest import file_stamp
from jc_pipeline.core.errors import InputError, JcpError
from jc_pipeline.core.progress import note, progress
from jc_pipeline.models.http.hosted import on_this_machine
from jc_pipeline.scan.asking.assessor import Assessor
from jc_pipeline.scan.asking.previewing import estimate
from jc_pipeline.scan.findings import holds_whole_scan, recording
from jc_pipeline.scan.job import Job
from jc_pipeline.scan.results import Result
from jc_pipeline.scan.tally import Tally


def inputs_stamp(files: list[Path]) -> str:
    """A database in use takes its changes in a log beside it, and leaves the file itself as it was."""
    files = [path.resolve() for path in files]
    logs = [Path(f"{path}{ending}") for path in files for ending in ("-wal", ".wal")]
    return file_stamp(files + [log for log in logs if log.is_file() and log.stat().st_size])


class Run:
    """A scan with a `limit` is a trial, and leaves the findings of a whole one in place, unless it is `saved` so."""

    def __init__(self, job: Job, name: str, saved: bool = False) -> None:
        if not job.settings.cheap and {"sample", "budget", "miss_budget"} & job.settings.model_fields_set:
            raise InputError("--sample, --budget and --miss-budget are for certifying a model. Name it with --cheap.")
        self.job, self.name = job, name
        self.is_recorded = saved or not (job.settings.limit and holds_whole_scan(job.study, name))
        self.tally = Tally()
        self.stopped: JcpError | None = None
        self.inputs_stamp = inputs_stamp(job.files)  # taken before they are read, so that a change meanwhile counts
        self._assessors: list[Assessor] = []
        self._escalation: object = None  # its text says what the cheap model was shown to do

    def results(self) -> Iterator[Result]:
        """Yield results, and record them at the end.

        If the scan cannot go on once it has some, they end early and `stopped` says why. The last findings then stay.
        """
        job, config = self.job, self.job.config
        with recording(job.study, self.name, job.path) as recorder, ExitStack() as stack:
            try:
                results = self._begin(stack)
                advance = stack.enter_context(progress(f"Scanning {self.name}"))
                for result in results:
                    self.tally.add(result)
                    recorder.add(result)
                    advance(1)
                    yield result
            except JcpError as error:
                if not self.tally.entries:
                    raise
                self.stopped = type(error)(f"{error}\nINCOMPLETE: stopped after {self.tally.entries:,} entries.")
                return
            if not (self.tally.entries or self.tally.failed):
                # A failed export leaves such a file, and must not empty the queue.
                self.is_recorded &= not holds_whole_scan(job.study, self.name)
                note(f"{job.path} has no entries.")
            self._conclude()
            if not self.is_recorded:
                trial = "This was a trial of the first entries. " if job.settings.limit else ""
                note(f"{trial}The findings and queue of {self.name} stay as they were.")
                return
            recorder.commit(
                self.tally,
                model=self._assessors[0].evaluator.name,
                threshold=config.threshold,
                normal_label=config.normal_label,
                anomaly_label=config.anomaly_label,
                first_entries=job.settings.limit,
                escalation=self._escalation and str(self._escalation),
            )

    def _begin(self, stack: ExitStack) -> Iterator[Result]:
        job = self.job
        self._assessors = [stack.enter_context(job.assessor())]
        model = self._assessors[0].evaluator.settings
        if job.path.is_file() and model.url and (model.price_in or not on_this_machine(model.url)):
            note(estimate(job, self._assessors[0]))
        if not job.settings.cheap:
            return self._assessors[0].results(job.entries())
        self._assessors.append(stack.enter_context(job.assessor(job.settings.cheap)))

        from jc_pipeline.scan.asking.escalation import Escalation
        from jc_pipeline.scan.asking.sample_cases import write_sample

        main, cheap = self._assessors
        self._escalation = Escalation(job, self.name, main, cheap)
        if self.is_recorded:
            write_sample(job.study, self.name, self._escalation.pairs, cheap, job.settings.miss_budget)
        return self._escalation.results()

    def _conclude(self) -> None:
        if self._escalation:
            note(str(self._escalation))
        costs = [assessor.cost_usd for assessor in self._assessors]
        self.tally.cost_usd = None if None in costs else sum(filter(None, costs), 0.0)
        for line in self.job.selection.notes():
            note(line)
        if shortened := sum(assessor.shortened for assessor in self._assessors):
            note(f"Entries that the model saw only part of, for their length: {shortened:,}.")
