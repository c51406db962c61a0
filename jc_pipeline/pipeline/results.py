"""From stored answers to every table of results. Every route takes this one, so all give the same verdicts."""

from msgspec.structs import replace

from jc_pipeline.choices.cases import build_cases
from jc_pipeline.choices.detect.detection import detect_choices
from jc_pipeline.core.progress import note
from jc_pipeline.harness.comparing.comparisons import compare_arms
from jc_pipeline.live.measuring import measure_trials
from jc_pipeline.pipeline.scrubbing import scrub
from jc_pipeline.policy.omissions import left_out, recommended_swaps
from jc_pipeline.policy.verify import verify_policy
from jc_pipeline.shadow.cases import write_cases
from jc_pipeline.shadow.recorded import PART
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.choices import CASES
from jc_pipeline.study.schemas.traces import STEPS
from jc_pipeline.study.schemas.verdicts import VERDICTS
from jc_pipeline.traces.joining.tables import rebuild_steps
from jc_pipeline.traces.manifest import Manifest
from jc_pipeline.trials.testing import discard_outdated_answers
from jc_pipeline.trials.whole_call import write_replies
from jc_pipeline.verdicts.bills import leave_out
from jc_pipeline.verdicts.engine import compute_verdicts


def write_results(study: Study, verify: bool = False) -> dict[str, int]:
    """Returns how many verdicts there are of each kind. Only `verify` calls a model."""
    counts = compute_verdicts(study)
    write_replies(study)
    if verify:
        verify_policy(study)
    compare_arms(study)
    measure_trials(study)
    leave_out(study, left_out(study, recommended_swaps(study)))
    return counts


def upgrade(study: Study) -> None:
    """Judge a study of format 1 again, on the answers that it has. No model is called."""
    with study.locked():
        if not study.is_of_earlier_format:
            return
        had_secrets = scrub(study)
        if study.tables.files(STEPS):
            rebuild_steps(study, replace(Manifest.of(study), joined=None))
            detect_choices(study)
            build_cases(study)
        if study.tables.files(CASES, PART):
            write_cases(study)
        if study.tables.count(VERDICTS):
            note("An earlier release made this study, so its verdicts are worked out again from its stored answers.")
            discard_outdated_answers(study)
            write_results(study)
        if had_secrets:
            note("Keys and headers that were logged with its traces have been removed from this study.")
        study.publish()
        study.mark_format()
        study.publish()
