"""From stored answers to every table of results. Every route takes this one, so all give the same verdicts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.core.progress import note
from jc_pipeline.harness.comparing.comparisons import compare_arms
from jc_pipeline.live.measuring import measure_trials
from jc_pipeline.pipeline.freshness import EVERY_TASK, IMPORT, TEST, mark_undone
from jc_pipeline.pipeline.scrubbing import scrub, scrub_file
from jc_pipeline.policy.omissions import left_out, recommended_swaps
from jc_pipeline.policy.verify import verify_policy
from jc_pipeline.shadow.cases import write_cases
from jc_pipeline.shadow.measures import measure_traffic
from jc_pipeline.shadow.recorded import PART
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.schemas.verdicts import TERMS, VERDICTS
from jc_pipeline.traces.joining.tables import rebuild_steps
from jc_pipeline.traces.manifest import Manifest
from jc_pipeline.trials.logged_runs import write_logged_runs
from jc_pipeline.trials.testing import discard_outdated_answers
from jc_pipeline.trials.whole_call import write_replies
from jc_pipeline.verdicts.bills import leave_out
from jc_pipeline.verdicts.edits import DATA, JUDGING, PRICES, edits, keeping_edits, record_settings
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline.verdicts.terms import outdated_choices


def write_results(study: Study, verify: bool = False) -> dict[str, int]:
    """Returns how many verdicts there are of each kind. Only `verify` calls a model."""
    counts = compute_verdicts(study)
    write_replies(study)
    if verify:
        verify_policy(study)
    compare_arms(study)
    measure_trials(study)
    leave_out(study, left_out(study, recommended_swaps(study)))
    record_settings(study, {*JUDGING, DATA})
    return counts


def catch_up(study: Study) -> None:
    """Apply the edits to study.yaml that stored answers are enough for. After any other, that is left to a run."""
    with study.locked():
        upgrade(study)
        if not (edited := edits(study)) or not edited <= JUDGING | PRICES or not os.access(study.root, os.W_OK):
            return
        note(f"Working the results out again from stored answers, with the new {', '.join(sorted(edited))}.")
        # If the edit is undone, the next run must not take its work to be done.
        for job in (IMPORT, TEST, EVERY_TASK):
            mark_undone(study, job)
        if edited & PRICES:
            _rebuild_cases(study)
            if study.tables.files(STEPS):
                write_logged_runs(study)
        measure_traffic(study)
        write_results(study)
        record_settings(study)
        study.publish()


@contextmanager
def staying_outdated(study: Study) -> Iterator[None]:
    """For results that are worked out with no run. They must not pass for those of edits that only a run applies."""
    terms, outdated = study.tables.read(TERMS), outdated_choices(study)
    with keeping_edits(study):
        yield
    if outdated:
        study.tables.write(TERMS, terms)


def _rebuild_cases(study: Study) -> None:
    if study.tables.files(STEPS):
        rebuild_steps(study, replace(Manifest.of(study), joined=None))
        detect_choices(study)
        build_cases(study)
    if study.tables.files(CASES, PART):
        write_cases(study)


def upgrade(study: Study) -> None:
    """Judge a study of format 1 again, on the answers that it has. No model is called."""
    with study.locked():
        if not study.is_of_earlier_format:
            return
        had_secrets = scrub(study)
        _rebuild_cases(study)
        if scrub_file(study.choices_file):  # in a question that the reviewer wrote
            _rebuild_cases(study)
        if study.tables.count(VERDICTS):
            note("An earlier release made this study, so its verdicts are worked out again from its stored answers.")
            discard_outdated_answers(study)
            write_results(study)
            record_settings(study)
        if had_secrets:
            note("Keys and headers that were logged with its calls have been removed from this study.")
        study.publish()
        study.mark_format()
        study.publish()
